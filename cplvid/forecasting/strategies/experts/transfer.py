"""`cpl-transfer`: experts that read every task's actions in the image's axes, so that dynamics carry over."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.console import note
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.strategies.experts.fresh import Fresh
from cplvid.forecasting.strategies.experts.image_jacobian import image_jacobian
from cplvid.forecasting.strategies.experts.strategy import Experts

FITTED_CLIPS = 256
LEAST_EXPLAINED = 0.5  # of a task's flow, by its actions
WORST_CONDITION = 30  # beyond this, both actions move the picture along one line


class ImageAxes(nn.Module):
    """One task's map from an action to the move that it makes in the image. It starts as no map."""

    to_image: Tensor  # (2, 2)
    from_image: Tensor
    found: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("to_image", torch.eye(2))
        self.register_buffer("from_image", torch.eye(2))
        self.register_buffer("found", torch.tensor(False))

    def fit(self, task: TrainingTask) -> bool:
        jacobian, explained = image_jacobian(task.evenly(FITTED_CLIPS))
        found = explained >= LEAST_EXPLAINED and bool(torch.linalg.cond(jacobian) < WORST_CONDITION)
        jacobian = jacobian if found else torch.eye(2)
        self.to_image.copy_(jacobian)
        self.from_image.copy_(jacobian.inverse())
        self.found.fill_(found)
        return found

    def turned(self, clips: Clips) -> Clips:
        """Show each clip under one of the frame's symmetries, with the actions that would move it so."""
        assert clips.actions is not None
        frames, moves = clips.frames, clips.actions @ self.to_image
        chosen = (clips.noise.uniform("symmetry", 3, 1, 1) < 0.5) & self.found
        mirrored, swapped = chosen[:, :2], chosen[:, 2]
        for axis, flips in zip((-1, -2), mirrored.unbind(1), strict=True):
            frames = torch.where(flips[..., None, None], frames.flip(axis), frames)
        moves = torch.where(mirrored.view(-1, 1, 2), -moves, moves)
        if frames.shape[-1] == frames.shape[-2]:
            frames = torch.where(swapped[..., None, None], frames.mT, frames)
            moves = torch.where(swapped, moves.flip(-1), moves)
        return replace(clips, frames=frames, actions=moves @ self.from_image)


def in_image_axes(model: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    frames, actions, *others = args
    return frames, actions @ model.image_axes.to_image, *others


class Transfer(Experts):
    """The axes are buffers of the model, so each expert keeps its own, and an export has them."""

    pure, takes_returns, stacks = True, True, False
    recordable_hooks = True

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        if shape.action_size == 2:
            model.image_axes = ImageAxes()
            model.register_forward_pre_hook(in_image_axes, prepend=True)
        super().__init__(model, shape, settings)

    @property
    def axes(self) -> ImageAxes | None:
        return getattr(self.model, "image_axes", None)

    def begin_task(self, task: TrainingTask) -> None:
        returns = self.is_returning(task)
        super().begin_task(task)
        if not returns and not (self.axes and self.axes.fit(task)):
            note(
                f"{task.name} has no two actions that move its picture, so it is learned with no image axes."
            )

    def batches(self, real: Clips, step: int) -> Iterable[Clips]:
        for clips in super().batches(real, step):
            # A robot's state and its other cameras would not fit a turned frame.
            yield self.axes.turned(clips) if self.axes and not clips.sensors else clips


class FreshTransfer(Transfer, Fresh):
    """It has the axes and the symmetries and carries nothing over, so it shows what those alone are worth."""

    pure, takes_returns, stacks = True, True, False
    recordable_hooks = True
