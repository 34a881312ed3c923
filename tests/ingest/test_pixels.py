"""Pixels come as a player shows them, or with a word on what was lost."""

import struct
from contextlib import nullcontext

import av
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms
from video_builders import counting, encode, frames_and_losses, numbers_of, write_video

from cplvid.core.errors import UnusableFile
from cplvid.ingest.sources.lerobot.reading import from_video
from cplvid.ingest.video import container as video
from cplvid.ingest.video import images, pixels
from cplvid.ingest.video.lost_picture import PictureLost

RED = np.array([217, 38, 38])
# From linear BT.709, as ITU-R BT.2087 and SMPTE EG 432-1 give them.
TO_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
TO_P3 = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]
WEIGHTS = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}  # of red and blue, by matrix tag


def pq(nits):
    power = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(nits):
    scene = (nits / 1000) ** (1 / 1.2)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def flat_video(path, signal, matrix, bits=10, full=False, **tags):
    """A lossless video of one colour, whose R'G'B' runs from 0 to 1."""
    (red, green, blue), (kr, kb) = signal, WEIGHTS[matrix]
    luma = kr * red + (1 - kr - kb) * green + kb * blue
    yuv = np.array([luma, (blue - luma) / (2 - 2 * kb), (red - luma) / (2 - 2 * kr)])
    codes = yuv * (255 if full else np.array([219, 224, 224])) + (0 if full else 16, 128, 128)
    rows = (codes * 2 ** (bits - 8)).round().astype(np.uint8 if bits == 8 else np.uint16).repeat([32, 8, 8])
    layout, frame = "yuv420p" + "10le" * (bits == 10), rows[:, None].repeat(32, 1)
    return encode(path, [frame] * 2, "ffv1", layout, layout, colorspace=matrix, color_range=1 + full, **tags)


def centre(path, **framing):
    frames, losses = frames_and_losses(path, **framing)
    return frames[0, 8, 8].astype(int), losses


@pytest.mark.parametrize(("curve", "tag"), [(pq, 16), (hlg, 18)])
@pytest.mark.parametrize("colour", [RED, np.array([255] * 3), np.array([90] * 3)])
def test_hdr_is_shown_with_white_at_203_nits_also_in_lerobot(tmp_path, curve, tag, colour):
    signal = curve(203 * (TO_2020 @ (colour / 255) ** 2.4))
    path = flat_video(tmp_path / "a.mkv", signal, 9, color_trc=tag, color_primaries=9)
    found, losses = centre(path)
    assert abs(found - colour).max() <= 3 and losses == {pixels.HDR}
    _, picture = next(from_video(path, np.array([0]), pixels.Conversion()))
    assert (picture()[8, 8] == found).all()


def test_hdr_highlights_are_named_and_a_range_in_nits_keeps_them(tmp_path):
    path = flat_video(tmp_path / "a.mkv", pq(np.full(3, 500)), 9, color_trc=16, color_primaries=9)
    assert pixels.HIGHLIGHTS in centre(path)[1]
    found, losses = centre(path, levels=(0, 1000))
    assert abs(found - 255 * 0.5 ** (1 / 2.4)).max() <= 1 and losses == {pixels.HDR}


@pytest.mark.parametrize(("mix", "tag"), [(TO_2020, 9), (TO_P3, 12)])
@pytest.mark.parametrize("bits", [8, 10])
def test_wide_primaries_are_converted(tmp_path, mix, tag, bits):
    signal = (mix @ (RED / 255) ** 2.4) ** (1 / 2.4)
    found, losses = centre(flat_video(tmp_path / "a.mkv", signal, 1, bits, color_trc=1, color_primaries=tag))
    assert abs(found - RED).max() <= 3 and losses == {pixels.GAMUT}


@pytest.mark.parametrize("matrix", WEIGHTS)
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("bits", [8, 10])
def test_the_matrix_and_the_range_tag_are_honoured(tmp_path, matrix, full, bits):
    found, losses = centre(flat_video(tmp_path / "a.mkv", RED / 255, matrix, bits, full))
    assert abs(found - RED).max() <= 3 and (pixels.DEEP in losses) == (bits == 10)


