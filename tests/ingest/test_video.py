"""Reading any video or folder of images."""

from fractions import Fraction
from io import BytesIO
from itertools import product

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from video_builders import counting, encode, numbers_of, write_video

from cplvid.core.errors import UnusableFile
from cplvid.data.manifest import Framing
from cplvid.ingest import limits
from cplvid.ingest.video.container import opened, packets, read_header
from cplvid.ingest.video.decoding import read_stamps
from cplvid.ingest.video.footage import each_frame
from cplvid.ingest.video.frame_names import frame_numbers
from cplvid.ingest.video.images import natural_order


def read(path, **framing):
    return np.stack([one for one in each_frame(path, Framing(size=16, **framing)) if one is not None])


@pytest.mark.parametrize("suffix", [".mp4", ".MOV", ".avi", ".webm", ".gif", ""])
def test_every_format_gives_its_frames_in_order_and_in_colour(tmp_path, suffix):
    frames = counting()
    frames[:, :16, :16] = (220, 120, 20)
    found = read(write_video(tmp_path / "видео #1 {a,b} 100%d" / f"clip{suffix}", frames))
    assert numbers_of(found) == [*range(12)]
    np.testing.assert_allclose(found[5, 1, 1], (220, 120, 20), atol=10)


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".webm"])
def test_a_tag_in_latin_1_changes_nothing(tmp_path, suffix):
    path = write_video(tmp_path / f"clip{suffix}", counting())
    muxer = b"Lavf"  # in the tag that names the program
    assert muxer in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(muxer, "Café".encode("latin-1")))
    assert numbers_of(read(path)) == [*range(12)]


def test_a_name_is_never_a_protocol_and_a_playlist_is_no_video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    named = write_video(tmp_path / "a.mp4", counting()).rename("concat:a.mp4")
    assert len(read(named)) == 12
    write_video(tmp_path / "a.mp4", counting())
    (playlist := tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(UnusableFile, match="concat"):
        read(playlist)


@pytest.mark.parametrize(
    ("rotation", "mirrored"), [(-90, False), (90, False), (180, False), (0, True), (90, True)]
)
def test_a_phones_rotation_tag_is_honoured(tmp_path, rotation, mirrored):
    upright = np.zeros((4, 64, 48, 3), np.uint8)
    upright[:, :32, :24] = 255
    stored = np.rot90(upright[:, :, :: -1 if mirrored else 1], -rotation // 90, (1, 2))
    frame = read(write_video(tmp_path / "phone.mov", stored, rotation=rotation, mirrored=mirrored))[
        0, :, :, 0
    ]
    assert (frame[2::11, 2::11] > 128).tolist() == [[True, False], [False, False]]


def test_images_are_turned_by_exif_and_16_bit_grey_keeps_its_level(tmp_path):
    sideways, exif = np.zeros((16, 32), np.uint8), Image.Exif()
    sideways[:, :16], exif[274] = 200, 6
    Image.fromarray(sideways).save(tmp_path / "1.png", exif=exif)
    Image.fromarray(np.full((8, 8), 100 * 257, np.uint16)).save(tmp_path / "2.png")
    turned, deep = read(tmp_path)
    assert turned[[0, -1], 8, 0].tolist() == [200, 0] and (deep == 100).all()


def test_a_crop_keeps_a_square_square_and_stretching_keeps_the_edges(tmp_path):
    frames = np.zeros((2, 96, 32, 3), np.uint8)
    frames[:, :16], frames[:, 40:56, 8:24] = 255, 255
    path = write_video(tmp_path / "portrait", frames)
    cropped, stretched = (read(path, crop=crop, grey=True)[0] > 128 for crop in (True, False))
    assert cropped.shape == (16, 16, 1) and cropped.any(0).sum() == cropped.any(1).sum() == 8
    assert stretched[0].all()


@pytest.mark.parametrize(
    ("rate", "fps", "kept"),
    [
        (30, 10, [0, 3, 6, 9]),
        (30, 25, [0, 1, 2, 4, 5, 6, 7, 8, 10, 11]),
        (Fraction(60000, 1001), 30, [0, 2, 4, 6, 8, 10]),
        (30, 29.97, [*range(12)]),
        (10, 25, [*range(12)]),
    ],
)
def test_a_faster_video_loses_frames_evenly(tmp_path, rate, fps, kept):
    assert numbers_of(read(write_video(tmp_path / "a.mp4", counting(), rate), fps=fps)) == kept


def test_wide_pixels_count_in_the_crop(tmp_path):
    frames = np.zeros((2, 64, 48, 3), np.uint8)
    frames[:, 16:48, 16:32] = 255
    square = read(write_video(tmp_path / "a.mp4", frames, pixel_aspect=2), crop=True)[0, ..., 0] > 128
    assert square.any(0).sum() == square.any(1).sum() == 8


@pytest.mark.parametrize("suffix", [".mp4", ".webm"])
def test_a_pause_does_not_lower_the_rate(tmp_path, suffix):
    header = read_stamps(
        write_video(tmp_path / f"a{suffix}", counting(32), 30, times=[*range(31), 90])
    ).header
    assert header.frames == 32 and header.rate == pytest.approx(30, abs=0.01)


def test_names_in_seconds_are_ordered_by_value_and_32_bit_images_are_refused(tmp_path):
    assert list(frame_numbers(["0.1.png", "0.2.png", "0.05.png", "0.15.png"])) == [
        "0.05.png",
        "0.1.png",
        "0.15.png",
        "0.2.png",
    ]
    Image.new("F", (8, 8), 0.5).save(tmp_path / "1.tif")
    with pytest.raises(UnusableFile, match="32-bit"):
        read(tmp_path)


def test_a_varying_rate_is_followed_by_time(tmp_path):
    path = write_video(tmp_path / "a.mp4", counting(18), 30, times=[*range(12), *range(12, 30, 3)])
    assert numbers_of(read(path, fps=10)) == [0, 3, 6, 9, *range(12, 18)]


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        *product([".mp4", ".avi", ".webm", ".gif"], ["empty", "cut"]),
        *product([".mp4", ".avi", ".webm"], ["zeroed"]),
    ],
)
def test_damage_is_found_every_time(tmp_path, suffix, damage):
    frames = counting(40) + np.random.default_rng(0).integers(0, 60, (40, 48, 64, 3), np.uint8)
    whole = (path := write_video(tmp_path / f"a{suffix}", frames)).read_bytes()
    half, lost = len(whole) // 2, len(whole) // 10
    rest = bytes(lost) + whole[half + lost :] if damage == "zeroed" else b""
    path.write_bytes(b"" if damage == "empty" else whole[:half] + rest)
    for _ in range(2):
        with pytest.raises(UnusableFile, match="empty" if damage == "empty" else "damaged"):
            read(path)


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".webm", ".gif"])
@pytest.mark.parametrize("tail", [bytes(16), b"\r\n", b"<!-- served from a cache -->"])
def test_bytes_after_the_end_are_no_damage(tmp_path, suffix, tail):
    path = write_video(tmp_path / f"a{suffix}", counting())
    path.write_bytes(path.read_bytes() + tail)
    assert numbers_of(read(path)) == [*range(12)]


