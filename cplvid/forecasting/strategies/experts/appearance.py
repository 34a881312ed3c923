"""What each task's frames look like, or how they move, as a Gaussian over features. No frame is kept."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.data.clips import ClipShape

CELLS = 4  # a side of the grid over which features are averaged
# Added to every variance, so that a still scene is not ruled out by a slight change of light.
VARIANCE_FLOOR = 0.02**2
STILL = 1e-3  # the change below which a scene counts as still


class Appearance(nn.Module):
    floor = VARIANCE_FLOOR
    means: Tensor  # (tasks, features)
    whitening: Tensor  # (tasks, features, features): the inverse of each covariance's Cholesky factor
    counts: Tensor  # (tasks,) the clips that each has seen, if they are fitted a batch at a time

    def __init__(self, shape: ClipShape, running: bool = False) -> None:
        super().__init__()
        self.context = shape.context
        size = self.features(torch.zeros(1, shape.context, shape.channels, CELLS, CELLS)).shape[1]
        self.register_buffer("means", torch.empty(0, size))
        self.register_buffer("whitening", torch.empty(0, size, size))
        if running:
            self.register_buffer("counts", torch.empty(0, dtype=torch.long))

    def features(self, contexts: Tensor) -> Tensor:
        return self.samples(contexts[:, -1:])

    def samples(self, clips: Tensor) -> Tensor:
        """Return what a Gaussian is fitted to: for every frame, each cell's colour and edge strength."""
        frames = clips.flatten(0, 1).nan_to_num()
        grey = frames.mean(1, keepdim=True)
        edges = F.pad(grey.diff(dim=2).abs(), (0, 0, 0, 1)) + F.pad(grey.diff(dim=3).abs(), (0, 1))
        maps = torch.cat([frames, 2 * edges], dim=1)
        cell = maps.shape[-2] // CELLS, maps.shape[-1] // CELLS
        return F.avg_pool2d(maps, cell)[..., :CELLS, :CELLS].flatten(1)

    def moments(self, batches: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        features = torch.cat([self.samples(clips) for clips in batches]).cpu().double()
        return features.mean(0), features.T.cov(correction=0) + self.floor * torch.eye(features.shape[1])

    def add_task(self, batches: Iterable[Tensor]) -> None:
        """Fit the next task's Gaussian to batches of clips (B, T, C, H, W)."""
        mean, covariance = self.moments(batches)
        whitening = torch.linalg.cholesky(covariance).inverse()
        self.means = torch.cat([self.means, mean.to(self.means)[None]])
        self.whitening = torch.cat([self.whitening, whitening.to(self.whitening)[None]])

    def update(self, task: int, clips: Tensor) -> None:
        """Add a batch of clips to a task's Gaussian, or start the next task's with it."""
        if task == len(self.counts):
            self.add_task([clips])
            self.counts = torch.cat([self.counts, self.counts.new_tensor([len(clips)])])
            return
        mean, covariance = self.moments([clips])
        self.counts[task] += len(clips)
        share, shift = len(clips) / int(self.counts[task]), mean - self.means[task].cpu()
        factor = self.whitening[task].cpu().double().inverse()
        pooled = (factor @ factor.T).lerp(covariance, share) + share * (1 - share) * shift.outer(shift)
        self.means[task] += (share * shift).to(self.means)
        self.whitening[task] = torch.linalg.cholesky(pooled).inverse().to(self.whitening)

    def forward(self, contexts: Tensor) -> Tensor:
        """Return the log density of contexts (B, T, C, H, W) under each task, less a constant. (tasks, B)"""
        volumes = self.whitening.diagonal(dim1=1, dim2=2).log().sum(1, keepdim=True)
        return volumes - self.whitened(self.features(contexts)).square().sum(2) / 2

    def distances(self, contexts: Tensor) -> Tensor:
        """Return the squared Mahalanobis distance per feature, which averages under 1 on its own task."""
        return self.whitened(self.features(contexts)).square().mean(2)

    def shifts(self, contexts: Tensor) -> Tensor:
        """Return that distance of their mean, in units of its standard error. (tasks,)"""
        return len(contexts) * self.whitened(self.features(contexts)).mean(1).square().mean(1)

    def separations(self) -> Tensor:
        """Return that distance of each task's mean from each other task, summed both ways. (tasks, tasks)."""
        one_way = self.whitened(self.means).square().mean(2)
        return one_way + one_way.T

    def whitened(self, features: Tensor) -> Tensor:
        return (features - self.means[:, None]) @ self.whitening.mT


class Motion(Appearance):
    """For tasks that differ in motion and not in scene, where a new person's looks match no task."""

    floor = 0.05

    def features(self, contexts: Tensor) -> Tensor:
        """Return the logs of how much changes, overall and in each band of rows. Shape (B, 8)."""
        grey = contexts.mean(2)
        change, drift = grey.diff(dim=1).abs().nan_to_num(), (grey[:, -1] - grey[:, 0]).nan_to_num()
        by_row = change.square().mean((1, 3))
        bands = [band.mean(1).sqrt() for band in by_row.tensor_split(CELLS, dim=1)]
        overall = [change.mean((1, 2, 3)), by_row.mean(1).sqrt(), drift.square().mean((1, 2)).sqrt()]
        return (torch.stack([*overall, change.amax((2, 3)).mean(1), *bands], dim=1) + STILL).log()

    def samples(self, clips: Tensor) -> Tensor:
        return self.features(clips[:, : self.context])
