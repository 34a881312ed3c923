"""From a user's files to a report and a forecast, with nothing left out. The newest Python runs this too."""

from pathlib import Path

import numpy as np
import pytest
from array_builders import field, in_netcdf
from builders import set_options
from PIL import Image
from video_builders import counting, numbers_of, own_videos, write_video

from cplvid import api
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.records.scores import read_table
from cplvid.runner import runner

BRIEF = ["--budget=smoke", "--device=cpu", *set_options({"context": 2, "horizon": 2, "training.steps": 2})]


@pytest.fixture
def succeeds(cplvid):
    def invoke(*arguments):
        status, printed, errors = cplvid(*arguments)
        assert not status, errors
        return printed

    return invoke


@pytest.mark.slow
@pytest.mark.figures
@pytest.mark.workers
def test_videos_are_prepared_learned_reported_and_forecast(succeeds):
    own_videos(Path("videos"), frames=12)
    for number, suffix in enumerate((".avi", ".webm", ".gif", "")):
        write_video(Path("videos", "second", f"other {number}{suffix}"), counting(12) + 60 + number)
    succeeds("prepare", "folder", "--source=videos", "--frame-size=16", "--workers=1", "--strict")
    succeeds("run", "folder", "--methods=cpl-plus", "--out=runs", *BRIEF)
    succeeds("report", "runs", "--out=report")
    [table] = Path("report").glob("*/leaderboard.csv")
    assert set(read_table(table)["method"]) == {"persistence", "cpl-plus"}
    assert "cpl-plus" in Path("report/index.html").read_text(encoding="utf-8")
    for picture in (table.with_name("heatmaps_psnr.png"), "runs/forecasts.gif"):
        with Image.open(picture) as image:
            assert min(image.size) > 100

    succeeds("predict", "runs/persistence/seed0", "videos/first/clip 0.mp4", "--out=next.npy")
    assert numbers_of(np.load("next.npy")) == [11, 11]


def test_a_run_on_arrays_that_was_stopped_ends_as_an_unbroken_one(succeeds, monkeypatch):
    rain = field(2, 60, 16, 16)
    in_netcdf(Path("rain/summer/radar.nc"), rain[0])
    Path("rain/winter").mkdir()
    np.save("rain/winter/radar.npy", rain[1])
    succeeds("prepare", "arrays", "--source=rain", "--axes=THW")
    run, steps, step = ["run", "arrays", "--methods=er", *BRIEF], [], TrainingLoop.step

    def stopping(loop, number):
        steps.append(number)
        if len(steps) == 4:
            raise ZeroDivisionError
        return step(loop, number)

    succeeds(*run, "--out=whole")
    monkeypatch.setattr(runner, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(TrainingLoop, "step", stopping)
    with pytest.raises(ZeroDivisionError):
        succeeds(*run, "--out=stopped")
    succeeds(*run, "--out=stopped")
    assert steps == [0, 1, 0, 1, 1]
    assert api.load("stopped").matrix("er", "mae").equals(api.load("whole").matrix("er", "mae"))
