"""Missing pixels, which are NaN in frames (B, T, C, H, W)."""

import torch
from torch import Tensor


def filled(frames: Tensor) -> Tensor:
    """Give a missing pixel its last known value, or else its first, or else 0, so that it never flickers."""
    steps = frames.unbind(1)
    first = torch.zeros_like(steps[0])
    for frame in reversed(steps):
        first = torch.where(frame.isnan(), first, frame)
    return carried_on(first, frames)


def carried_on(before: Tensor, frames: Tensor) -> Tensor:
    """Fill each frame from the one before it. `before` (B, C, H, W) is whole."""
    whole = [before]
    for frame in frames.unbind(1):
        whole.append(torch.where(frame.isnan(), whole[-1], frame))
    return torch.stack(whole[1:], dim=1)


def frame_errors(forecast: Tensor, truth: Tensor, valid: Tensor | None = None) -> Tensor:
    """Return the MSE of each frame (..., C, H, W) over its `valid` pixels, or 0 if it has none."""
    if valid is None:
        return (forecast - truth).square().mean(dim=(-3, -2, -1))
    squares = torch.where(valid, forecast - truth, 0).square()
    return squares.sum(dim=(-3, -2, -1)) / valid.sum(dim=(-3, -2, -1)).clamp(min=1)


def known_errors(forecast: Tensor, truth: Tensor) -> Tensor:
    """Return `frame_errors` over the pixels that `truth` has."""
    return frame_errors(forecast, truth, ~truth.isnan())
