"""Frames come as they are played: varying rates, pauses, merged GIF frames and cuts."""

from itertools import accumulate

import av
import numpy as np
import pytest
from PIL import Image
from video_builders import counting, encode, frames_and_losses, numbers_of, write_video

from cplvid.core.errors import UnusableFile
from cplvid.data.clips import ClipShape
from cplvid.data.manifest import Framing
from cplvid.forecasting.prediction.context import read_context
from cplvid.ingest.video import footage
from cplvid.ingest.video.footage import header_for
from cplvid.ingest.video.timing import timeline, usual_rate


def played(path, rows=None, **framing):
    frames, losses = frames_and_losses(path, rows, **framing)
    return numbers_of(frames), losses


def timed(path, times, rate):
    """Each frame shows its own time."""
    return write_video(path, counting(times[-1] + 1)[times], rate, times=times)


@pytest.mark.parametrize("suffix", [".mp4", ".webm", ".avi"])
def test_a_faster_part_loses_frames(tmp_path, suffix):
    path = timed(tmp_path / f"a{suffix}", [*range(0, 44, 2), *range(44, 60)], 60)
    assert played(path, fps=30) == ([*range(0, 60, 2)], {footage.DROPPED})
    assert played(path, fps=10) == ([*range(0, 60, 6)], set())


@pytest.mark.parametrize("suffix", [".mp4", ".webm", ".avi"])
def test_a_slower_part_is_held_unless_each_stored_frame_has_an_action(tmp_path, suffix):
    path = timed(tmp_path / f"a{suffix}", times := [*range(20), *range(20, 42, 3)], 30)
    held = [max(time for time in times if time <= now) for now in range(42)]
    assert played(path, fps=30) == played(path, rows=41) == (held, {footage.REPEATED})
    assert header_for(path).frames == 42 and header_for(path, len(times) - 1).frames == len(times)
    assert played(path, rows=len(times) - 1) == (times, {footage.ONE_BY_ONE})
    assert played(path, rows=len(times) - 1, fps=10) == ([*range(0, 19, 3), *range(23, 42, 3)], set())


def test_an_hours_pause_is_cut_out(tmp_path):
    path = write_video(tmp_path / "a.mp4", counting(24), 30, times=[*range(12), *range(108_000, 108_012)])
    assert played(path) == ([*range(24)], {footage.CUT})


def shown_times(times, fps):
    line = timeline(times, rate := usual_rate(times), 2)
    return times[line.sources[line.kept(rate, fps)]]


@pytest.mark.parametrize("count", [12, 60, 3000])
@pytest.mark.parametrize("rate", [30, 29.97])
def test_jitter_neither_drops_nor_repeats(count, rate):
    for seed in range(20):
        random = np.random.default_rng(seed)
        around_a_clock = np.arange(count) + random.uniform(-0.3, 0.3, count)
        adding_up = random.uniform(0.9, 1.1, count).cumsum()
        for steps in (around_a_clock, adding_up):
            times = (steps / rate).round(3)
            assert shown_times(times, None).tolist() == times.tolist()
            if count > 12:
                assert shown_times(times, 29.97).tolist() == times.tolist()


