"""The image Jacobian: how far the picture moves, across and down, for each number of an action."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from cplvid.data.clips import Clips

SIDE = 32  # larger frames are shrunk to this, since a gradient sees only a move of a pixel or two
UNIT = 0.055  # of the frame's longer side: the travel that counts as 1, about that of a full action
RIDGE = 1e-4  # so that a column which never varies, as padding does not, moves nothing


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


def image_jacobian(batches: Iterable[Clips]) -> tuple[Tensor, float]:
    """Fit flow = action @ J by least squares. Return J (A, 2), and the share of the flow that it explains."""
    parts = [
        (*flow_equations(one.frames), one.actions.flatten(0, 1)) for one in batches if one.actions is not None
    ]
    g, h, actions = (torch.cat(one).cpu().double() for one in zip(*parts, strict=True))
    normal = torch.einsum("ni,nj,nxy->ixjy", actions, actions, g).flatten(2).flatten(0, 1)
    moments = (actions.T @ h).flatten()
    jacobian = solved(normal, moments)
    # Each sum is by how much a flow lowers the squared error: this one, and one that is free in every frame.
    explained, most = float(jacobian @ moments), float((solved(g, h) * h).sum())
    return jacobian.view(-1, 2).float(), explained / most if most else 0.0


def solved(matrices: Tensor, values: Tensor) -> Tensor:
    ridge = RIDGE * matrices.diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None] + 1e-12
    return torch.linalg.solve(matrices + ridge * torch.eye(values.shape[-1]), values[..., None])[..., 0]
