"""From HDR, wide primaries and colour profiles to the colours of an ordinary screen."""

import io
from functools import cache, lru_cache

import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc
from numpy.typing import NDArray
from PIL import Image, ImageCms

REFERENCE_WHITE = 203.0  # in nits, from ITU-R BT.2408
HLG_PEAK = 1000.0  # in nits, of BT.2100's reference display
GAMMA = 2.4  # of a screen, from BT.1886
HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
# The CIE x and y of red, green, blue and white.
BT709 = ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06), (0.3127, 0.329))
WIDE: dict[int, tuple[tuple[float, float], ...]] = {
    ColorPrimaries.BT2020: ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046), (0.3127, 0.329)),
    ColorPrimaries.SMPTE431: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06), (0.314, 0.351)),
    ColorPrimaries.SMPTE432: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06), (0.3127, 0.329)),
    ColorPrimaries.FILM: ((0.681, 0.319), (0.243, 0.692), (0.145, 0.049), (0.31, 0.316)),
}
LUMINANCE = np.array([0.2126, 0.7152, 0.0722], np.float32)  # of BT.709's primaries
BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
Floats = NDArray[np.float32]


@cache
def light_table(transfer: int, white: int) -> Floats:
    """Return the light of each 16-bit value: nits for HDR, and otherwise a share of the brightest."""
    signal = np.minimum(np.arange(2**16) / white, 1)
    if transfer == ColorTrc.SMPTE2084:
        root = signal ** (32 / 2523)
        light = 10_000 * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 299 / 16 * root)) ** (8192 / 1305)
    elif transfer == ColorTrc.ARIB_STD_B67:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        # The screen's gamma, on each channel as zimg applies it.
        light = HLG_PEAK * np.where(signal <= 0.5, signal**2 / 3, upper) ** 1.2
    elif transfer == ColorTrc.IEC61966_2_1:
        light = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    else:
        light = signal**GAMMA
    return light.astype(np.float32)


def cone_responses(corners: tuple[tuple[float, float], ...]) -> NDArray[np.float64]:
    """Return the matrix from linear RGB to the eye's responses, scaled so that white gives ones."""
    cones = BRADFORD @ np.array([[x, y, 1 - x - y] for x, y in corners]).T
    primaries = cones[:, :3] / cones[:, 3:]
    return primaries * np.linalg.solve(primaries, np.ones(3))


def linear_light(signal: NDArray[np.uint16], white: int, transfer: int, primaries: int) -> Floats:
    """Return (H, W, 3) in BT.709's primaries: nits for HDR, and otherwise a share of white."""
    light = light_table(transfer, white)[signal]
    if transfer in HDR and primaries == ColorPrimaries.UNSPECIFIED:
        primaries = ColorPrimaries.BT2020
    matrix = np.linalg.solve(cone_responses(BT709), cone_responses(WIDE.get(primaries, BT709)))
    return light @ matrix.T.astype(np.float32)


def screen_values(light: Floats, transfer: int) -> NDArray[np.uint8]:
    signal = (light := light.clip(0, 1)) ** (1 / GAMMA)
    if transfer == ColorTrc.IEC61966_2_1:
        signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * signal - 0.055)
    return (255 * signal).round().astype(np.uint8)


@lru_cache(8)
def to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None for sRGB itself, whose many copies differ by a level or so."""
    transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    grid = np.mgrid[0:256:15, 0:256:15, 0:256:15].reshape(3, 1, -1).transpose(1, 2, 0).astype(np.uint8)
    probe = Image.fromarray(grid).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if abs(change).mean() > 0.5 else None
