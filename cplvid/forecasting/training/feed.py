"""Each step's real clips. The host draws their windows, and reads their frames unless those are resident."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cplvid.core.device import to_device
from cplvid.core.noise import Noise, seed_step, stable_seed
from cplvid.core.tape import sent
from cplvid.data.clips import Clips
from cplvid.data.resident import ResidentClips
from cplvid.data.streams import TrainingTask, Window, read_clips, sample_windows
from cplvid.data.visits import StreamDraws


class Fetched(NamedTuple):
    step: int
    tensors: list[Tensor]  # the labels and the noise's keys; then resident rows, or frames, actions, sensors
    generator_state: Tensor


class Feed:
    """Every process of a run gets the same clips."""

    def __init__(self, tasks: Sequence[TrainingTask], clips: int, seed: int, device: torch.device) -> None:
        self.tasks, self.clips, self.seed, self.device = tasks, clips, seed, device
        self.resident: ResidentClips | None = None
        self.fetched: Fetched | None = None

    def take(self, step: int) -> Clips:
        """Return the step's clips, and leave torch's generators seeded for the rest of that step."""
        return self.clips_of(sent(self.begin, step, self.device))

    def begin(self, step: int) -> list[Tensor]:
        fetched, self.fetched = self.fetch(step), None
        seed_step(self.seed_of(step), self.device)
        torch.set_rng_state(fetched.generator_state)
        return fetched.tensors

    def peek(self, step: int) -> Clips:
        return self.clips_of([to_device(one, self.device) for one in self.fetch(step).tensors])

    def read_ahead(self, step: int) -> None:
        """Files can be read while a GPU is still busy with the step before."""
        if not self.resident:
            self.fetch(step)

    def fetch(self, step: int) -> Fetched:
        """Draw the step's clips, unless they are the ones that were drawn last."""
        if not self.fetched or self.fetched.step != step:
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(self.seed_of(step))
                self.fetched = Fetched(step, self.draw(step), torch.get_rng_state())
        return self.fetched

    def draw(self, step: int) -> list[Tensor]:
        windows, noise = self.windows(step), Noise.fresh(self.clips)
        if self.resident:
            return [torch.tensor([one.task for one in windows]), noise.keys, self.resident.starts(windows)]
        clips = read_clips(windows, self.tasks[0].shape, noise).to(self.device)
        actions = [] if clips.actions is None else [clips.actions]
        return [clips.task, clips.noise.keys, clips.frames, *actions, *clips.sensors.values()]

    def clips_of(self, tensors: list[Tensor]) -> Clips:
        task, keys, frames, *more = tensors
        if self.resident:
            return self.resident.clips(frames, task, Noise(keys))
        shape = self.tasks[0].shape
        actions = more.pop(0) if shape.action_size else None
        return Clips(frames, actions, task, Noise(keys), **dict(zip(shape.sensors, more, strict=True)))

    def windows(self, step: int) -> list[Window]:
        return sample_windows(self.tasks, self.clips)

    def seed_of(self, step: int) -> int:
        return stable_seed(self.seed, self.tasks[0].index, step)


class StreamFeed(Feed):
    """A stream's clips from its `first` step on. They all carry `label`, whatever their true task."""

    def __init__(self, draws: StreamDraws, seed: int, device: torch.device, first: int, label: int) -> None:
        super().__init__(list(draws.tasks.values()), draws.clips, seed, device)
        self.draws, self.first, self.label = draws, first, label

    def windows(self, step: int) -> list[Window]:
        return [window._replace(task=self.label) for window in self.draws.windows(self.first + step)]

    def windows_of(self, step: int) -> list[Window]:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(self.seed_of(step))
            return self.draws.windows(self.first + step)

    def seed_of(self, step: int) -> int:
        return self.draws.seed_of(self.seed, self.first + step)
