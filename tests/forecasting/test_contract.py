"""Methods of one's own: naming them, the contract, and the Python API."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from builders import NARROW_PAPER, TINY, guide_blocks, run_tiny, set_options, tiny_recipe

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.forecasting.catalogue import METHODS, MODELS, STRATEGIES
from cplvid.forecasting.methods import find_method
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_table

ROOT = Path(__file__).parents[2]
SHORT = {"context": 2, "horizon": 2, "mixture.layers": 1, "openings.steps": 1}


@pytest.mark.parametrize("model", MODELS)
def test_each_model_keeps_the_contract(tiny_data, model):
    assert api.check(model, data=tiny_data, overrides=TINY | SHORT, device="cpu") is None


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.slow
def test_each_strategy_keeps_the_contract(tiny_data, strategy):
    assert api.check(("mixture", strategy), data=tiny_data, overrides=TINY | SHORT, device="cpu") is None


@pytest.mark.parametrize(
    "method", [*METHODS, "svg+replay", "phydnet+rehearsal", "mixture+ewc", "mixture+lwf"]
)
@pytest.mark.parametrize("size", [TINY, NARROW_PAPER], ids=["fast", "paper"])
@pytest.mark.release
def test_every_built_in_method_keeps_the_contract(tiny_data, method, size):
    assert api.check(method, data=tiny_data, overrides=size, device="cpu") is None


class Fading(api.Forecaster):
    def __init__(self, shape, settings):
        super().__init__()
        self.gain, self.width = torch.nn.Parameter(torch.ones(())), settings.options.get("width")

    def make(self, last, horizon, targets):
        return (self.gain * last).expand(-1, horizon, -1, -1, -1)

    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=1.0):
        forecast = self.make(frames[:, -1:], horizon, targets)
        return api.Rollout(forecast, {} if targets is None else {"frames": (forecast - targets).square()})


class OneFrame(Fading):
    def make(self, last, horizon, targets):
        return self.gain * last


class Lossless(Fading):
    def forward(self, *inputs):
        return api.Rollout(super().forward(*inputs).frames)


class Unkeyed(Fading):
    def make(self, last, horizon, targets):
        return super().make(last + 0.1 * torch.rand_like(last), horizon, targets)


class Sociable(Fading):
    def make(self, last, horizon, targets):
        return super().make(0.9 * last + 0.1 * last.mean(0), horizon, targets)


class Peeking(Fading):
    glimpse = 0.0

    def make(self, last, horizon, targets):
        if targets is not None:
            self.glimpse = targets.std()
        return super().make(last + self.glimpse, horizon, targets)


class Unsaved(Fading):
    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        self.offset = torch.rand(())

    def make(self, last, horizon, targets):
        return super().make(last + self.offset, horizon, targets)


class Forgetful(api.Strategy):
    tasks_done = 0

    def end_task(self, task):
        self.tasks_done += 1

    def forward(self, clips, progress):
        return {name: (1 + self.tasks_done) * loss for name, loss in super().forward(clips, progress).items()}


class Hoarder(api.Strategy):
    def end_task(self, task):
        self.memory = [task]


class Labelled(Fading):
    def forward(self, frames, actions, task, *rest):
        return super().forward(frames + 0.1 * task.view(-1, 1, 1, 1, 1), actions, task, *rest)


class Noisy(Fading):
    def forward(self, frames, actions, task, horizon, noise, *rest):
        return super().forward(frames + noise.normal("z", 1, 1, 1, 1), actions, task, horizon, noise, *rest)


class Bare(Fading):
    def forward(self, *inputs):
        return super().forward(*inputs).frames


class Tied(Fading):
    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        self.again = self.gain


class LateBuffer(api.Strategy):
    def end_task(self, task):
        self.register_buffer("late", torch.zeros(1))


@pytest.mark.parametrize(
    ("faulty", "fault"),
    [
        (OneFrame, r"shape \(2, 1, 3, 16, 16\)"),
        (Lossless, "no losses"),
        (Unkeyed, "two forecasts"),
        (Sociable, "others in its batch"),
        (Peeking, "follows future frames"),
        (Unsaved, "forecasts differently after loading"),
        (Forgetful, "learns differently after loading"),
        (Hoarder, "`memory` holds data"),
        (Labelled, "uses_task"),
        (Noisy, "stochastic"),
        (Bare, "return a `Rollout`"),
        (LateBuffer, "does not load"),
    ],
)
def test_a_run_stops_at_a_broken_contract_before_writing_anything(tiny_data, tmp_path, faulty, fault):
    with pytest.raises(UserError, match=f"{faulty.__name__} fails the contract check: .*{fault}"):
        api.run("quickstart", [faulty], data=tiny_data, out=tmp_path / "out", overrides=TINY, device="cpu")
    assert not (tmp_path / "out").exists()


class ByName(api.Strategy):
    def begin_task(self, task):
        self.strength = {"oak": 1, "ice": 2}[task.name]


def test_the_check_hides_the_tasks_as_the_run_will(tiny_data):
    api.check((Fading, ByName), data=tiny_data, overrides=TINY, device="cpu")
    hidden = TINY | {"schedule.boundaries": "hidden", "detector.signal": "error"}
    with pytest.raises(UserError, match="KeyError: 'task 1'"):
        api.check((Fading, ByName), data=tiny_data, overrides=hidden, device="cpu")


def test_a_class_runs_from_python_and_its_options_are_part_of_its_run(tiny_data, tmp_path):
    arguments = {"data": tiny_data, "out": tmp_path, "device": "cpu"}
    board = api.run("quickstart", [Fading], overrides=TINY, **arguments)
    assert dict(zip(board["method"], board["parameters"], strict=True)) == {
        "persistence": 0,
        "test_contract:Fading": 1,
    }
    with pytest.raises(UserError, match=r"options was \{\} and is now \{'a': 1\}"):
        api.run("quickstart", [Fading], overrides=TINY | {"options.a": 1}, **arguments)


@pytest.mark.slow
def test_methods_with_other_options_share_a_board_and_show_them(tiny_data, tmp_path):
    for method, options in (((Fading, "joint"), {"options.width": 8}), (Tied, {"ewc.weight": 3})):
        board = api.run(
            "quickstart", [method], data=tiny_data, out=tmp_path, overrides=TINY | options, device="cpu"
        )
    assert dict(zip(board["method"], board["own_settings"], strict=True)) == {
        "persistence": "",
        "test_contract:Fading+joint": "options.width=8",
        "test_contract:Tied": "ewc.weight=3.0",
    }


class Doubling(api.Strategy):
    def batches(self, real, step):
        yield real.changed(lambda tensor: torch.cat([tensor, tensor]))


@pytest.mark.release
def test_flops_follow_the_batches_that_a_strategy_makes_and_batchnorm_finishes(tiny_data, tmp_path):
    overrides = TINY | {"svg.norm": "batch", "tasks": ["oak"]}
    board = api.run(
        "quickstart",
        ["svg", ("svg", Doubling)],
        data=tiny_data,
        out=tmp_path,
        overrides=overrides,
        device="cpu",
    )
    flops = board.set_index("method")["train_flops"]
    assert flops["svg+test_contract:Doubling"] == 2 * flops["svg"] > 0


def test_a_loop_of_ones_own_gets_the_same_clips_and_scores(tiny_data, finished):
    scores = []
    for task in api.stream("quickstart", data=tiny_data, overrides=TINY).scored:
        context, future = next(task.batches(100, seed=0)).split(4)
        scores.append(api.psnr(api.to_uint8(context.frames[:, -1:]), api.to_uint8(future)).mean().item())
    assert scores == pytest.approx(
        read_table(finished / "persistence/seed0/scores.csv")["psnr"].tail(3).tolist()
    )


@pytest.mark.release
def test_the_guides_example_runs_from_its_recipe_and_can_be_rescored(tiny_data, tmp_path):
    source = (ROOT / "examples" / "my_method.py").read_text(encoding="utf-8")
    assert len(source.splitlines()) < 40
    assert source == "\n\n".join(guide_blocks("extending.md", "python")[:2])
    mine, out = shutil.copytree(ROOT / "examples", tmp_path / "mine"), tmp_path / "out"
    command = Path(sys.executable).with_name("cplvid")
    options = ["--data", tiny_data, "--out", out, "--device=cpu", *set_options(TINY)]
    subprocess.run([command, "run", mine / "my_recipe.yaml", *options], cwd=tmp_path, check=True)
    names = {"persistence", "my_method:Drift", "my_method:Drift+ewc", "predrnn+my_method:StayClose"}
    assert set(read_table(out / "leaderboard.csv")["method"]) == names
    assert read_table(RunFolder.of(out, "predrnn+my_method:StayClose", 0).log)["pull"].max() > 0
    subprocess.run(
        [command, "evaluate", run := out / "my_method.Drift/seed0", "--device=cpu"], cwd=mine, check=True
    )
    assert (run / "rescored/scores.csv").read_text() == (run / "scores.csv").read_text()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("persistence+ewc", "no model that can learn"),
        ("svg+ecw", "no strategy 'ecw'"),
        ("svg-ewc", "MODEL.STRATEGY"),
        ("mine.py:Net", "write mine:Net"),
        ("../mine:Net", "not module:Class"),
        ("not_there:Net", "no module not_there"),
        ("test_contract:Missing", "has no class Missing"),
        ("pathlib:Path", "subclass of cplvid.api.Forecaster"),
        ("svg+pathlib:Path", "subclass of cplvid.api.Strategy"),
        ("ewc+test_contract:Fading", "is a model. A method has one, which comes first"),
    ],
)
def test_a_name_that_cannot_work_is_explained(name, message):
    with pytest.raises(UserError, match=message):
        find_method(name, tiny_recipe().settings)


@pytest.mark.slow
def test_rows_that_differ_at_test_time_share_one_training(tiny_data, finished, tmp_path):
    out = run_tiny(tiny_data, shutil.copytree(finished, tmp_path / "out"), {"methods": ["cpl-full-random"]})
    random, full = (RunFolder.of(out, method, 0) for method in ("cpl-full-random", "cpl-full"))
    assert random.read().costs == full.read().costs
    labels = [read_table(one.path / "clip_scores.csv")["label"].tail(18).tolist() for one in (random, full)]
    assert set(labels[0]) == {"oak", "ice", "felt"}
    assert labels[0] != labels[1]
