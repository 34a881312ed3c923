"""Images come in the order of any usual counter, timestamp or clock, or are refused by cause."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from cplvid.core.errors import UnusableFile
from cplvid.ingest.video.frame_names import UNEVEN, frame_numbers

STEPS = range(40)
NANOSECONDS = [1_700_000_000_500_000_000 + 33_333_333 * step + 10**5 * (step**2 % 23) for step in STEPS]


def times(style, seconds, start=datetime(2023, 12, 31, 23, 59, 59)):
    """They cross a minute, an hour, midnight and the year."""
    moments = (start + timedelta(seconds=seconds * (step - 20)) for step in STEPS)
    return [style(moment) if callable(style) else moment.strftime(style) for moment in moments]


SERIES = {
    "seconds with any decimals": [f"t_{round(0.05 * step, 2):g}" for step in STEPS],
    "seconds since 1970": [f"rgb_{time / 1e9:.6f}" for time in NANOSECONDS],
    "nanoseconds": [str(time) for time in NANOSECONDS],
    "index and time": [f"{step:04d}_{time // 10**6}" for step, time in enumerate(NANOSECONDS)],
    "time and index": [f"{time / 1e9:.3f}-{step}" for step, time in enumerate(NANOSECONDS)],
    "index and seconds": [f"frame{step}_t{step / 8}" for step in STEPS],
    "ROS": [f"{time // 10**9}_{time % 10**9:09d}" for time in NANOSECONDS],
    "ROS unpadded": [f"cam0_{time // 10**9}_{time % 10**9}" for time in NANOSECONDS],
    "ROS with a point": [f"{time // 10**9}.{time % 10**9}" for time in NANOSECONDS],
    "ROS in simulation": [f"{time // 10**9 % 10}_{time % 10**9}" for time in NANOSECONDS],
    "negative": [f"f_{step - 20}" for step in STEPS],
    "negative with no separator": [f"f{step - 20:03d}" for step in STEPS],
    "negative after a hyphen": [f"f-{step - 20}" for step in STEPS],
    "all negative": [f"t={(step - 50) / 4}" for step in STEPS],
    "hyphen": [f"frame-{step}" for step in STEPS],
    "hyphen after a separator": [f"out_-{step:03d}" for step in STEPS],
    "a point that is no decimal": [f"cam0.{step + 1}" for step in STEPS],
    "copies": ["img", *(f"img ({step + 2})" for step in STEPS)],
    "every fiftieth": [f"{50 * step:04d}" for step in STEPS],
    "HHMMSS": times("cam_%H%M%S", 1, datetime(2024, 1, 1, 13)),
    "HHMMSS over midnight": times("cam1_%H%M%S", 1),
    "HH-MM-SS": times("cam_1_%H-%M-%S", 1),
    "12h59m59s": times("%Hh%Mm%Ss", 2),
    "HHMM": times("radar%H%M", 300),
    "HHMMSSmmm": times(lambda time: f"{time:%H%M%S%f}"[:-3], 0.1),
    "unpadded milliseconds": times(lambda time: f"{time:%H_%M_%S}_{time.microsecond // 1000}", 0.04),
    "ISO": times(lambda time: time.isoformat(timespec="milliseconds") + "Z", 0.1),
    "ISO that omits .000": times(lambda time: time.isoformat().replace(":", "-"), 0.25),
    "phone": times("IMG_%Y%m%d_%H%M%S", 5),
    "one run of digits": times("%Y%m%d%H%M", 600),
    "hours": times("era5_%Y%m%d_%H", 6 * 3600),
    "days": times("%Y-%m-%d", 86_400),
    "days first": times("%d.%m.%Y", 86_400),
    "months first": times("%m-%d-%Y_%H%M", 3600),
    "a month's name": times("%d-%b-%Y", 86_400),
    "a month's name first": times("%B %d, %Y %H%M", 3600),
    "a month's name after the year": times("cam1_%Y%b%d_%H%M%S", 1),
    "minutes and seconds": times("%Mm%Ss", 1, datetime(2024, 1, 1, 0, 1)),
    "a decimal comma": [f"t_{step / 4:g}".replace(".", ",") for step in STEPS],
    "an exponent": [f"t{step / 2:.3e}" for step in STEPS],
    "short years": times("%y%m%d_%H%M%S", 1),
    "days of the year": times("s%Y%j%H%M", 600),
    "months": [f"{2020 + step // 12}-{step % 12 + 1:02d}" for step in STEPS],
    "screenshots": times("Screenshot %Y-%m-%d at %I.%M.%S %p", 1),
    "index and clock": [f"{step}_{time}" for step, time in enumerate(times("%H%M%S", 0.25))],
    "frames in a second": [f"{time}_{step % 4}" for step, time in enumerate(times("%Y%m%d_%H%M%S", 0.25))],
    "one start and a counter": [f"20240101_120000_{step + 50:04d}" for step in STEPS],
}


@pytest.mark.parametrize("style", SERIES)
def test_a_whole_series_comes_in_order_and_one_with_a_hole_is_refused(style):
    names, losses = [f"{stem}.png" for stem in SERIES[style]], set()
    assert [*frame_numbers(np.random.default_rng(0).permutation(names).tolist(), losses)] == names
    assert not losses
    with pytest.raises(UnusableFile, match="Give each video" if "simul" in style else "lacks the frames"):
        frame_numbers(names[:25] + names[28:])


@pytest.mark.parametrize(
    "style",
    [
        "ep{}_{}",
        "ep{:02d}_{:02d}",
        "{:02d}_{:02d}",
        "{:02d}_{:04d}",
        "{}.{:03d}",
        "{}_{:03d}",
        "2024010{}_120000_{:03d}",
    ],
)
@pytest.mark.parametrize("frames", [12, 60, 100])
@pytest.mark.parametrize("second_start", ["again", "goes on"])
def test_two_videos_in_a_folder_are_refused(style, frames, second_start):
    offset = frames * (second_start == "goes on")
    names = [
        style.format(1 + video, video * offset + step) + ".png" for video in (0, 1) for step in range(frames)
    ]
    with pytest.raises(UnusableFile, match=r"Give each video a folder|two videos"):
        frame_numbers(names)


def test_two_cameras_and_two_indexed_recordings_are_refused():
    for stems in (
        [f"cam{step % 2}_{time}" for step, time in enumerate(NANOSECONDS)],
        [f"{step % 20}_{time}" for step, time in enumerate(NANOSECONDS)],
    ):
        with pytest.raises(UnusableFile, match="Give each video a folder"):
            frame_numbers(f"{stem}.png" for stem in stems)


@pytest.mark.parametrize("width", [4, 6])
def test_a_counter_that_lacks_60_to_99_is_no_clock(width):
    with pytest.raises(UnusableFile, match="between 59 and 100"):
        frame_numbers(f"{number:0{width}d}.png" for number in (*range(50, 60), *range(100, 110)))


def test_one_dropped_frame_among_timestamps_is_named():
    names, losses = [f"{time}.png" for time in NANOSECONDS[:9] + NANOSECONDS[10:]], set()
    assert [*frame_numbers(names, losses)] == names and losses == {UNEVEN}
