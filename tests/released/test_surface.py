"""A program written for the first release still runs. Later code may add to surface.yaml, but not remove."""

import inspect
import runpy
import sys
from functools import reduce
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from cplvid.benchmarks.plain_model import plain_twin

from cplvid import api, posterior
from cplvid.control.envs.suites import make_env

from .comparing import assert_same_frames
from .stored import HERE, SURFACE_FILE, spelled, status

SURFACE = yaml.safe_load(SURFACE_FILE.read_text())
PUBLIC = SimpleNamespace(api=api, posterior=posterior, make_env=make_env, plain_twin=plain_twin)
BASELINES = {"video": "persistence", "control": "random", "modes": "chance"}
VIDEO = HERE / "recipes" / "video.yaml"


@pytest.mark.parametrize(("name", "released"), SURFACE["names"].items(), ids=list(SURFACE["names"]))
def test_a_name_takes_the_arguments_that_it_took(name, released):
    found = reduce(getattr, name.split("."), PUBLIC)
    if released is None:
        return
    now = dict(inspect.signature(found).parameters)
    places = list(now)
    for place, parameter in enumerate(released):
        if parameter.startswith("*"):
            assert now.pop(places[place]).kind is inspect.Parameter.VAR_POSITIONAL
            continue
        key, _, default = parameter.lstrip("~").partition("=")
        assert key in now, f"{key} is gone"
        one = now.pop(key)
        if not parameter.startswith("~"):
            assert (places.index(key), one.kind) == (place, one.POSITIONAL_OR_KEYWORD), key
        if default:
            assert spelled(one).partition("=")[2] == default, key
    required = [one for one in now.values() if one.default is one.empty]
    assert not [one.name for one in required if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]


@pytest.mark.parametrize("command", SURFACE["flags"])
def test_a_command_takes_the_flags_that_it_took(command):
    # Every flag is parsed before --help ends the command. A switch that now wants a value finds none.
    assert [flag for flag in SURFACE["flags"][command] if status(command, "--help", flag)] == []
    assert status(command, "--help", "--no-such-flag") == 2


@pytest.mark.parametrize("module", ["cplvid", *(f"cplvid.{command}" for command in SURFACE["flags"])])
@pytest.mark.filterwarnings("ignore:.*found in sys.modules:RuntimeWarning")
def test_a_command_runs_as_a_module(monkeypatch, capsys, module):
    monkeypatch.setattr(sys, "argv", [module, "--help"])
    with pytest.raises(SystemExit) as stop:
        runpy.run_module(module, run_name="__main__")
    assert stop.value.code == 0
    assert "Usage" in capsys.readouterr().out


@pytest.fixture(params=BASELINES)
def kind(request, take):
    """One kind's surface, and a test of whether a recipe is accepted that trains nothing."""
    name, surface = request.param, SURFACE["kinds"][request.param]
    out = take(f"runs/{name}/{BASELINES[name]}").parent

    def accepts(overrides, recipe=HERE / "recipes" / f"{name}.yaml"):
        # Only a recipe that is in order comes as far as the stored run, whose other settings then stop it.
        changes = {"methods": [BASELINES[name]], "shuffle_tasks": True, "seeds": [0]} | overrides
        with pytest.raises(api.UserError) as refusal:
            api.run(recipe, overrides=changes, out=out, device="cpu")
        return "--overwrite" in str(refusal.value)

    return SimpleNamespace(name=name, out=out, accepts=accepts, **surface)


def test_a_recipe_that_spells_out_every_key_is_the_stored_experiment(kind):
    methods = {"methods": [BASELINES[kind.name]]}
    Path("whole.yaml").write_text(yaml.safe_dump(kind.keys | methods))
    assert list(api.run("whole.yaml", out=kind.out, device="cpu")["method"]) == methods["methods"]


def test_every_choice_of_a_key_is_accepted(kind):
    assert not kind.accepts({"split": "no-such-split"})
    choices = [(key, choice) for key, among in kind.choices.items() for choice in among]
    # Only an explicit posterior has the other divergences, and LPIPS needs a download.
    untried = ["dirac.divergence", "implicit.divergence", "evaluation.lpips"]
    untried += ["split"] if kind.name == "video" else []  # the stored data has no validation video
    choices = [(key, one) for key, one in choices if key not in untried and one != kind.keys[key]]
    assert [(key, one) for key, one in choices if not kind.accepts({key: one})] == []


def test_every_method_is_known(kind):
    assert not kind.accepts({"methods": ["no-such-method"]})
    assert kind.accepts({"methods": kind.methods})


def test_every_bundled_recipe_and_budget_is_known(kind):
    assert not kind.accepts({}, "no_such_recipe")
    own = {key: kind.keys[key] for key in ("data", "tasks")}
    own |= {"video": {"context": 2, "horizon": 2}, "modes": {"training.augment": False}}.get(kind.name, {})
    assert [recipe for recipe in kind.bundled if not kind.accepts(own, recipe)] == []
    assert [one for one in ("smoke", "demo", "fast", "paper") if not kind.accepts({"budget": one})] == []


def test_a_loop_of_ones_own_gives_the_stored_scores_of_persistence(old, take):
    stream = api.stream(VIDEO, data="data/pushers")
    assert stream.shape == api.ClipShape(context=4, horizon=2, channels=3, size=16, action_size=2)
    clips = api.sample_clips([stream.training[1]], 3)
    assert (clips.frames.shape, clips.actions.shape) == ((3, 6, 3, 16, 16), (3, 5, 2))
    assert clips.task.tolist() == [1, 1, 1]
    wanted = pd.read_csv(old / "runs/video/persistence/seed0/scores.csv").tail(2)
    for task, row in zip(stream.scored, wanted.itertuples(), strict=True):
        [clips] = task.batches(16, seed=0)
        context, future = clips.split(stream.shape.context)
        pair = api.to_uint8(context.frames[:, -1:].expand_as(future)), api.to_uint8(future)
        assert api.psnr(*pair).mean().item() == pytest.approx(row.psnr, abs=0.02)
        assert api.ssim(*pair).mean().item() == pytest.approx(row.ssim, abs=5e-4)


def test_check_passes_the_documented_method_and_refuses_a_broken_one(take):
    from own_method import Drift, StayClose

    class Short(Drift):
        def forward(self, *inputs, **options):
            return api.Rollout(super().forward(*inputs, **options).frames[:, 1:])

    api.check((Drift, StayClose), VIDEO, device="cpu")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(api.UserError, match="shape"):
        patch.setattr(sys.modules[__name__], "Short", Short, raising=False)  # a class is found by its name
        api.check(Short, VIDEO, device="cpu")


def test_the_plain_twin_of_a_stored_model_forecasts_alike(take):
    strategy = api.TrainedModel(take("runs/video/cpl-full/seed0"), "cpu").strategy.eval()
    [clips] = api.stream(VIDEO).scored[1].batches(16, seed=0)
    context, _ = clips.split(4)
    twin = plain_twin(strategy)
    assert twin is not strategy
    tuned, plain = (one.predict(context, 2, clips.task, clips.noise).frames for one in (strategy, twin))
    torch.testing.assert_close(plain, tuned, rtol=0, atol=1e-4)


def test_an_environment_plays_the_stored_episode(old):
    wanted = np.load(old / "episode.npz")
    with make_env("pushers", "ice", size=16) as env:
        first, _ = env.reset(seed=0)
        frames, rewards, *_ = zip(*map(env.step, wanted["actions"]), strict=True)
    assert_same_frames(np.stack([first, *frames]), wanted["frames"])
    np.testing.assert_allclose(rewards, wanted["rewards"], atol=1e-6)
