"""Each step's real clips, which can be read while a GPU is still busy with the step before."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cplvid.core.noise import Noise, stable_seed
from cplvid.data.clips import Clips
from cplvid.data.streams import TrainingTask, Window, read_clips, sample_clips
from cplvid.data.visits import StreamDraws


class Fetched(NamedTuple):
    step: int
    clips: Clips
    generator_state: Tensor


class Feed:
    """Every process of a run gets the same clips."""

    def __init__(self, tasks: Sequence[TrainingTask], clips: int, seed: int, device: torch.device) -> None:
        self.tasks, self.clips, self.seed, self.device = tasks, clips, seed, device
        self.fetched: Fetched | None = None

    def take(self, step: int) -> Clips:
        """Return the step's clips, and leave torch's generators seeded for the rest of that step."""
        fetched, self.fetched = self.fetch(step), None
        torch.manual_seed(self.seed_of(step))
        torch.set_rng_state(fetched.generator_state)
        return fetched.clips

    def fetch(self, step: int) -> Fetched:
        """Read the step's clips, unless they are the ones that were read last."""
        if not self.fetched or self.fetched.step != step:
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(self.seed_of(step))
                self.fetched = Fetched(step, self.draw(step).to(self.device), torch.get_rng_state())
        return self.fetched

    def draw(self, step: int) -> Clips:
        return sample_clips(self.tasks, self.clips)

    def seed_of(self, step: int) -> int:
        return stable_seed(self.seed, self.tasks[0].index, step)


class StreamFeed(Feed):
    """A stream's clips from its `first` step on. They all carry `label`, whatever their true task."""

    def __init__(self, draws: StreamDraws, seed: int, device: torch.device, first: int, label: int) -> None:
        super().__init__(list(draws.tasks.values()), draws.clips, seed, device)
        self.draws, self.first, self.label = draws, first, label

    def draw(self, step: int) -> Clips:
        windows = [window._replace(task=self.label) for window in self.draws.windows(self.first + step)]
        return read_clips(windows, self.tasks[0].shape, Noise.fresh(self.clips))

    def windows_of(self, step: int) -> list[Window]:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.seed_of(step))
            return self.draws.windows(self.first + step)

    def seed_of(self, step: int) -> int:
        return self.draws.seed_of(self.seed, self.first + step)
