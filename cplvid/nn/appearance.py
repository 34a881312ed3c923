"""What each task's frames look like, as one Gaussian over coarse features. No frame is kept."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CELLS = 4  # a side of the grid over which features are averaged
# Added to every variance, so that a still scene is not ruled out by a slight change of light.
SLACK = 0.02**2


def features_of(frames: Tensor) -> Tensor:
    """Return each cell's colour and the strength of its edges. Shape (B, C, H, W) to (B, features)."""
    grey = frames.mean(1, keepdim=True)
    edges = F.pad(grey.diff(dim=2).abs(), (0, 0, 0, 1)) + F.pad(grey.diff(dim=3).abs(), (0, 1))
    maps = torch.cat([frames, 2 * edges], dim=1)
    return F.avg_pool2d(maps, maps.shape[-1] // CELLS)[..., :CELLS, :CELLS].flatten(1)


class Appearance(nn.Module):
    means: Tensor  # (tasks, features)
    whitening: Tensor  # (tasks, features, features): the inverse of each covariance's Cholesky factor

    def __init__(self, channels: int) -> None:
        super().__init__()
        size = (channels + 1) * CELLS**2
        self.register_buffer("means", torch.empty(0, size))
        self.register_buffer("whitening", torch.empty(0, size, size))

    def add_task(self, batches: Iterable[Tensor]) -> None:
        """Fit the next task's Gaussian to batches of frames (..., C, H, W)."""
        features = torch.cat([features_of(frames.flatten(0, -4)) for frames in batches]).cpu().double()
        covariance = features.T.cov(correction=0) + SLACK * torch.eye(features.shape[1])
        whitening = torch.linalg.cholesky(covariance).inverse()
        self.means = torch.cat([self.means, features.mean(0).to(self.means)[None]])
        self.whitening = torch.cat([self.whitening, whitening.to(self.whitening)[None]])

    def forward(self, frames: Tensor) -> Tensor:
        """Return the log density of `frames` (B, C, H, W) under each task, less a constant. (tasks, B)."""
        whitened = (features_of(frames) - self.means[:, None]) @ self.whitening.mT
        return (
            self.whitening.diagonal(dim1=1, dim2=2).log().sum(1, keepdim=True) - whitened.square().sum(2) / 2
        )
