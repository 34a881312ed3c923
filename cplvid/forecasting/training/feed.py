"""Each step's real clips, which can be read while a GPU is still busy with the step before."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cplvid.core.noise import stable_seed
from cplvid.data.clips import Clips
from cplvid.data.streams import TrainingTask, sample_clips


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
        fetched = self.fetched if self.fetched and self.fetched.step == step else self.fetch(step)
        self.fetched = None
        torch.manual_seed(self.seed_of(step))
        torch.set_rng_state(fetched.generator_state)
        return fetched.clips

    def fetch(self, step: int) -> Fetched:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.seed_of(step))
            clips = sample_clips(self.tasks, self.clips).to(self.device)
            self.fetched = Fetched(step, clips, torch.get_rng_state())
        return self.fetched

    def seed_of(self, step: int) -> int:
        return stable_seed(self.seed, self.tasks[0].index, step)
