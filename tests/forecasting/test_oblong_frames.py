"""Frames that are not square, from `prepare` through every model to the pictures."""

import av
import numpy as np
import pytest
import torch
from builders import CPU, TINY, random_clips, run_tiny, scrambled, tiny_recipe
from PIL import Image
from tiers import tiered
from torch.nn import functional as F

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.data.augmentation import jittered
from cplvid.data.clips import ClipShape
from cplvid.forecasting.catalogue import MODELS
from cplvid.forecasting.contract import Contract
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.models.heads import FlowHead
from cplvid.forecasting.models.layers.convolution import WinogradConvolution
from cplvid.reports.figures.gifs import GAP, LEFT, TOP, write_grid
from cplvid.speed.reference import plain_twin

pytestmark = pytest.mark.usefixtures("no_flops")
WIDE = ClipShape(4, 3, 3, 16, 2, other_width=48)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("size", ["fast", "paper"])
def test_every_model_takes_them_and_agrees_with_its_reference(model, size):
    strategy, clips = scrambled(model, WIDE, tiny_recipe(size=size).settings).eval(), random_clips(WIDE, 2)
    ours, plain = (
        one.predict(clips.split(4)[0], 3, clips.task, clips.noise).frames
        for one in (strategy, plain_twin(strategy))
    )
    assert ours.shape == (2, 3, 3, 16, 48)
    torch.testing.assert_close(ours, plain, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("method", "keys"),
    tiered(
        [
            ("cpl-full", {}),
            ("cpl-clips", {"openings.steps": 1}),
            ("der++", {}),
            ("fade", {}),
        ],
        slow=[("cpl-full", {})],
    ),
)
def test_the_strategies_that_hold_frames_keep_the_contract(tiny_data, method, keys):
    settings = tiny_recipe({"frame_size": "32x16"} | keys).settings
    stream = open_for(settings, tiny_data)
    assert stream.shape.frame == (3, 32, 16)
    Contract(method, settings, stream, CPU).check()


def test_winograds_convolution_is_the_plain_one():
    maps, weight, bias = torch.randn(2, 3, 8, 20), torch.randn(4, 3, 5, 5), torch.randn(4)
    ours = WinogradConvolution(weight, bias, (8, 20))(maps.movedim(1, -1)).movedim(-1, 1)
    torch.testing.assert_close(ours, F.conv2d(maps, weight, bias, padding=2), atol=1e-3, rtol=0)


def test_a_flow_is_in_pixels_along_both_sides():
    head, frame = FlowHead(WIDE, patch=4, hidden=1), torch.rand(1, 3, 16, 48)
    head.output.weight.data[:32] = 1 / FlowHead.FLOW_GAIN
    moved = head(torch.ones(1, 1, 4, 12), frame)
    torch.testing.assert_close(moved[..., :-1, :-1], frame[..., 1:, 1:], atol=1e-4, rtol=0)


def test_a_slight_jitter_leaves_each_pixel_in_place():
    clips = random_clips(WIDE)
    torch.testing.assert_close(jittered(clips.frames, clips.noise, 1e-6), clips.frames)


@pytest.mark.parametrize(("given", "size"), [("16X32", "16x32"), ("32x32", 32), ("32", 32), (32.0, 32)])
def test_a_size_has_one_spelling(given, size):
    assert tiny_recipe({"frame_size": given}).settings.frame_size == size


@pytest.mark.parametrize("given", ["16x", "4x32", "wide", 16.5])
def test_other_sizes_are_refused(given):
    with pytest.raises(UserError, match="frame_size"):
        tiny_recipe({"frame_size": given})


def test_a_video_is_cropped_to_the_frames_shape_and_forecast_in_it(cplvid, tmp_path):
    pictures = np.random.default_rng(0).integers(256, size=(2, 10, 32, 32, 3), dtype=np.uint8)
    for video, frames in enumerate(pictures):
        (folder := tmp_path / "videos" / "a" / f"v{video}").mkdir(parents=True)
        for number, frame in enumerate(frames):
            Image.fromarray(frame).save(folder / f"{number}.png")
    assert not cplvid("prepare", "folder", "videos", "--frame-size", "16x32")[0]
    data = tmp_path / "data/folder"
    run_tiny(
        data, tmp_path / "runs", TINY | {"frame_size": None, "actions": False, "methods": ["persistence"]}
    )
    forecast = api.TrainedModel("runs/persistence/seed0").forecast(folder)
    assert np.array_equal(forecast.frames[0], pictures[1, -1, 8:24])
    forecast.save("next.mp4")
    with av.open("next.mp4") as saved:
        assert next(saved.decode(video=0)).to_ndarray(format="rgb24").shape == (16, 32, 3)
    assert "multiple of 16" in cplvid("prepare", "folder", "videos", "--frame-size", "16x20")[2]


def test_a_gif_keeps_their_shape(tmp_path):
    write_grid(np.zeros((1, 1, 2, 16, 32, 1), np.uint8), ["a"], ["b"], ["1", "2"], path := tmp_path / "x.gif")
    picture = np.asarray(Image.open(path).convert("L"))
    assert picture.shape == (TOP + 128 + GAP, LEFT + 256 + GAP)
    assert not picture[TOP:-GAP, LEFT:-GAP].any()
