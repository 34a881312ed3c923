"""Turning and mirroring a video's frames as their tag asks."""

import av
import numpy as np
from numpy.typing import NDArray

from cplvid.ingest.video.pixels import RGB, Conversion


def display_matrix(frame: av.VideoFrame) -> NDArray[np.float64]:
    """Return where a step along the stored x, and along y, leads on the screen. Shape (2, 2)."""
    if (tag := frame.side_data.get("DISPLAYMATRIX")) is None:
        return np.eye(2)
    return np.frombuffer(bytes(tag), np.int32).reshape(3, 3)[:2, :2].astype(float)


def is_turned(frame: av.VideoFrame) -> bool:
    (xx, xy), _ = display_matrix(frame)
    return bool(abs(xx) < abs(xy))


def is_mirrored(frame: av.VideoFrame) -> bool:
    return bool(np.linalg.det(display_matrix(frame)) < 0)


def upright(frame: av.VideoFrame, convert: Conversion | None = None) -> RGB:
    """Return RGB (H, W, 3), turned and mirrored as a phone's tag asks."""
    rgb = (convert or Conversion()).of_frame(frame)
    (xx, xy), (yx, yy) = display_matrix(frame)
    rgb, across, down = (rgb.swapaxes(0, 1), yx, xy) if is_turned(frame) else (rgb, xx, yy)
    return rgb[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