def test_a_curve_or_a_matrix_that_is_not_converted_is_named(tmp_path):
    assert centre(flat_video(tmp_path / "a.mkv", RED / 255, 1, 8, color_trc=8))[1] == {pixels.CURVE}
    yuv = [np.full((3, 32, 32), 128, np.uint8)]
    with pytest.raises(UnusableFile, match="YCgCo"):
        centre(encode(tmp_path / "b.mp4", yuv, "h264", "yuv444p", "yuv444p", colorspace=8))


def by_ffmpeg(codec, samples, options=None):
    layout = {1: "gray16be", 3: "rgb48be", 4: "rgba64be"}[samples.shape[2]]
    layout = layout.replace("be", "le") if codec == "tiff" else layout
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width, encoder.pix_fmt = *samples.shape[:2], layout
    encoder.options = options or {}
    frame = av.VideoFrame.from_ndarray(samples.squeeze(), layout)
    return b"".join(map(bytes, [*encoder.encode(frame), *encoder.encode()]))


def write_deep(folder, form, samples):
    """Take (H, W, C) uint16."""
    kind = "rgb" if samples.shape[2] > 1 else "minisblack"
    if form == "png":
        (folder / "1.png").write_bytes(by_ffmpeg("png", samples))
    elif form == "lzw":
        (folder / "1.tif").write_bytes(by_ffmpeg("tiff", samples, {"compression_algo": "lzw"}))
    elif form == "tiled":
        tifffile.imwrite(folder / "1.tif", samples.squeeze(), photometric=kind, tile=(16, 16), byteorder=">")
    elif form == "planar":
        planes = np.moveaxis(samples, 2, 0).squeeze()
        tifffile.imwrite(folder / "1.tif", planes, photometric=kind, compression="zlib", predictor=True)
    else:
        given = {1: "gray16le", 3: "gbrp16le", 4: "gbrap16le"}[samples.shape[2]]
        tags = {"color_range": 1} if form == "ffv1 tagged tv" and given == "gray16le" else {}
        return encode(folder / "a.mkv", [samples.squeeze()], "ffv1", given, given, **tags)
    return folder


