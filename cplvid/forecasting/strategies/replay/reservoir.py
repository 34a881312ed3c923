"""What experience replay and DER++ share: a uniform sample of all real clips so far."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.device import to_device
from cplvid.data.clips import Clips, ClipShape
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.strategies.base import Strategy
from cplvid.forecasting.strategies.replay.kept_clips import KeptClips


@dataclass(frozen=True)
class ReservoirBatch(Clips):
    """A batch whose first clips are the step's real ones. Only these can enter the reservoir."""

    real: int
    plain: Tensor  # the frames before any jitter


class Reservoir(Strategy):
    reservoir: KeptClips
    offered: Tensor  # real clips over the whole stream

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self.register_buffer("offered", torch.zeros((), dtype=torch.long))

    def after_step(self, clips: Clips, progress: float) -> None:
        if not isinstance(clips, ReservoirBatch):
            return
        entering = reservoir_slots(int(self.offered), clips.real, self.reservoir.slots)
        self.offered += clips.real
        if entering:
            chosen = to_device(torch.tensor(list(entering.values())), clips.frames.device)
            new = replace(clips, frames=clips.plain).changed(lambda tensor: tensor[chosen])
            # A clip's noise decides whether it is mirrored, so a second time undoes the first.
            self.store(list(entering), new.randomly_mirrored() if self.reservoir.augmentation.mirror else new)

    def store(self, slots: list[int], clips: Clips) -> None:
        self.reservoir.put(slots, clips)


def reservoir_slots(offered: int, clips: int, slots: int) -> dict[int, int]:
    """Map each slot that a batch fills to the last of its clips to take it (Vitter's algorithm R)."""
    numbers = range(offered, offered + clips)
    drawn = [number if number < slots else int(torch.randint(number + 1, ())) for number in numbers]
    return {slot: clip for clip, slot in enumerate(drawn) if slot < slots}
