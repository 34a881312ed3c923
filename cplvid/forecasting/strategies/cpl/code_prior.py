"""A mixture of Gaussians for each task, fitted to its codes.

A video's codes lie along curves, and one Gaussian would sample between them, where frames decode badly.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.core.noise import Noise

ROUNDS = 10  # of k-means
MIN_VARIANCE = 1e-3  # in any direction, of codes whose variance is 1


class CodePriors(nn.Module):
    shares: Tensor  # (tasks, components)
    means: Tensor  # (tasks, components, D)
    factors: Tensor  # (tasks, components, D, D): Cholesky's, of the covariances

    def __init__(self, components: int, size: int) -> None:
        super().__init__()
        self.register_buffer("shares", torch.empty(0, components))
        self.register_buffer("means", torch.empty(0, components, size))
        self.register_buffer("factors", torch.empty(0, components, size, size))

    def add_task(self, codes: Tensor) -> None:
        """Each cluster of the `codes` (N, D) makes a component. One that is left empty is never drawn."""
        codes, components = codes.cpu().double(), self.shares.shape[1]
        means = codes[torch.arange(components) * len(codes) // components]
        for _ in range(ROUNDS):
            members = F.one_hot(torch.cdist(codes, means).argmin(1), components).T.to(codes)
            counts = members.sum(1, keepdim=True)
            means = torch.where(counts > 0, members @ codes / counts, means)
        offsets = members[..., None] * (codes - means[:, None])
        covariances = offsets.mT @ offsets / counts.clamp(min=1)[..., None]
        factors = torch.linalg.cholesky(covariances + MIN_VARIANCE * torch.eye(codes.shape[1]))
        for name, row in (("shares", counts[:, 0] / len(codes)), ("means", means), ("factors", factors)):
            table = self.get_buffer(name)
            setattr(self, name, torch.cat([table, row.float().to(table)[None]]))

    def sample(self, task: int, noise: Noise) -> Tensor:
        """Shape (B, D)."""
        bounds = self.shares[task].cumsum(0)
        drawn = (noise.uniform("component", 1) * bounds[-1] > bounds).sum(1)
        offsets = self.factors[task][drawn] @ noise.normal("code", self.means.shape[2], 1)
        return self.means[task][drawn] + offsets[..., 0]