def test_a_gif_is_refused_wherever_it_is_cut(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (3, 12, 12, 3), np.uint8)
    whole = (path := write_video(tmp_path / "a.gif", frames)).read_bytes()
    assert len(read(path)) == 3 and b";" in whole[:-1]
    for length in range(4, len(whole)):
        with pytest.raises(UnusableFile, match="damaged"), opened(BytesIO(whole[:length])) as container:
            list(packets(container))


@pytest.mark.parametrize(
    ("suffix", "codec", "form"),
    [
        (".ts", "h264", "mpegts"),
        (".h264", "h264", "h264"),
        (".flv", "h264", "flv"),
        (".mpg", "mpeg2video", "mpeg"),
        (".wmv", "wmv2", "asf"),
    ],
)
def test_another_container_called_mp4_is_named_and_not_called_damaged(tmp_path, suffix, codec, form):
    path = encode(tmp_path / f"a{suffix}", counting(), codec, "yuv420p").rename(tmp_path / "a.mp4")
    with pytest.raises(UnusableFile, match=f"{form}.*Convert it"):
        read(path)


def test_a_trimmed_video_and_an_avi_that_drops_frames_are_not_damaged(tmp_path):
    whole = write_video(tmp_path / "whole.mp4", counting(30))
    with av.open(str(whole)) as source, av.open(str(trimmed := tmp_path / "trimmed.mp4"), "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux(video=0))[:-1]:  # an edit list hides what now comes before 0
            packet.pts, packet.dts = (time - 5 * packet.duration for time in (packet.pts, packet.dts))
            packet.stream = stream
            copy.mux(packet)
    assert read_header(trimmed).frames == 30 and numbers_of(read(trimmed)) == [*range(5, 30)]
    dropping = write_video(tmp_path / "drops.avi", counting(6), times=[0, 1, 2, 5, 6, 7])
    assert read_header(dropping).frames == 8 and numbers_of(read(dropping)) == [0, 1, 2, 2, 2, 3, 4, 5]


@pytest.mark.parametrize("name", ["a.mp4", "images"])
@pytest.mark.parametrize(("limit", "value"), [("SOURCE_SIDE", 63), ("VIDEO_FRAMES", 11)])
def test_beyond_a_limit_no_frame_is_decoded(tmp_path, monkeypatch, name, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(UnusableFile, match=f"the limit is {value}"):
        next(each_frame(write_video(tmp_path / name, counting()), Framing(size=16)))


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        (["f1.png", "f2.png", "f3.png", "f5.png"], "between 3 and 5"),
        (["f1.png", "f01.png"], "two images numbered 1"),
        (["rgb1.png", "depth1.png"], "more than one series"),
        (["ep1_1.png", "ep1_2.png", "ep2_1.png"], "Give each video a folder"),
        (["cover.png"], "no numbers"),
    ],
)
def test_images_that_make_no_one_video_are_refused(names, reason):
    with pytest.raises(UnusableFile, match=reason):
        frame_numbers(names)


@given(
    st.sampled_from(["frame{}.png", "{:05d}.JPG", "image-{:03d}_64x64.png", "cam2 é #{}.jp2"]),
    st.integers(0, 10**12),
    st.integers(1, 40),
    st.permutations(range(15)),
)
def test_frames_are_ordered_by_number_in_any_style(style, first, step, order):
    expected = [style.format(first + step * place) for place in range(15)]
    shuffled = [expected[place] for place in order]
    assert list(frame_numbers([*shuffled, "cover.png"])) == sorted(shuffled, key=natural_order) == expected


@given(st.lists(st.text()))
def test_any_names_are_ordered_or_refused(names):
    assert sorted(names, key=natural_order) == sorted(names[1:] + names[:1], key=natural_order)
    try:
        numbers = list(frame_numbers(names).values())
    except UnusableFile:
        return
    assert numbers == sorted(set(numbers))
