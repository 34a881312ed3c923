"""Diagonal Gaussians, as the latent variables use them."""

from typing import NamedTuple

import torch
from torch import Tensor


class Gaussian(NamedTuple):
    mean: Tensor
    log_variance: Tensor

    @classmethod
    def from_halves(cls, parameters: Tensor) -> "Gaussian":
        return cls(*parameters.chunk(2, dim=-1))

    @classmethod
    def stack(cls, steps: list["Gaussian"]) -> "Gaussian":
        """Join the steps' (B, D) distributions into one of (B, T, D)."""
        return cls(*(torch.stack(parts, dim=1) for parts in zip(*steps, strict=True)))

    def sample(self, standard_normal: Tensor) -> Tensor:
        return self.mean + (self.log_variance / 2).exp() * standard_normal


def kl_divergence(q: Gaussian, p: Gaussian) -> Tensor:
    """Return KL(q || p), summed over the last dimension."""
    log_ratio = q.log_variance - p.log_variance
    return (log_ratio.exp() + (q.mean - p.mean).square() / p.log_variance.exp() - log_ratio - 1).sum(-1) / 2
