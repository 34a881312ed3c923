"""From one file's decoded pictures to 8-bit RGB, with a warning for whatever that changes."""

from typing import Self

import av
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc
from numpy.typing import NDArray
from PIL import Image, ImageCms

from cplvid.core.errors import UnusableFile
from cplvid.data.manifest import Levels
from cplvid.ingest.video import colour
from cplvid.ingest.video.lost_picture import Depth, PictureLost, Transparency

ALPHA = "transparency was dropped, so the colours under it show. Flatten the frames onto a background"
DEEP = (
    "values of more than 8 bits were reduced to 256 levels. --range LO,HI spends those on a narrower range, "
    "and `prepare arrays` keeps every bit of an image"
)
NARROW = (
    "the values fill less than a third of their range, so the frames have few levels and PSNR is too kind. "
    "State their range, as in --range 0,4095 for 12 bits"
)
FAINT = "small values above the lowest became 0. To keep them, lower HI in --range LO,HI"
CLIPPED = "values outside --range were clipped. Widen it to keep them"
NOT_FINITE = "values that are not numbers became 0"
SHALLOW = "--range was not applied, since the values have only 8 bits"
HDR = "HDR was converted to SDR in BT.709's colours"
HIGHLIGHTS = (
    "HDR highlights above white were clipped. To keep them, state the range in nits, as in --range 0,1000"
)
GAMUT = "wide colours were converted to BT.709's, and any beyond those were clipped"
CURVE = "linear, logarithmic or XYZ values were kept as stored. Convert them to BT.709 for a screen's colours"
INTERLACED = (
    "both fields of each interlaced frame were kept, which blends two moments. Deinterlace the video first"
)
PROFILE = (
    "colours were converted from their ICC profile to sRGB. Remove the profile to keep the stored values"
)
BAD_PROFILE = "an ICC profile that cannot be applied was ignored"
CMYK = "CMYK was converted to RGB without a colour profile, so the colours are approximate"
ODD_CURVES = (ColorTrc.LINEAR, ColorTrc.LOG, ColorTrc.LOG_SQRT, ColorTrc.SMPTE428)
RGB = NDArray[np.uint8]  # (H, W, 3)


