"""Experience replay: each real batch is joined by clips from a reservoir."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.settings import Section
from cplvid.core.tape import decided, drawn, is_taped
from cplvid.data.augmentation import before_jitter
from cplvid.data.clips import Clips, ClipShape, joined
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.strategies.base import Strategy, replay_indices
from cplvid.forecasting.strategies.replay.kept_clips import NOWHERE, KeptClips


class ERSettings(Section):
    key = "er"

    bytes: PositiveInt = 128_000_000  # for the kept clips of all tasks together
    replayed: PositiveFloat = 1.0  # kept clips for each real one; a fraction carries over to the next step


@dataclass(frozen=True)
class ReservoirBatch(Clips):
    """A batch whose first clips are the step's real ones. Only these can enter the reservoir."""

    real: int
    plain: Tensor  # the frames before any jitter


class Reservoir(Strategy):
    """It keeps a uniform sample of all real clips so far. DER++ builds on it too."""

    reservoir: KeptClips
    offered: Tensor  # real clips over the whole stream

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self.register_buffer("offered", torch.zeros((), dtype=torch.long))
        self._offered = 0  # the host's copy, so that a step reads nothing back
        self.register_load_state_dict_post_hook(Reservoir.read_offered)

    def read_offered(self, _: object) -> None:
        self._offered = int(self.offered)

    def can_record_step(self, step: int) -> bool:
        """Its tables grow until it is full."""
        return len(self.reservoir) == self.reservoir.slots and super().can_record_step(step)

    def admit(self, clips: int, padded: bool) -> Tensor:
        """Return the slots that a batch fills, and its clip for each (2, N). Padded, N is always `clips`."""
        pairs = list(reservoir_slots(self._offered, clips, self.reservoir.slots).items())
        self._offered += clips
        pairs += (pairs[:1] or [(NOWHERE, 0)]) * (clips - len(pairs)) * padded
        return torch.tensor(pairs, dtype=torch.long).view(-1, 2).T

    def after_step(self, clips: Clips, progress: float) -> None:
        if not isinstance(clips, ReservoirBatch):
            return
        slots, chosen = drawn(partial(self.admit, clips.real, is_taped()), clips.frames.device)
        self.offered += clips.real
        self.reservoir.grow(min(self._offered, self.reservoir.slots))
        if len(slots):
            new = replace(clips, frames=clips.plain).changed(lambda tensor: tensor[chosen])
            # A clip's noise decides whether it is mirrored, so a second time undoes the first.
            self.store(slots, new.randomly_mirrored() if self.reservoir.augmentation.mirror else new)

    def store(self, slots: Tensor, clips: Clips) -> None:
        self.reservoir.put(slots, clips)


def reservoir_slots(offered: int, clips: int, slots: int) -> dict[int, int]:
    """Map each slot that a batch fills to the last of its clips to take it (Vitter's algorithm R)."""
    numbers = range(offered, offered + clips)
    places = [number if number < slots else int(torch.randint(number + 1, ())) for number in numbers]
    return {slot: clip for clip, slot in enumerate(places) if slot < slots}


class ExperienceReplay(Reservoir):
    pure, sections = True, (ERSettings,)
    recordable_hooks = True

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self.er, self.reservoir = ERSettings.of(settings), KeptClips(self.shape, settings, ERSettings.key)

    def batches(self, real: Clips, step: int) -> Iterable[Clips]:
        indices = partial(replay_indices, self.er.replayed, len(real))
        replayed = decided(lambda at: len(indices(at)), step) if len(self.reservoir) else 0
        parts = [real, self.reservoir.sample(replayed)] if replayed else [real]
        batch, plain = joined(*parts), torch.cat([before_jitter(part) for part in parts])
        fields = (batch.frames, batch.actions, batch.task, batch.noise, len(real), plain)
        yield ReservoirBatch(*fields, states=batch.states, views=batch.views)
