"""Decoding and resizing video."""

from pathlib import Path

import decord
import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional as F

from cplvid.data.plan import FRAME_SIZE
from cplvid.errors import UnusableFile

LUMA = (0.299, 0.587, 0.114)
FRAMES_AT_ONCE = 64


def read_video(path: Path, *, grey: bool, antialias: bool) -> NDArray[np.uint8]:
    """Return all of a file's frames, resized. Shape (T, FRAME_SIZE, FRAME_SIZE, C).

    This takes a path because the decoder crashes on a cut video that is read from memory.
    """
    try:
        reader = decord.VideoReader(str(path), num_threads=1)
        numbers = range(len(reader))
        chunks = (
            reader.get_batch(numbers[start : start + FRAMES_AT_ONCE]).asnumpy()
            for start in numbers[::FRAMES_AT_ONCE]
        )
        return np.concatenate([resize(to_grey(rgb) if grey else rgb, antialias=antialias) for rgb in chunks])
    except (decord.DECORDError, RuntimeError) as error:
        raise UnusableFile("its video cannot be decoded") from error


def to_grey(rgb: NDArray[np.uint8]) -> NDArray[np.uint8]:
    luma = LUMA[0] * rgb[..., 0:1] + LUMA[1] * rgb[..., 1:2] + LUMA[2] * rgb[..., 2:3]
    return luma.round().astype(np.uint8)


def resize(frames: NDArray[np.uint8], *, antialias: bool, size: int = FRAME_SIZE) -> NDArray[np.uint8]:
    """Resize (T, H, W, C) frames bilinearly, with no crop, and round."""
    pixels = torch.from_numpy(frames.astype(np.float32)).permute(0, 3, 1, 2)
    resized = F.interpolate(pixels, (size, size), mode="bilinear", antialias=antialias)
    return resized.round().to(torch.uint8).permute(0, 2, 3, 1).contiguous().numpy()
