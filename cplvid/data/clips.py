"""Batches of clips, and the part of them that a forecaster may see."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cplvid.core.device import to_device
from cplvid.core.errors import UserError
from cplvid.core.noise import Noise
from cplvid.core.sizes import FrameSize, Grid, size_of
from cplvid.data.value_range import ValueRange

SENSORS = ("states", "views")  # what may be recorded with each frame: the robot's state, and further cameras


@dataclass(frozen=True)
class ClipShape:
    """The `context`, `horizon`, `length`, `channels`, `height` and `width` of clips, with any padding."""

    context: int
    horizon: int
    channels: int
    size: int  # the height, and the width too unless there is another
    action_size: int  # 0 for action-free forecasting
    other_width: int | None = None
    value_range: ValueRange | None = None  # of arrays: `low` and `high`, and `unscaled(values)`
    own_grid: Grid | None = None  # the data's, where its frames are padded for the model
    masked: bool = False  # whether frames hold NaN, for missing pixels or as padding
    state_widths: tuple[int, ...] = ()  # that the robots' states have
    views: int = 0  # further cameras, of the robot that has the most

    @property
    def state_size(self) -> int:
        return max(self.state_widths, default=0)

    @property
    def sensors(self) -> dict[str, tuple[int, ...]]:
        """The shape for one frame of each of `SENSORS` that the clips carry."""
        shapes = {"states": (self.state_size,), "views": (self.views, *self.frame)}
        return {name: shape for name, shape in shapes.items() if shape[0]}

    def carrying(self, sensors: Collection[str]) -> "ClipShape":
        widths, views = self.state_widths if "states" in sensors else (), self.views * ("views" in sensors)
        return replace(self, state_widths=widths, views=views)

    @property
    def height(self) -> int:
        return self.size

    @property
    def width(self) -> int:
        return self.other_width or self.size

    @property
    def scored_grid(self) -> Grid:
        """The data's own height and width."""
        return self.own_grid or (self.height, self.width)

    @property
    def frame_size(self) -> FrameSize:
        return size_of(*self.scored_grid)

    @property
    def border(self) -> tuple[int, int, int, int]:
        """The padding on the left, right, top and bottom."""
        down, across = self.height - self.scored_grid[0], self.width - self.scored_grid[1]
        return across // 2, across - across // 2, down // 2, down - down // 2

    @property
    def frame(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    @property
    def length(self) -> int:
        return self.context + self.horizon

    def grid(self, shrinks_by: int, taker: str = "this model") -> Grid:
        if self.height % shrinks_by or self.width % shrinks_by:
            raise UserError(
                f"The frame size, {self.frame_size}, must be a multiple of {shrinks_by} for {taker}. "
                "Set another with --set frame_size, or for arrays with `prepare --frame-size`."
            )
        return self.height // shrinks_by, self.width // shrinks_by

    def cropped(self, frames: Tensor) -> Tensor:
        """Take the padding off frames (..., H, W)."""
        (left, _, top, _), (height, width) = self.border, self.scored_grid
        return frames[..., top : top + height, left : left + width]

    def shown(self, forecasts: Tensor, context: "Context") -> Tensor:
        """Crop stored forecasts, and blank the pixels that the context never had."""
        if self.value_range:
            forecasts = forecasts.masked_fill(context.frames.isnan().all(1, keepdim=True), torch.nan)
        return self.cropped(forecasts)

    def bounded(self, frames: Tensor) -> Tensor:
        """Video has no values beyond 0 and 1, but other data may."""
        return frames if self.value_range else frames.clamp(0, 1)

    def stored(self, frames: Tensor) -> Tensor:
        """Return frames as they are kept and scored: video as uint8, and other data as float32."""
        return frames.float() if self.value_range else to_uint8(frames)

    def stored_sensors(self, clips: "Sensed | None" = None) -> dict[str, Tensor]:
        """Return the clips' sensors as they are kept, or with no clips, empty tables for them."""
        empty = {name: torch.empty(0, self.length, *shape) for name, shape in self.sensors.items()}
        given = empty if clips is None else {name: clips.sensors[name] for name in empty}
        return {name: self.stored(one) if name == "views" else one for name, one in given.items()}


@dataclass(frozen=True, kw_only=True)
class Sensed:
    """Row t of each was recorded with frame t. What a robot lacks of the width or the cameras is zero."""

    states: Tensor | None = None  # (B, T, S) in the robot's own units
    views: Tensor | None = None  # (B, T, V, C, H, W), scaled as the frames are

    @property
    def sensors(self) -> dict[str, Tensor]:
        return {name: one for name in SENSORS if (one := getattr(self, name)) is not None}

    def sensors_during(self, frames: slice) -> dict[str, Tensor]:
        return {name: one[:, frames] for name, one in self.sensors.items()}


@dataclass(frozen=True)
class Context(Sensed):
    """What a forecast starts from. It holds no future frame, no future state and no task label."""

    frames: Tensor  # (B, context, C, H, W) in [0, 1]
    actions: Tensor | None  # (B, context + horizon - 1, A); action t leads from frame t to frame t + 1

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, clips: slice | Tensor) -> "Context":
        sensors = {name: one[clips] for name, one in self.sensors.items()}
        return Context(self.frames[clips], None if self.actions is None else self.actions[clips], **sensors)

    def cut(self, at: int) -> tuple["Context", Tensor]:
        """Return the first `at` frames as a context of their own, and the frames that follow them."""
        actions = None if self.actions is None else self.actions[:, : self.frames.shape[1] - 1]
        return Context(self.frames[:, :at], actions, **self.sensors_during(slice(at))), self.frames[:, at:]

    def last(self, count: int) -> "Context":
        """Return the last `count` frames, or all if there are fewer, with the actions from there on."""
        start = max(0, self.frames.shape[1] - count)
        actions = None if self.actions is None else self.actions[:, start:]
        return Context(self.frames[:, start:], actions, **self.sensors_during(slice(start, None)))

    def halves(self) -> tuple["Context", Tensor]:
        return self.cut(self.frames.shape[1] // 2)


@dataclass(frozen=True)
class Clips(Sensed):
    """A batch. It has `to(device)`, `part(range)` and `changed(function)`."""

    frames: Tensor  # (B, T, C, H, W) in [0, 1]
    actions: Tensor | None  # (B, T - 1, A)
    task: Tensor  # (B,) each clip's place in the training order
    noise: Noise

    def __len__(self) -> int:
        return len(self.frames)

    def to(self, device: torch.device) -> Self:
        return self.changed(lambda tensor: to_device(tensor, device))

    def part(self, clips: range) -> Self:
        return self.changed(lambda tensor: tensor[clips.start : clips.stop])

    def changed(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Change each tensor, and those that a subclass adds: their first axis too must be the clip."""
        changes: dict[str, Any] = {name: change(one) for name, one in self.named_tensors().items()}
        return replace(self, **changes, noise=Noise(change(self.noise.keys)))

    def tensors(self) -> list[Tensor]:
        return [*self.named_tensors().values(), self.noise.keys]

    def named_tensors(self) -> dict[str, Tensor]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def split(self, context: int) -> tuple[Context, Tensor]:
        """Return the context, and the frames to forecast."""
        sensors = self.sensors_during(slice(context))
        return Context(self.frames[:, :context], self.actions, **sensors), self.frames[:, context:]

    def randomly_mirrored(self) -> "Clips":
        mirror = self.noise.uniform("mirror", 1, 1, 1, 1) < 0.5
        frames = torch.where(mirror, self.frames.flip(-1), self.frames)
        return replace(self, frames=frames, states=None, views=None)  # which would no longer fit them


def joined(*batches: Clips) -> Clips:
    """Return one batch of plain `Clips`, without what a subclass adds or a sensor that some lack."""
    actions = [one.actions for one in batches if one.actions is not None]
    sensors = [name for name in SENSORS if all(name in one.sensors for one in batches)]
    return Clips(
        torch.cat([one.frames for one in batches]),
        torch.cat(actions) if actions else None,
        torch.cat([one.task for one in batches]),
        Noise(torch.cat([one.noise.keys for one in batches])),
        **{name: torch.cat([one.sensors[name] for one in batches]) for name in sensors},
    )


def to_uint8(frames: Tensor) -> Tensor:
    """Clip floats to [0, 1] and round them to 8 bits."""
    return frames.clamp(0, 1).mul_(255).round_().to(torch.uint8)


def from_stored(frames: Tensor) -> Tensor:
    """Undo `ClipShape.stored`, in a new tensor."""
    return frames / 255 if frames.dtype == torch.uint8 else frames.clone()


def as_pictures(frames: Tensor) -> NDArray[np.uint8]:
    """Return frames (..., C, H, W) as an array (..., H, W, 1 or 3). Of other channels, the first shows.

    Missing pixels are grey.
    """
    shown = frames if frames.shape[-3] == 3 else frames[..., :1, :, :]
    shown = to_uint8(shown.nan_to_num(0.5)) if shown.is_floating_point() else shown
    return shown.movedim(-3, -1).cpu().numpy()
