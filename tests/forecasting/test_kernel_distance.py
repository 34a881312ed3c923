import math
import sys

import pytest
import torch
from builders import CPU, run_tiny
from safetensors.torch import save_file

from cplvid.config.forecasting import EvaluationSettings
from cplvid.core.errors import UserError
from cplvid.data.clips import Context
from cplvid.forecasting.metrics import kernel_distance as module
from cplvid.forecasting.metrics.kernel_distance import KernelDistance, dinov2, kernel_distance
from cplvid.records.scores import read_table

pytestmark = pytest.mark.usefixtures("no_flops")


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    """A small random network, in a folder as the Hub has it."""
    transformers, folder = pytest.importorskip("transformers"), tmp_path_factory.mktemp("dinov2")
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "patch_size": 56}
    config = transformers.Dinov2Config(initializer_range=0.2, **sizes)
    transformers.Dinov2Model(config).save_pretrained(folder)
    return folder


def test_a_clip_is_never_paired_with_its_own_forecast():
    assert kernel_distance(torch.tensor([[0], [1]]), torch.tensor([[1], [2]]), ["a", "b"]) == 19


def test_clips_of_one_video_are_not_paired(monkeypatch):
    monkeypatch.setattr(module, "CLIPS_AT_ONCE", 2)
    real, made = torch.tensor([[0], [1], [1]]), torch.tensor([[1], [2], [2]])
    assert kernel_distance(real, made, ["a", "b", "b"]) == 19
    assert math.isnan(kernel_distance(real, made, ["a", "a", "a"]))


def test_the_truth_scores_0_and_reordered_in_time_it_does_not(weights):
    metric = KernelDistance(EvaluationSettings(dinov2_weights=str(weights)))
    frames = torch.rand(3, 1, 1, 8, 8).lerp(torch.rand(3, 1, 1, 8, 8), torch.arange(5).view(5, 1, 1, 1) / 4)
    context, truth = Context(frames[:, :1], None), frames[:, 1:]
    same, reordered = (
        metric.summarise_videos(metric(forecast, truth, context).detach(), "abc")
        for forecast in (truth, truth[:, [3, 0, 2, 1]])
    )
    assert same == pytest.approx(0, abs=1e-12) and reordered > 1e-4


@pytest.mark.parametrize(("clips", "blank"), [(None, False), (1, True)])
def test_it_joins_the_tables_and_is_blank_for_one_video(tiny_data, weights, tmp_path, clips, blank):
    asked = {"metrics": ["kernel_distance"], "dinov2_weights": str(weights), "max_clips": clips}
    run_tiny(tiny_data, tmp_path, {"methods": ["persistence"], "evaluation": asked})
    assert read_table(tmp_path / "leaderboard.csv")["kernel_distance"].isna().tolist() == [blank]


@pytest.mark.parametrize("fault", ["missing", "cut", "another network's"])
def test_without_dinov2s_weights_there_is_only_a_message(weights, tmp_path, fault):
    (tmp_path / "config.json").write_bytes((weights / "config.json").read_bytes())
    if fault == "cut":
        (tmp_path / "model.safetensors").write_bytes((weights / "model.safetensors").read_bytes()[:99])
    elif fault != "missing":
        save_file({"other": torch.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=r"Correct evaluation\.dinov2_weights"):
        dinov2(str(tmp_path), CPU)


def test_without_the_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UserError, match=r"\[pretrained\]"):
        dinov2("anywhere", CPU)


def test_true_clips_are_embedded_once(weights, monkeypatch):
    metric, frames = (
        KernelDistance(EvaluationSettings(dinov2_weights=str(weights))),
        torch.rand(2, 3, 1, 8, 8),
    )
    first = metric(frames[:, :2], frames[:, 1:], Context(frames[:, :1], None))
    embedded, sizes = module.embedded, []
    monkeypatch.setattr(module, "embedded", lambda net, some: sizes.append(some.shape) or embedded(net, some))
    assert torch.equal(metric(frames[:, :2], frames[:, 1:], Context(frames[:, :1], None)), first)
    assert sizes == [(2, 2, 1, 8, 8)]
