import json
from typing import ClassVar

import numpy as np
import pytest
import torch
from builders import CPU, TINY, pushers_plan, run_recipe, written
from filelock import FileLock

from cplvid.api import Forecaster, Rollout, prepare_arrays
from cplvid.core.errors import UserError
from cplvid.experiment import SCHEMAS, load_recipe, read_result
from cplvid.forecasting.catalogue import METHODS, STRATEGIES
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.records.run import DataRecord, RunFolder
from cplvid.records.scores import read_scores, read_table
from cplvid.tune import tune as command
from cplvid.tuning.findings import Findings
from cplvid.tuning.request import Request, parse_grid
from cplvid.tuning.study import Study
from cplvid.tuning.tuned import write_tuned
from cplvid.tuning.tuner import on_first_tasks, show_findings, tune

SMALL = TINY | {"training.steps": 2}
BRIGHTER = f"{__name__}:Brighter"


class Brighter(Forecaster):
    """It is best with no shift, and has no forecast from a shift of 1 on."""

    search: ClassVar = {"options.shift": (-0.2, -0.1, 0, 0.1, 0.2, 0.3)}

    def __init__(self, shape, settings):
        super().__init__()
        self.shift = settings.options.get("shift", 0)

    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=1.0):
        shift = self.shift if self.shift < 1 else torch.nan
        return Rollout(frames[:, -1:].repeat(1, horizon, 1, 1, 1) + shift)


@pytest.fixture(autouse=True)
def no_figure(monkeypatch):
    monkeypatch.setattr("cplvid.tuning.tuner.save_figure", lambda figure, path: None)


@pytest.fixture
def steps(monkeypatch):
    taken, step = [], TrainingLoop.step
    monkeypatch.setattr(TrainingLoop, "step", lambda loop, number: taken.append(number) or step(loop, number))
    return taken


def tuned(data, out, methods, grid=(), trials=None, keys=None, **options):
    request = Request("quickstart", SMALL | {"methods": methods} | (keys or {}), parse_grid(grid), trials)
    return tune(request, data, out, CPU, **options)


@pytest.mark.parametrize("name", [*METHODS, *(name for name in STRATEGIES if name not in METHODS)])
def test_every_method_that_learns_declares_a_space_of_valid_values(name, tmp_path):
    request = Request("kth", {"methods": [name]}, {}, None)
    if name in ("persistence", "fade", "do-nothing", "random-actions", "true-simulator"):
        with pytest.raises(UserError, match="None of these methods declares"):
            request.studies(tmp_path)
    else:
        [study] = request.studies(tmp_path)
        assert study.search.trials == 8


def test_methods_get_as_many_trials_and_run_takes_the_best(tiny_data, tmp_path, steps):
    keys = {"evaluation.max_clips": 1}
    findings = tuned(tiny_data, tmp_path, ["cpl-base", "cpl-base-ewc"], trials=2, keys=keys)
    table = read_table(tmp_path / "trials.csv")
    assert table["method"].tolist() == ["cpl-base"] * 2 + ["cpl-base-ewc"] * 2
    for row in table.itertuples():
        run = RunFolder(tmp_path / row.folder / "seed0")
        assert run.read().settings.split == "val"
        assert read_scores(run.path)["psnr"].mean() == pytest.approx(row.psnr)
    assert table[table["best"]]["psnr"].tolist() == table.groupby("method")["psnr"].max().tolist()

    recipe = load_recipe(tmp_path / "tuned.yaml", {"methods": ["cpl-base-ewc"]})
    assert (recipe.settings.split, recipe.settings.evaluation.max_clips) == (
        "test",
        load_recipe("quickstart", SMALL).settings.evaluation.max_clips,
    )
    run_recipe(recipe, tiny_data, tmp_path / "final", CPU)
    ran = RunFolder.of(tmp_path / "final", "cpl-base-ewc", 0).read(*SCHEMAS).settings.flat()
    assert (findings.methods["cpl-base-ewc"].chosen | {"training.steps": 2}).items() <= ran.items()
    assert load_recipe(tmp_path / "tuned.yaml", {"budget": "paper"}).settings.training.steps == 30_000

    steps.clear()
    tuned(tiny_data, tmp_path, ["cpl-base"], trials=3, keys=keys)
    assert len(steps) == 3 * 2
    assert read_table(tmp_path / "trials.csv").groupby("method").size().tolist() == [3, 2]


def test_a_users_space_is_walked_to_its_peak(tiny_data, tmp_path, capsys):
    findings = tuned(tiny_data, tmp_path, [{"name": BRIGHTER, "set": {"options.shift": 0.2}}], trials=6)
    finding = findings.methods[BRIGHTER]
    assert [trial.values["options.shift"] for trial in finding.trials[:5]] == [0.2, 0.3, 0.1, 0, -0.1]
    assert finding.chosen["options.shift"] == 0 and "options.shift" not in finding.edges