FORMS = ["png", "lzw", "tiled", "planar", "ffv1", "ffv1 tagged tv"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("channels", [1, 3])
def test_12_bits_in_16_are_refused_and_a_range_restores_them(tmp_path, form, channels):
    samples = np.random.default_rng(0).integers(320, 3761, (16, 16, channels), np.uint16)
    path = write_deep(tmp_path, form, samples)
    with pytest.raises(PictureLost, match="--range 0,4095"):
        frames_and_losses(path)
    frames, losses = frames_and_losses(path, levels=(0, 4095))
    assert (frames[0] == (samples / 4095 * 255).round()).all() and not losses
    assert frames_and_losses(path, levels=(0, 2000))[1] == {pixels.CLIPPED}


@pytest.mark.parametrize(
    ("low", "high", "odd", "advice"),
    [
        (0, 255, 0, "0,255"),
        (0, 1023, 60_000, "0,1023"),
        (0, 16_383, 2**16 - 1, "0,16383"),
        (30_000, 31_000, 0, "300..,309.."),
        (0, 0, 0, "0,255"),
        (0, 2**16 - 1, 0, None),
        (0, 0, 2**16 - 1, None),
        (0, 0, 50_000, None),
    ],
)
def test_16_bits_pass_only_if_the_picture_fills_them_whatever_one_pixel_holds(
    tmp_path, low, high, odd, advice
):
    samples = np.random.default_rng(0).integers(low, high + 1, (16, 16, 1), np.uint16)
    samples[0, 0] = odd
    with pytest.raises(PictureLost, match=f"--range {advice}`") if advice else nullcontext():
        assert (frames_and_losses(write_deep(tmp_path, "png", samples))[0][0] == samples >> 8).all()


def test_10_bits_in_a_12_bit_video_are_refused(tmp_path):
    samples = np.random.default_rng(0).integers(1024, size=(16, 16), dtype=np.uint16)
    path = encode(tmp_path / "a.mkv", [samples], "ffv1", "gray12le", "gray12le")
    with pytest.raises(PictureLost, match=r"12-bit .*--range 0,1023"):
        frames_and_losses(path)


def write_rgba(folder, form, frames):
    codecs = {"a.mov": ("qtrle", "argb"), "a.mkv": ("ffv1", "bgra"), "a.webm": ("libvpx-vp9", "yuva420p")}
    if form in codecs:
        return encode(folder / form, frames, *codecs[form], "rgba")
    for number, rgba in enumerate(frames):
        if form == "deep.png":
            (folder / f"{number}.png").write_bytes(by_ffmpeg("png", rgba * np.uint16(257)))
        elif form == "deep.tif":
            tifffile.imwrite(folder / f"{number}.tif", rgba * np.uint16(257), extrasamples=["unassalpha"])
        else:
            image = Image.fromarray(rgba).convert("LA" if form == "grey.png" else "RGBA")
            image.save(folder / f"{number}.{form.partition('.')[2]}", lossless=True)
    return folder


def moving_square(colour, background):
    frames = np.full((3, 16, 16, 4), (*[background] * 3, 0), np.uint8)
    for number, frame in enumerate(frames):
        frame[4:8, 4 * number : 4 * number + 4] = (*[colour] * 3, 255)
    return frames


@pytest.mark.parametrize(
    "form", ["a.png", "grey.png", "deep.png", "a.tif", "deep.tif", "a.webp", "a.mov", "a.mkv", "a.webm"]
)
def test_a_picture_in_the_alpha_channel_is_refused(tmp_path, form):
    with pytest.raises(PictureLost, match="alpha"):
        frames_and_losses(write_rgba(tmp_path, form, moving_square(0, 0)))


@pytest.mark.parametrize("form", ["a.png", "deep.tif", "a.mov"])
def test_a_figure_that_its_colours_show_too_is_kept(tmp_path, form):
    frames, losses = frames_and_losses(write_rgba(tmp_path, form, rgba := moving_square(200, 0)))
    assert (frames == rgba[..., :3]).all() and pixels.ALPHA in losses


@pytest.mark.parametrize("form", FORMS[:5])
def test_deep_transparency_is_named_and_opacity_is_not(tmp_path, form):
    samples = np.random.default_rng(0).integers(2**10, 2**16, (16, 16, 4), np.uint16)
    assert frames_and_losses(write_deep(tmp_path, form, samples))[1] - {pixels.DEEP}
    samples[..., 3] = 2**16 - 1
    frames, losses = frames_and_losses(write_deep(tmp_path, form, samples))
    assert (frames[0] == samples[..., :3] >> 8).all() and losses == {pixels.DEEP}


@pytest.mark.parametrize("layout", ["gray10le", "gray12le", "gbrp12le"])
def test_a_range_counts_in_the_videos_own_values(tmp_path, layout):
    samples = np.full((16, 16, 3) if "gbr" in layout else (16, 16), 400, np.uint16)
    path = encode(tmp_path / "a.mkv", [samples], "ffv1", layout, layout)
    assert (centre(path, levels=(0, 1020))[0] == 100).all()


def test_light_rain_beside_a_storm_is_named_and_can_be_kept(tmp_path):
    rain = np.zeros((16, 16, 1), np.uint16)
    rain[8:], rain[0, 0] = 100, 60_000
    assert centre(write_deep(tmp_path, "png", rain), levels=(0, 60_000))[1] == {pixels.FAINT}
    found, losses = centre(tmp_path, levels=(0, 2550))
    assert (found == 10).all() and losses == {pixels.CLIPPED}


@pytest.mark.parametrize("kind", ["float16", "float32", "float64", "int16", "int32", "uint32"])
@pytest.mark.parametrize("shape", [(16, 16), (16, 16, 3)])
def test_floats_and_signed_numbers_need_a_range(tmp_path, kind, shape):
    samples = np.full(shape, 10, kind)
    samples[0, 0] = np.nan if "float" in kind else 10
    tifffile.imwrite(tmp_path / "1.tif", samples, photometric="rgb" if len(shape) == 3 else "minisblack")
    with pytest.raises(UnusableFile, match="--range"):
        centre(tmp_path)
    found, losses = centre(tmp_path, levels=(-10, 41))
    assert (found == 100).all() and (pixels.NOT_FINITE in losses) == ("float" in kind)


@pytest.mark.parametrize("form", ["1.png", "1.tif", "lzw.1.tif"])
def test_a_deep_image_is_turned_once(tmp_path, form):
    sideways, exif = np.zeros((16, 32), np.uint16), Image.Exif()
    sideways[:, :16], exif[274] = 200 << 8, 6
    Image.fromarray(sideways).save(
        tmp_path / form, exif=exif, compression="tiff_lzw" * ("lzw" in form) or None
    )
    assert frames_and_losses(tmp_path)[0][0, [0, -1], 8, 0].tolist() == [200, 0]


@pytest.mark.parametrize("form", FORMS[:4])
def test_a_cut_deep_image_is_damaged(tmp_path, form):
    write_deep(tmp_path, form, np.random.default_rng(0).integers(0, 2**16, (32, 32, 3), np.uint16))
    [path] = tmp_path.iterdir()
    whole = path.read_bytes()
    for length in (6, 20, 100, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(UnusableFile, match="damaged"):
            centre(tmp_path)


@pytest.mark.parametrize("name", ["1.png", "1.webp", "1.tif", "palette1.png", "a.gif", "a.mov", "a.webm"])
@pytest.mark.parametrize("alpha", [0, 255])
def test_transparency_is_named(tmp_path, name, alpha):
    rgba = np.full((16, 16, 4), (*RED, 255), np.uint8)
    rgba[:4, :, 3], path = alpha, tmp_path / name
    if name == "a.mov":
        encode(path, [rgba], "qtrle", "argb", "rgba")
    elif name == "a.webm":
        encode(path, [rgba], "libvpx-vp9", "yuv420p" if alpha else "yuva420p", "rgba")
    else:
        image = Image.fromarray(rgba)
        (image.quantize() if "palette" in name else image).save(path, lossless=True)
    found, losses = centre(path if name.startswith("a.") else tmp_path)
    assert abs(found - RED).max() <= 4 and losses == (set() if alpha else {pixels.ALPHA})


def profile(name="sRGB"):
    return ImageCms.ImageCmsProfile(ImageCms.createProfile(name)).tobytes()


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_an_ordinary_image_keeps_its_pixels_with_no_note(tmp_path, mode, suffix):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)).convert(mode)
    image.save(tmp_path / f"1{suffix}", icc_profile=profile())
    frames, losses = frames_and_losses(tmp_path)
    assert (frames[0] == np.asarray(image.convert("RGB"))).all() and not losses


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".webm", ".gif"])
def test_an_ordinary_video_has_no_note_and_takes_no_range(tmp_path, suffix):
    frames, losses = frames_and_losses(path := write_video(tmp_path / f"a{suffix}", counting()))
    ranged, ranged_losses = frames_and_losses(path, levels=(0, 4095))
    assert not losses and (ranged == frames).all() and ranged_losses == {pixels.SHALLOW}