class Conversion:
    """It serves one file. What can be said only of all its frames joins `losses` on leaving `with`.

    `levels` count in the file's own values, such as 0 to 1023 for 10-bit video, and in nits for HDR.
    """

    def __init__(self, levels: Levels | None = None, losses: set[str] | None = None) -> None:
        self.levels, self.losses = levels, set() if losses is None else losses
        self.darkest, self.brightest = 255, 0  # that deep values became
        self.lit = self.faint = 0  # deep values above the lowest level, and those of them that became 0
        self.depth, self.transparency = Depth(), Transparency()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error in (None, GeneratorExit):
            self.depth.check()
        if 0 <= self.brightest - self.darkest < 255 / 3:
            self.losses.add(NARROW)
        if self.faint > 0.01 * self.lit:
            self.losses.add(FAINT)

    def of_samples(self, samples: NDArray, bits: int | None = None) -> RGB:
        """Take (H, W, 1 or 3) of more than 8 bits. Only uint16 has a range of its own."""
        if self.levels:
            low, high = self.levels
            values = samples.astype(np.float64)
            if (missing := np.isnan(values)).any():
                self.losses.add(NOT_FINITE)
                values[missing] = low
            # Compared as stored, since the float32 nearest to 0.1 lies above it.
            if (samples < low).any() or (samples > high).any():
                self.losses.add(CLIPPED)
            shown = ((values.clip(low, high) - low) * (255 / (high - low))).round().astype(np.uint8)
        elif samples.dtype.kind == "u" and samples.itemsize == 2:
            low, shown = 0, (samples >> ((bits or 16) - 8)).astype(np.uint8)
            self.losses.add(DEEP)
            if bits is None or bits > 10:  # 10 bits are ordinary video, whose scene may be dark
                self.depth.add(samples, bits or 16)
        else:
            raise PictureLost(
                f"it has {8 * samples.itemsize}-bit pixels of unknown range. "
                "State the values for black and white in `prepare folder --range LO,HI`, "
                "or keep every bit with `prepare arrays`"
            )
        self.darkest = min(self.darkest, int(shown.min()))
        self.brightest = max(self.brightest, int(shown.max()))
        self.lit += int((lit := samples > low).sum())
        self.faint += int((lit & (shown == 0)).sum())
        return shown.repeat(3 // shown.shape[2], 2)

    def drop_alpha(self, colours: NDArray, alpha: NDArray, opaque: float = 255) -> None:
        self.transparency.add(colours, alpha, opaque)
        if (alpha != opaque).any():
            self.losses.add(ALPHA)

    def of_image(self, image: Image.Image) -> RGB:
        """Take an image of 8 bits a channel or fewer."""
        if self.levels:
            self.losses.add(SHALLOW)
        profile = image.info.get("icc_profile")
        mode = "L" if image.mode in ("1", "L", "LA") else "CMYK" if image.mode == "CMYK" else "RGB"
        if image.has_transparency_data:
            rgba = np.asarray(image := image.convert("RGBA"))
            self.drop_alpha(rgba[..., :3], rgba[..., 3])
        if mode == "CMYK" and not profile:
            self.losses.add(CMYK)
        return self.in_srgb(image.convert(mode), profile)

    def in_srgb(self, image: Image.Image, profile: bytes | None) -> RGB:
        if profile and image.mode != "CMYK" and profile[16:20] == b"RGB ":  # grey may carry one too
            image = image.convert("RGB")
        try:
            transform = colour.to_srgb(profile, image.mode) if profile else None
        except ImageCms.PyCMSError:
            self.losses.add(BAD_PROFILE)
            transform = None
        if transform:
            self.losses.add(PROFILE)
        return np.asarray(transform.apply(image) if transform else image.convert("RGB"))

    def of_frame(self, frame: av.VideoFrame) -> RGB:
        """FFmpeg applies the colour matrix and the range tag, but neither the curve nor the primaries.

        It reads a video with no tag as BT.601.
        """
        layout, bits = frame.format, bits_of(frame)
        measured = self.levels and bits > 8
        if frame.interlaced_frame:
            self.losses.add(INTERLACED)
        if layout.has_palette or any(part.is_alpha for part in layout.components):
            rgba = array_of(frame, "rgba")
            self.drop_alpha(rgba[..., :3], rgba[..., 3])
        if frame.color_trc in ODD_CURVES or frame.color_primaries == ColorPrimaries.SMPTE428:
            self.losses.add(CURVE)
        elif frame.color_trc in colour.HDR or (frame.color_primaries in colour.WIDE and not measured):
            return self.on_screen(frame)
        if bits > 16:
            return self.of_samples(array_of(frame, "gbrpf32le"))
        if bits > 8:
            return self.of_samples(array_of(frame, "rgb48le") >> (16 - bits), bits)
        if self.levels:
            self.losses.add(SHALLOW)
        return array_of(frame, "rgb24")

    def on_screen(self, frame: av.VideoFrame) -> RGB:
        white = 2**16 - 1 if frame.format.is_rgb else 255 << 8  # FFmpeg widens YUV by a shift
        signal = array_of(frame, "gbrp16le")
        light = colour.linear_light(signal, white, frame.color_trc, frame.color_primaries)
        if frame.color_trc in colour.HDR:
            low, high = self.levels or (0, colour.REFERENCE_WHITE)
            light = (light - low) / (high - low)
            # Compression alone leaves a few pixels a little over.
            if (light @ colour.LUMINANCE > 1.1).mean() > 0.001:
                self.losses.add(HIGHLIGHTS)
        self.losses.add(HDR if frame.color_trc in colour.HDR else GAMUT)
        return colour.screen_values(light, frame.color_trc)


def bits_of(frame: av.VideoFrame) -> int:
    return max(part.bits for part in frame.format.components)


def needs_colour_conversion(frame: av.VideoFrame) -> bool:
    return frame.color_trc in colour.HDR or frame.color_primaries in colour.WIDE


def array_of(frame: av.VideoFrame, layout: str) -> NDArray:
    try:
        return frame.to_ndarray(format=layout)
    except av.FFmpegError as error:
        raise UnusableFile(
            "FFmpeg cannot convert its colours, as with a YCgCo, ICtCp or constant-luminance matrix. "
            "Encode it again as BT.709"
        ) from error