def test_an_edge_is_warned_of_and_a_diverged_trial_is_only_a_bad_one(
    tiny_data, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("cplvid.forecasting.contract.Contract.check", lambda contract: None)
    show_findings(tuned(tiny_data, tmp_path, [BRIGHTER], ["options.shift=0.1,0.2,1"]))
    assert f"best options.shift of {BRIGHTER}, 0.1, is at an edge" in " ".join(
        capsys.readouterr().err.split()
    )
    table = read_table(tmp_path / "trials.csv").set_index("options.shift")
    assert table["psnr"].isna().to_dict() == {0.1: False, 0.2: False, 1: True}


@pytest.mark.parametrize(("grid", "edges"), [("1,2", []), ("2,3", ["replay.every"])])
def test_a_settings_own_limit_is_no_edge(tmp_path, grid, edges):
    request = Request("kth", {"methods": ["rehearsal"]}, parse_grid([f"replay.every={grid}"]), None)
    [study] = request.studies(tmp_path)
    study.scores = {(0,): 2.0, (1,): 1.0}
    assert study.edges() == edges


def test_an_entry_that_undoes_a_tuned_key_keeps_it_undone(tmp_path):
    keys = {"evaluation.inference": "context"}
    entry = {"name": "packnet", "as": "plain", "set": keys}
    (path := tmp_path / "r.yaml").write_text(json.dumps({"extends": "kth", "methods": ["joint", entry]}))
    [_, study] = Request(path, {}, parse_grid(["training.learning_rate=0.1,0.2"]), None).studies(tmp_path)
    assert keys.items() <= study.entry_with(study.keys((0,))).settings.flat().items()

    data = DataRecord(name="kth", folder="", fingerprint="0", tasks=[])
    write_tuned(Request(path, {}, {}, None), Findings(conditions={}, tasks=[], seeds=[]), data, path)
    assert keys.items() <= load_recipe(path).entries[1].settings.flat().items()


def test_a_trial_that_learned_nothing_cannot_win_by_forgetting_nothing(tiny_data, tmp_path, monkeypatch):
    def with_gains(folder):
        result = read_result(folder)
        if result.record.settings.options.get("shift") == 1e-9:  # better on one task, and worse on average
            result.scores["psnr"] += [-5, -5, 1]
        return result

    monkeypatch.setattr("cplvid.tuning.study.read_result", with_gains)
    finding = tuned(tiny_data, tmp_path, [BRIGHTER], ["options.shift=0,1e-9"]).methods[BRIGHTER]
    idle, best = sorted(finding.trials, key=lambda trial: trial.learned)
    assert finding.trials[finding.best] == best and best.score < idle.score - 2
    assert (idle.learned, best.learned) == (False, True)


@pytest.mark.slow
def test_settings_for_test_time_are_tried_on_one_training(tiny_data, tmp_path, steps):
    grid = ["training.learning_rate=0.001,0.01", "adaptation.learning_rate=0.001,0.01"]
    findings = tuned(
        tiny_data, tmp_path, ["cpl-full", "cpl-full-adapt"], grid, keys={"evaluation.max_clips": 1}
    )
    assert len(steps) == 2 * 3 * 2
    rate = findings.methods["cpl-full"].chosen["training.learning_rate"]
    entries = {one.label: one.settings for one in load_recipe(tmp_path / "tuned.yaml").entries}
    assert entries["cpl-full-adapt"].training.learning_rate == rate


@pytest.mark.slow
def test_later_tasks_and_test_clips_change_no_trial(tmp_path):
    tables = []
    for last, test in (("felt", range(2)), ("slate", range(2, 4))):
        data = written(pushers_plan(("oak", "ice", last), test=test), tmp_path / last)
        tuned(data, out := tmp_path / f"out-{last}", ["cpl-base-ewc"], trials=2, first_tasks=2)
        tables.append(read_table(out / "trials.csv"))
        assert load_recipe(out / "tuned.yaml").settings.tasks is None
    assert tables[0].equals(tables[1]) and set(tables[0]["tasks"]) == {"oak, ice"}


def test_first_tasks_are_refused_where_one_range_covers_all(tmp_path):
    tasks = {name: np.random.default_rng(seed).random((120, 16, 16)) for seed, name in enumerate("abc")}
    data, request = prepare_arrays(tasks, tmp_path / "d", axes="THW"), Request("arrays", {}, {}, None)
    assert on_first_tasks(request, 2, data).overrides["tasks"] == ["a", "b"]
    manifest = json.loads((data / "manifest.json").read_text())
    manifest["tasks"] = [task | {"extremes": None} for task in manifest["tasks"]]
    (data / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match="over all tasks"):
        on_first_tasks(request, 2, data)


def test_a_trial_that_another_command_holds_is_left_for_last(tiny_data, tmp_path, monkeypatch):
    grid, order, conclude = ["training.learning_rate=0.001,0.002,0.004"], [], Study.conclude
    [study] = Request("quickstart", SMALL | {"methods": ["cpl-base"]}, parse_grid(grid), None).studies(
        tmp_path
    )
    (held := FileLock(study.lock((1,)))).acquire()

    def noting(study, point, *others):
        conclude(study, point, *others)
        order.append(point)
        if len(order) == 2:
            held.release()

    monkeypatch.setattr(Study, "conclude", noting)
    findings = tuned(tiny_data, tmp_path, ["cpl-base"], grid, keys={"tasks": ["oak"]})
    assert order == [(2,), (0,), (1,)]
    assert [one.values["training.learning_rate"] for one in findings.methods["cpl-base"].trials] == [
        0.002,
        0.004,
        0.001,
    ]


def test_the_command_writes_its_files_and_refuses_test_clips(tiny_data, tmp_path, monkeypatch):
    monkeypatch.undo()
    options = {
        "methods": "svg",
        "trials": 2,
        "first_tasks": 2,
        "data": tiny_data,
        "out": tmp_path,
        "device": "cpu",
    }
    assignments = [f"{key}={value}" for key, value in SMALL.items()]
    with pytest.raises(UserError, match="only validation clips"):
        command("quickstart", assignments=[*assignments, "split=test"], **options)
    command("quickstart", assignments=assignments, **options)
    assert {"trials.csv", "trials.png", "tuned.yaml"} < {path.name for path in tmp_path.iterdir()}


@pytest.mark.slow
def test_other_conditions_need_another_folder(tiny_data, tmp_path):
    tuned(tiny_data, tmp_path, ["cpl-base"], trials=1)
    with pytest.raises(UserError, match=r"another search: training\.steps was 2 and is now 1"):
        tuned(tiny_data, tmp_path, ["svg"], trials=1, keys={"training.steps": 1})
    findings = tuned(tiny_data, tmp_path, ["svg"], trials=1, keys={"training.steps": 1}, overwrite=True)
    assert list(findings.methods) == ["svg"] and not list(tmp_path.glob("trials/*/cpl-base"))


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        (["ewc.weight"], "each key once"),
        (["ewc.weight=1", "ewc.weight=2"], "each key once"),
        (["ewc.wieght=1,2"], "Did you mean 'ewc.weight'"),
        (["ewc.weight=1,-1"], "cannot be -1"),
        (["lwf.weight=1,2"], "None of these methods can change lwf.weight"),
        (["generator.latent_size=4,8"], "None of these methods can change generator.latent_size"),
        (["adaptation.steps=1,2"], "None of these methods can change adaptation.steps"),
        (["options.pull=1,2"], "None of these methods can change options.pull"),
        (["training.steps=1,2"], "fixes training.steps"),
        (["evaluation.samples=1,2"], "share evaluation.samples"),
        (["split=test,val"], "fixes split"),
        ([f"training.{key}={','.join(map(str, range(50)))}" for key in "abc"], "over 100,000"),
    ],
)
def test_a_bad_grid_is_refused_before_any_training(tiny_data, tmp_path, grid, message):
    with pytest.raises(UserError, match=message):
        tuned(tiny_data, tmp_path / "out", ["cpl-base-ewc"], grid)
    assert not (tmp_path / "out").exists()


def test_the_supervised_problems_are_tuned_by_a_grid(tmp_path):
    keys = {"budget": "smoke", "methods": ["pr-explicit"]}
    request = Request("posterior_regression", keys, parse_grid(["explicit.learning_rate=0.0001,0.01"]), None)
    findings = tune(request, None, tmp_path, CPU)
    finding = findings.methods["pr-explicit"]
    assert findings.metric.sign == -1
    assert finding.trials[finding.best].score == min(trial.score for trial in finding.trials)


class Scaled(Forecaster):
    def __init__(self, shape, settings):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.full((), 0.5))

    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=1.0):
        forecast = self.gain * frames[:, -1:].repeat(1, horizon, 1, 1, 1)
        losses = {} if targets is None else {"frames": (forecast - targets).square().flatten(1).mean(1)}
        return Rollout(forecast, losses)


def test_a_trial_that_diverges_in_the_check_of_a_users_class_is_only_a_bad_one(
    tiny_data, tmp_path, no_flops, capsys
):
    tuned(tiny_data, tmp_path, [f"{__name__}:Scaled"], ["training.learning_rate=0.01,1e30"])
    assert "diverged with training.learning_rate=1e+30" in capsys.readouterr().out