def test_a_colour_profile_is_applied_and_cmyk_is_named(tmp_path):
    # sRGB with its red and blue exchanged.
    swapped = profile().replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    image = Image.new("RGB", (16, 16), tuple(RED))
    for stored, options, shown, loss in [
        (image, {"icc_profile": swapped}, RED[::-1], pixels.PROFILE),
        (image, {"icc_profile": struct.pack("200x")}, RED, pixels.BAD_PROFILE),
        (image.convert("CMYK"), {}, RED, pixels.CMYK),
    ]:
        stored.save(tmp_path / "1.jpg", quality=98, **options)
        found, losses = centre(tmp_path)
        assert abs(found - shown).max() <= 3 and losses == {loss}


@pytest.mark.parametrize("suffix", [".tif", ".png", ".webp"])
def test_further_pages_are_named(tmp_path, suffix):
    first, *others = map(Image.fromarray, counting(3))
    first.save(tmp_path / f"1{suffix}", save_all=True, append_images=others, lossless=True)
    assert centre(tmp_path)[1] == {images.PAGES}


def test_a_second_stream_and_interlacing_are_named(tmp_path):
    with av.open(str(path := tmp_path / "two.mkv"), "w") as container:
        streams = [container.add_stream("ffv1", 30, width=64, height=48) for _ in range(2)]
        for frame in counting(4):
            for stream, shown in zip(streams, (frame, 255 - frame), strict=True):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(shown)))
    frames, losses = frames_and_losses(path)
    assert numbers_of(frames) == [*range(4)] and losses == {video.STREAMS}
    fields = encode(tmp_path / "a.mp4", counting(), "h264", "yuv420p", options={"flags": "+ildct"})
    assert centre(fields)[1] == {pixels.INTERLACED}