def test_frames_stamped_in_bursts_do_not_count_as_a_thousand_a_second():
    times = (np.arange(90) // 3) / 10 + (np.arange(90) % 3) / 1000
    assert usual_rate(times) == pytest.approx(30, rel=0.02) and len(shown_times(times, None)) <= 90


def test_a_lost_frame_among_jitter_is_repeated_once():
    for seed in range(20):
        times = np.delete(np.arange(90) + np.random.default_rng(seed).uniform(-0.1, 0.1, 90), 40) / 30
        shown = shown_times(times, 30)
        assert len(shown) == 90 and set(shown) == set(times) and shown[40] == shown[39]


@pytest.mark.parametrize("other", [7.5, 15, 20, 24, 25, 27, 35, 50, 120])
@pytest.mark.parametrize("fps", [30, 10])
def test_any_change_of_rate_keeps_the_time(other, fps):
    times = np.array([*accumulate([1 / 30] * 90 + [1 / other] * 60 + [1 / 30] * 90, initial=0)])
    assert usual_rate(times) == pytest.approx(30, rel=0.02)
    shown = shown_times(times, fps)
    assert abs(shown - np.arange(len(shown)) / fps).max() < 1 / min(other, 30) + 1 / 30
    assert abs(len(shown) - times[-1] * fps) <= 2


def gif(path, numbers, duration):
    first, *rest = map(Image.fromarray, counting(64)[numbers])
    first.save(path, save_all=True, append_images=rest, duration=duration)
    return path


@pytest.mark.parametrize("duration", [30, 40, 100])
@pytest.mark.parametrize(
    "numbers",
    [[0] * 5 + [*range(1, 26)], [*range(10)] + [10] * 40, [0, 0, 1, 1, 2, 3, 3, 3, 4, 4, 5, 5, 6, 7, 7]],
)
def test_a_gifs_merged_frames_come_back(tmp_path, numbers, duration):
    path = gif(tmp_path / "a.gif", numbers, duration)
    assert header_for(path)[:2] == (len(numbers), pytest.approx(1000 / duration))
    assert played(path) == played(path, rows=len(numbers) - 1) == (numbers, {footage.REPEATED})


@pytest.mark.parametrize(("rest", "duration"), [(25, 1000 / 30), (25, 1000 / 15), (150, 100)])
def test_the_actions_settle_a_gifs_rounded_or_very_long_rest(tmp_path, rest, duration):
    numbers = [0] * rest + [*range(1, 20)]
    path = gif(tmp_path / "a.gif", numbers, duration)
    assert played(path, rows=len(numbers) - 1)[0] == numbers
    assert header_for(path, rows=len(numbers) + 20).frames not in (len(numbers) + 20, len(numbers) + 21)


@pytest.mark.parametrize(
    ("duration", "fps", "frames"),
    [
        (1000 / 30, 30, 30),
        (1000 / 24, 24, 30),
        (1000 / 15, 15, 30),
        (30, 25, 23),
        (100, 9.091, 27),
        (20, 40, 24),
    ],
)
def test_a_gif_loses_no_frame_to_the_rounding_of_its_delays(tmp_path, duration, fps, frames):
    path = gif(tmp_path / "a.gif", [0] * 5 + [*range(1, 26)], duration)
    assert len(played(path, rows=29, fps=fps)[0]) == len(footage.kept_numbers(path, fps, 29)) == frames


def test_predict_takes_the_frames_and_actions_that_prepare_would(tmp_path, capsys):
    path = timed(tmp_path / "a.mp4", [*range(0, 44, 2), *range(44, 60)], 60)
    shape = ClipShape(context=2, horizon=3, size=16, channels=3, action_size=1)
    context = read_context(path, Framing(size=16, fps=30), shape, np.zeros((37, 1)), 21)
    assert numbers_of(context.frames) == [42, 44] and context.actions.frames == [21, 22, 24, 26, 28]
    assert "frames were dropped" in capsys.readouterr().err


def test_predict_applies_the_range_to_images_and_arrays(tmp_path):
    for number in range(2):
        Image.fromarray(np.full((16, 16), 400, np.uint16)).save(tmp_path / f"{number}.png")
    shape = ClipShape(context=2, horizon=3, size=16, channels=3, action_size=0)
    for given in (tmp_path, np.full((2, 16, 16), 400, np.uint16)):
        assert (
            read_context(given, Framing(size=16, levels=(0, 1020)), shape, None, None).frames == 100
        ).all()


OPEN_GROUPS = {
    "h264": {"x264-params": "open-gop=1:keyint=15:min-keyint=15:scenecut=0:bframes=3:b-adapt=0", "crf": "8"},
    "hevc": {
        "x265-params": "open-gop=1:keyint=15:min-keyint=15:scenecut=0:log-level=none:pools=none",
        "crf": "8",
    },
    "mpeg4": {"g": "15", "bf": "2", "qmax": "3", "sc_threshold": "1000000000"},
}


def cut_by_copy(folder, codec, suffix, start, spoil=None):
    """As `ffmpeg -ss ... -c copy` does: from the key frame before frame `start`, which gets the time 0."""
    noise = np.random.default_rng(0).integers(0, 200, (60, 12, 64, 3), np.uint8)
    frames = counting(60)
    frames[:, :12] = noise
    whole = encode(folder / "whole.mp4", frames, codec, "yuv420p", options=OPEN_GROUPS[codec])
    with av.open(str(whole)) as source, av.open(str(path := folder / f"cut{suffix}"), "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux(video=0) if packet.size]
        shift = start * packets[0].duration
        first = max(place for place, one in enumerate(packets) if one.is_keyframe and one.pts <= shift)
        key_frame = packets[first].pts // packets[0].duration
        for place, packet in enumerate(packets[first:]):
            if place == spoil:
                data = bytes(packet)
                packet.update(data[:20] + bytes(len(data) - 20))
            packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
            copy.mux(packet)
    return path, key_frame


@pytest.mark.parametrize("codec", OPEN_GROUPS)
@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("start", [15, 33])
def test_a_cut_in_an_open_group_of_pictures_is_read(tmp_path, codec, suffix, start):
    path, key_frame = cut_by_copy(tmp_path, codec, suffix, start)
    expected = [*range(start if suffix == ".mp4" else key_frame, 60)]  # only mp4 has an edit list
    assert played(path) == (expected, set()) and header_for(path).frames == len(expected)


@pytest.mark.parametrize(
    ("codec", "suffix"),
    [
        ("mpeg4", ".avi"),
        ("mpeg4", ".mp4"),
        ("mpeg2video", ".mkv"),
        ("hevc", ".mkv"),
        ("vp9", ".webm"),
        ("h264", ".mkv"),
    ],
)
def test_what_a_cut_leaves_before_its_first_key_frame_is_not_stored(tmp_path, codec, suffix):
    options = {"g": "15", "bf": "0"} | (
        {"x265-params": "bframes=0:scenecut=0:log-level=none"} if codec == "hevc" else {}
    )
    options |= {"qmax": "3", "sc_threshold": "1000000000"} if codec.startswith("mpeg") else {"crf": "4"}
    whole = encode(tmp_path / f"whole{suffix}", counting(30), codec, "yuv420p", options=options)
    with av.open(str(whole)) as source, av.open(str(path := tmp_path / f"cut{suffix}"), "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux(video=0) if packet.size][12:]
        shift = packets[0].dts
        for packet in packets:
            packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
            copy.mux(packet)
    assert played(path) == ([*range(15, 30)], set()) and header_for(path).frames == 15


@pytest.mark.parametrize("spoil", [0, 4, 20])
def test_damage_after_such_a_cut_is_still_refused(tmp_path, spoil):
    with pytest.raises(UnusableFile, match="damaged"):
        played(cut_by_copy(tmp_path, "h264", ".mp4", 33, spoil)[0])
