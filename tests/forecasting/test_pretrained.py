"""The metrics on their real weights."""

import os

import pytest
import torch
from builders import CPU
from torch.nn import functional as F

from cplvid import api
from cplvid.config.forecasting import EvaluationSettings
from cplvid.core.errors import UserError
from cplvid.data.clips import to_uint8
from cplvid.data.streams import sample_clips
from cplvid.forecasting.metrics import weights
from cplvid.forecasting.metrics.kernel_distance import DINOV2, KernelDistance
from cplvid.forecasting.metrics.perceptual import VGG, lpips_metric


def downloaded(pretrained):
    if "CPLVID_PRETRAINED" not in os.environ:
        pytest.skip("set CPLVID_PRETRAINED to fetch real weights from the Hugging Face Hub")
    try:
        return pretrained.download()
    except UserError as error:
        pytest.skip(str(error))


def blurred(frames, width):
    return F.avg_pool2d(frames.flatten(0, 1), width, 1, width // 2, count_include_pad=False).view_as(frames)


@pytest.fixture
def clips(tiny_data):
    stream = api.stream("quickstart", data=tiny_data, overrides={"context": 2, "horizon": 2})
    return sample_clips(stream.training, 3)


@pytest.mark.release
def test_lpips_grows_with_blur_and_is_the_same_from_the_hub_and_from_a_folder(clips):
    folder, truth, scores = downloaded(VGG), clips.frames[:1, :1], []
    forecasts = to_uint8(torch.cat([blurred(truth, width) for width in (1, 3, 7)]))
    for seed, place in enumerate((None, str(folder))):
        torch.manual_seed(seed)  # a trunk that was left random would differ
        scores.append(lpips_metric("vgg", place, CPU)(forecasts, to_uint8(truth).expand_as(forecasts)))
    equal, slight, strong = scores[0].flatten().tolist()
    assert torch.equal(*scores) and equal == 0 and 0.01 < slight < strong


@torch.no_grad()
@pytest.mark.release
def test_the_kernel_distance_sees_blur(clips):
    pytest.importorskip("transformers")
    assert weights.hash_of(str(downloaded(DINOV2))) == KernelDistance(EvaluationSettings()).source
    metric, (context, truth) = KernelDistance(EvaluationSettings()), clips.split(2)
    features = metric(blurred(truth, 7), truth, context)
    assert features.shape == (3, 2 * 768) and metric.summarise_videos(features, "abc") > 1


def test_a_failed_download_names_the_key_for_a_copy(monkeypatch):
    def refuse(*_, **__):
        raise ConnectionRefusedError

    monkeypatch.setattr("cplvid.ingest.downloads.models.hf_hub_download", refuse)
    with pytest.raises(UserError, match=r"dinov2-small could not be downloaded.*evaluation\.dinov2_weights"):
        DINOV2.download()
