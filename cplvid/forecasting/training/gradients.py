"""The gradient of one batch's loss, however many passes and processes share the work."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import copy

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from cplvid.core import ranks
from cplvid.core.noise import stable_seed
from cplvid.data.clips import Clips
from cplvid.forecasting.models.base import Progress
from cplvid.forecasting.strategies.base import Strategy
from cplvid.forecasting.training.precision import in_bf16


class Gradients:
    """Build it anew when the strategy's parameters are replaced, as they are when a task begins."""

    def __init__(self, strategy: Strategy, clips_per_pass: int | None = None, bf16: bool = False) -> None:
        self.strategy, self.clips_per_pass, self.bf16 = strategy, clips_per_pass, bf16
        # A batch may leave parameters unused, as a replayed one does the backdrop.
        self.shared = (
            DistributedDataParallel(strategy, find_unused_parameters=True) if ranks.count > 1 else None
        )

    def in_fp32(self, batch_size: int) -> "Gradients":
        """Return an fp32 copy whose passes are half as large, so that it fits wherever bf16 does."""
        plain, whole = copy(self), -(-batch_size // ranks.count)
        plain.bf16 = False
        # Under BatchNorm, smaller passes would have another gradient.
        if not any(isinstance(one, torch.nn.BatchNorm2d) for one in self.strategy.modules()):
            plain.clips_per_pass = max(1, min(self.clips_per_pass or whole, whole) // 2)
        return plain

    def __call__(self, clips: Clips, progress: Progress) -> dict[str, Tensor]:
        """Set `.grad` for the whole batch. Return this process's part of each loss."""
        self.strategy.zero_grad()
        share, size = ranks.share(len(clips)), self.clips_per_pass or len(clips)
        totals: dict[str, Tensor] = {}
        passes = [share[start : start + size] for start in range(0, len(share), size)]
        # A process with no clip must still join DDP's reduction, so it runs a pass with a weight of 0.
        passes = passes or [range(min(2, len(clips)))]
        with rng_per_rank(clips.frames.device):
            for part in passes:
                weight = len(part) / len(clips) if share else 0.0
                with self.shared.no_sync() if self.shared and part is not passes[-1] else nullcontext():
                    losses = self.losses(clips if len(part) == len(clips) else clips.part(part), progress)
                    # DDP divides by the number of processes.
                    (weight * ranks.count * torch.stack(list(losses.values())).sum()).backward()
                totals = {name: totals.get(name, 0) + weight * loss.detach() for name, loss in losses.items()}
        return totals

    def losses(self, clips: Clips, progress: Progress) -> dict[str, Tensor]:
        with in_bf16(self.strategy.model, clips.frames.device) if self.bf16 else nullcontext():
            return (self.shared or self.strategy)(clips, progress)


def sync_buffers(strategy: Strategy) -> None:
    """Running statistics differ between processes, because each trains on its own share of the clips."""
    for buffer in strategy.buffers():
        ranks.copy_from_leader(buffer)


@contextmanager
def rng_per_rank(device: torch.device) -> Iterator[None]:
    """Let dropout differ between processes, and keep their generators in step afterwards."""
    with torch.random.fork_rng([device] if device.type == "cuda" else [], enabled=ranks.count > 1):
        if ranks.count > 1:
            torch.manual_seed(stable_seed(int(torch.randint(2**31, ())), ranks.rank))
        yield
