"""Giving a model its actions as moves in the image, by the image Jacobian of each task."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.data.clips import Clips

SIDE = 32  # larger frames are shrunk to this, since a gradient sees only a move of a pixel or two
UNIT = 0.055  # of the frame's longer side: the travel that counts as 1, about that of a full action
RIDGE = 1e-4  # so that a column which never varies moves nothing
LEAST_EXPLAINED = 0.5  # of a task's flow, by its actions
WORST_CONDITION = 30  # beyond this, both actions move the picture along one line
AXES = "image_axes"  # the model's attribute


def flow_equations(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Return Lucas and Kanade's equations G v = h for the one flow v of all that changes between two frames.

    `frames` is (B, T, C, H, W). G is (B x (T - 1), 2, 2), and h is (B x (T - 1), 2).
    """
    small = F.avg_pool2d(frames.flatten(0, 1), max(1, min(frames.shape[-2:]) // SIDE))
    smooth = F.avg_pool2d(small, 3, 1, 1, count_include_pad=False).unflatten(0, frames.shape[:2])
    before, after = smooth[:, :-1].flatten(0, 1), smooth[:, 1:].flatten(0, 1)
    down, across = torch.gradient((before + after) / 2, dim=(2, 3))
    slopes = UNIT * max(small.shape[-2:]) * torch.stack([across, down], dim=1).flatten(2).nan_to_num()
    change = (after - before).flatten(1)[:, None].nan_to_num()
    weighted = slopes * change.abs()  # or the still scene would outvote what moves
    return weighted @ slopes.mT, -(weighted * change).sum(2)


def flow_sums(clips: Clips) -> Tensor:
    """Return the normal equations of flow = action @ J, and the most that any flow could explain. (21,)"""
    assert clips.actions is not None
    g, h, actions = (
        one.cpu().double() for one in (*flow_equations(clips.frames), clips.actions.flatten(0, 1))
    )
    normal = torch.einsum("ni,nj,nxy->ixjy", actions, actions, g)
    return torch.cat([normal.flatten(), (actions.T @ h).flatten(), (solved(g, h) * h).sum()[None]])


def image_jacobian(sums: Tensor) -> tuple[Tensor, float]:
    """Return J (2, 2) by least squares, and the share of the flow that it explains."""
    normal, moments, most = sums.split([16, 4, 1])
    jacobian = solved(normal.view(4, 4), moments)
    return jacobian.view(2, 2).float(), float(jacobian @ moments / most) if most else 0.0


def solved(matrices: Tensor, values: Tensor) -> Tensor:
    ridge = RIDGE * matrices.diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None] + 1e-12
    return torch.linalg.solve(matrices + ridge * torch.eye(values.shape[-1]), values[..., None])[..., 0]


class ImageAxes(nn.Module):
    """One task's map from an action to the move that it makes in the image. It starts as no map."""

    to_image: Tensor  # (2, 2)
    from_image: Tensor
    found: Tensor
    sums: Tensor  # of all clips that it was fitted to

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("to_image", torch.eye(2))
        self.register_buffer("from_image", torch.eye(2))
        self.register_buffer("found", torch.tensor(False))
        self.register_buffer("sums", torch.zeros(21))

    def fit(self, batches: Iterable[Clips], anew: bool = True) -> bool:
        sums = sum(map(flow_sums, batches), (not anew) * self.sums.cpu().double())
        jacobian, explained = image_jacobian(sums)
        found = explained >= LEAST_EXPLAINED and bool(torch.linalg.cond(jacobian) < WORST_CONDITION)
        jacobian = jacobian if found else torch.eye(2)
        self.to_image.copy_(jacobian)
        self.from_image.copy_(jacobian.inverse())
        self.found.fill_(found)
        self.sums.copy_(sums.float())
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


def add_axes(model: nn.Module) -> None:
    """They are buffers of the model, so each expert keeps its own, and an export has them."""
    model.add_module(AXES, ImageAxes())
    model.register_forward_pre_hook(with_image_axes, prepend=True)


def axes_of(model: nn.Module) -> ImageAxes | None:
    return axes if isinstance(axes := getattr(model, AXES, None), ImageAxes) else None


def in_image_axes(model: nn.Module, actions: Any) -> Any:
    """Return actions as the model's own methods take them. Calling the model does this by itself."""
    return actions @ axes.to_image if (axes := axes_of(model)) else actions


def with_image_axes(model: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
    frames, actions, *others = args
    return frames, in_image_axes(model, actions), *others
