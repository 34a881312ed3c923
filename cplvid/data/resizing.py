"""Bringing frames to the size in which they are stored, or in which a model takes them."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from cplvid.core.sizes import FrameSize, sides
from cplvid.data.manifest import FRAME_SIZE


def resize(frames: NDArray, *, antialias: bool, size: FrameSize = FRAME_SIZE) -> NDArray:
    """Resize (T, H, W, C) frames bilinearly, with no crop. Only uint8 frames are rounded.

    A new pixel is the mean of the known ones in it, and is missing if most of them are.
    """
    import torch  # here, so that `prepare` imports it only for its workers

    floats = frames.astype(np.result_type(frames, np.float32), order="C")
    pixels = torch.from_numpy(floats).permute(0, 3, 1, 2)
    scale = partial(torch.nn.functional.interpolate, size=sides(size), mode="bilinear", antialias=antialias)
    if frames.dtype.kind == "f" and (missing := pixels.isnan()).any():
        known = scale((~missing).to(pixels.dtype))
        resized = (scale(pixels.masked_fill(missing, 0)) / known).where(known >= 0.5, torch.nan)
    else:
        resized = scale(pixels)
    resized = resized.round().to(torch.uint8) if frames.dtype == np.uint8 else resized
    return resized.permute(0, 2, 3, 1).contiguous().numpy()
