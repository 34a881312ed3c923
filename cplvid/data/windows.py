"""From a window of a stored sequence to the tensors that a model takes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cplvid.core.noise import Noise
from cplvid.core.sizes import SIZE_STEP, Grid
from cplvid.data.clips import Clips, ClipShape, from_stored
from cplvid.data.resizing import resize
from cplvid.data.scales import padded
from cplvid.data.shards import StoredSequence

FROM_STREAM = "cplvid_scaled"  # an attribute of the tensors that a stream hands out


class Window(NamedTuple):
    sequence: StoredSequence
    start: int
    task: int

    @property
    def first_frame(self) -> int:
        """Where the clip starts in its source file, from 0."""
        return self.sequence.first_frame + self.start


def padded_shape(shape: ClipShape, grid: Grid | None = None) -> ClipShape:
    """Put a border around frames that models cannot take, up to the `grid` of a trained one."""
    own = shape.scored_grid
    height, width = grid or (-(-side // SIZE_STEP) * SIZE_STEP for side in own)
    if (height, width) == own:
        return shape
    other_width = None if width == height else width
    return replace(shape, size=height, other_width=other_width, own_grid=own, masked=bool(shape.value_range))


def stored_planes(frames: NDArray, shape: ClipShape) -> Tensor:
    """Take frames (T, H, W, C) as they are prepared. Video stays uint8. Shape (T, C, H, W)."""
    frames = shape.value_range.scaled(frames) if shape.value_range else frames
    if frames.shape[1:3] != shape.scored_grid:
        frames = resize(frames, antialias=True, size=shape.frame_size)
    if shape.own_grid:
        border = (0, 0), shape.border[2:], shape.border[:2], (0, 0)
        # Video is kept in 8 bits, which cannot mark a pixel as missing.
        if shape.value_range:
            frames = np.pad(frames, border, constant_values=math.nan)
        else:
            frames = np.pad(frames, border, "edge")
    dtype = np.float32 if shape.value_range else frames.dtype
    return torch.from_numpy(frames.transpose(0, 3, 1, 2).astype(dtype, order="C"))


def for_model(frames: NDArray, shape: ClipShape) -> Tensor:
    planes = stored_planes(frames, shape)
    return planes if shape.value_range else planes.float().div_(255)


def stored_views(cameras: Sequence[NDArray], number: int, shape: ClipShape) -> Tensor:
    """Take each camera's frames as prepared. Absent cameras and padding are 0. Shape (T, V, C, H, W)."""
    views = shape.stored(torch.empty(0)).new_zeros(number, *shape.sensors["views"])
    for place, frames in enumerate(cameras):
        views[:, place] = stored_planes(frames, shape).nan_to_num()
    return views


def stored_sensors(sequence: StoredSequence, start: int, number: int, shape: ClipShape) -> dict[str, Tensor]:
    """Return the rows that go with these frames, of each sensor that the shape has."""
    sensors = {}
    if shape.state_size:
        assert sequence.states is not None
        sensors["states"] = torch.from_numpy(padded(sequence.states.rows(start, number), shape.state_size))
    if shape.views:
        cameras = [] if sequence.views is None else [*sequence.views.rows(start, number).swapaxes(0, 1)]
        sensors["views"] = stored_views(cameras, number, shape)
    return sensors


def read_clips(windows: Sequence[Window], shape: ClipShape, noise: Noise) -> Clips:
    frames = np.concatenate([sequence.frames.rows(start, shape.length) for sequence, start, _ in windows])
    pixels = marked(for_model(frames, shape)).unflatten(0, (-1, shape.length))
    actions = None
    if shape.action_size:
        rows = [one.sequence.action_rows(one.start, shape.length - 1, shape.action_size) for one in windows]
        actions = marked(torch.from_numpy(np.stack(rows)))
    each = [stored_sensors(one.sequence, one.start, shape.length, shape) for one in windows]
    sensors = {name: from_stored(torch.stack([one[name] for one in each])) for name in shape.sensors}
    return Clips(pixels, actions, torch.tensor([window.task for window in windows]), noise, **sensors)


def marked(tensor: Tensor) -> Tensor:
    setattr(tensor, FROM_STREAM, True)
    return tensor


def is_from_stream(given: object) -> bool:
    """Recognise a clip's tensor, or a slice of it. A copy cannot be told from any other array."""
    return any(hasattr(one, FROM_STREAM) for one in (given, getattr(given, "_base", None)))


def read_item(window: Window, shape: ClipShape) -> dict[str, Tensor]:
    """Return one clip as torch's `DataLoader` can batch it: its frames, its task and what else it has."""
    clip = read_clips([window], shape, Noise(torch.zeros(1, dtype=torch.long)))
    return {name: tensor[0] for name, tensor in clip.named_tensors().items()}
