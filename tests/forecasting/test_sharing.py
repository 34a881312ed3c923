"""Exporting what no stored run covers: stacks, streams, masked arrays and users' classes."""

import numpy as np
import pytest
import torch
from builders import CPU, contents, run_recipe, tiny_recipe
from safetensors.torch import load_file
from torch import nn

from cplvid import api
from cplvid.config.python_keys import name_of
from cplvid.experiment import load_recipe
from cplvid.records.run import RunFolder

pytestmark = pytest.mark.usefixtures("no_flops")
BRIEF = {"tasks": ["oak", "ice"], "training.steps": 2, "evaluation": {"max_clips": 1, "samples": 1}}
HIDDEN = {
    "schedule": {"order": ["oak", "ice", "oak"], "boundaries": "hidden"},
    "detector": {"warm_up": 2, "distance": 20},
    "appearance.weight": 1,
    "training.steps": 4,
}
load = api.TrainedModel.from_pretrained


class Shift(api.Forecaster):
    def __init__(self, shape, settings):
        super().__init__()
        self.shift = nn.Parameter(torch.full((1,), settings.options["shift"]))
        self.backbone = settings.options.get("backbone")

    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=1.0):
        made = (frames[:, -1:] + self.shift).expand(-1, horizon, -1, -1, -1)
        return api.Rollout(
            made, {} if targets is None else {"mse": (made - targets).square().flatten(1).mean(1)}
        )


class Hoarder(api.Strategy):
    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        self.register_buffer("clips", torch.empty(0, shape.length, *shape.frame))

    def end_task(self, task):
        self.clips = torch.cat([self.clips, api.sample_clips([task], 1).frames])


class Tint(api.Strategy):
    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        self.register_buffer("tint", torch.zeros(()))

    def end_task(self, task):
        self.tint += 0.1

    def predict(self, context, horizon, task, noise):
        return api.Rollout(super().predict(context, horizon, task, noise).frames + self.tint)


class Hooking(api.Strategy):
    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        model.register_forward_pre_hook(lambda _, inputs: (inputs[0] / 2, *inputs[1:]))


@pytest.fixture
def trained(tiny_data, tmp_path):
    def train(method, keys=None):
        name = name_of(method)
        run_recipe(tiny_recipe(BRIEF | {"methods": [name]} | (keys or {})), tiny_data, tmp_path / "runs", CPU)
        return api.TrainedModel(RunFolder.of(tmp_path / "runs", name, 0).path)

    return train


def assert_alike(model, loaded):
    frames, actions = torch.rand(4, 3, 16, 16), torch.rand(6, 2)
    np.testing.assert_equal(*(vars(one.forecast(frames, actions=actions)) for one in (model, loaded)))


def kept(folder):
    return {name.partition(".")[0] for name in load_file(folder / "model.safetensors")}


@pytest.mark.parametrize(
    ("method", "keys", "parts"),
    [
        ("der+++experts", HIDDEN, {"model", "earlier", "homes", "appearance"}),
        ("mixture+joint", {"evaluation.shortlist": 1, "appearance.weight": 1}, {"model"}),
    ],
)
def test_stacks_and_streams_export_only_what_forecasts(trained, tmp_path, method, keys, parts):
    (model := trained(method, keys)).save_pretrained(out := tmp_path / "model")
    assert_alike(model, loaded := load(out))
    assert (loaded.tasks, loaded.labels) == (["oak", "ice"], model.labels) and kept(out) == parts


def test_padded_arrays_with_holes_forecast_alike(tmp_path):
    rain = np.random.default_rng(0).gamma(2, 2, (3, 10, 12, 20)).astype(np.float32)
    rain[..., :5, :4] = np.nan
    data = api.prepare_arrays({"rain": rain}, tmp_path / "data", axes="NTHW", clip_length=10)
    keys = {"budget": "smoke", "methods": ["cpl-base"], "training.steps": 2}
    run_recipe(load_recipe("arrays", keys), data, tmp_path / "runs", CPU)
    (model := api.TrainedModel(tmp_path / "runs/cpl-base/seed0")).save_pretrained(tmp_path / "model")
    wanted, found = (one.forecast(rain[0, :5]).frames for one in (model, load(tmp_path / "model")))
    np.testing.assert_array_equal(found, wanted)
    assert np.isnan(found).any() and not np.isnan(found).all()


def test_users_classes_and_paths_are_passed_in_and_their_kept_clips_stay_behind(trained, tmp_path, capsys):
    model = trained((Shift, Hoarder, Tint), {"options": {"shift": 0.1, "backbone": [r"C:\secret"]}})
    model.save_pretrained(out := tmp_path / "model")
    assert "exported: tint" in capsys.readouterr().err
    assert len(model.strategy.clips) == 2 and kept(out) == {"model", "tint"}
    assert not any(b"secret" in content for content in contents(out).values())
    with pytest.raises(api.UserError, match="backbone"):
        load(out, classes=[Shift, Tint])
    with pytest.raises(api.UserError, match=r"classes=\[Tint\]"):
        load(out, classes=[Shift], options={"backbone": "here"})
    assert_alike(model, loaded := load(out, classes=[Tint, Hoarder, Shift], options={"backbone": "here"}))
    assert loaded.settings.options == {"shift": 0.1, "backbone": "here"}


def test_a_strategy_that_changes_forecasts_in_another_way_is_refused(trained, tmp_path):
    with pytest.raises(api.UserError, match=r"Hooking.*predict"):
        trained((Shift, Hooking), {"options.shift": 0.1}).save_pretrained(tmp_path / "model")
    assert not (tmp_path / "model").exists()
