"""`dreamer-er`: experience replay of real episodes, as in Continual-Dreamer (Kessler et al., 2023)."""

import math
from collections.abc import Iterable

import torch

from cplvid.config.control import ControlSettings
from cplvid.control.buffer import EpisodeBuffer
from cplvid.control.dreamer.agent import Dreamer
from cplvid.control.episodes import Batch, Sequences
from cplvid.core.errors import UserError
from cplvid.core.tape import sent


class DreamerER(Dreamer):
    def __init__(self, action_size: int, settings: ControlSettings) -> None:
        super().__init__(action_size, settings)
        self.kept_episodes = EpisodeBuffer(settings.environment.agent_steps + 1, self.size, action_size)
        limit, played = settings.er.max_bytes, settings.experience.steps / settings.environment.agent_steps
        self.room = limit // self.kept_episodes.episode_bytes if limit else math.ceil(played / 5)
        self.replayed = max(1, round(settings.er.share * self.settings.batch_size))
        if not self.room:
            raise UserError(
                f"An episode takes {self.kept_episodes.episode_bytes} bytes, so raise er.max_bytes."
            )

    def batches(self, buffer: EpisodeBuffer, step: int) -> Iterable[Batch]:
        batch = self.sample(buffer, self.settings.batch_size)
        if len(self.kept_episodes.task):
            old = sent(lambda _: self.sample(self.kept_episodes, self.replayed).tensors(), step, self.device)
            batch = batch.joined([batch.to(self.device), Sequences(*old)])
        yield batch

    def end_task(self, task: int, buffer: EpisodeBuffer) -> None:
        """Each task gets an equal share of the room, and fills it with episodes chosen at random."""
        new = buffer.episodes(torch.randperm(len(buffer))[: self.room])
        every = Sequences.joined([self.kept_episodes.episodes(torch.arange(len(self.kept_episodes))), new])
        # The tasks take turns, so that one with few episodes leaves its room to the others.
        turn = torch.nn.functional.one_hot(every.task).cumsum(0).gather(1, every.task[:, None])[:, 0]
        chosen = turn.argsort(stable=True)[: self.room]
        self.kept_episodes.clear(len(chosen))
        self.kept_episodes.add(Sequences(*(part[chosen] for part in every.tensors())))
