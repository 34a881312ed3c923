"""Experience replay: each real batch is joined by clips from a reservoir."""

from collections.abc import Iterable

import torch
from pydantic import PositiveFloat, PositiveInt

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.settings import Section
from cplvid.data.augmentation import before_jitter
from cplvid.data.clips import Clips, ClipShape, joined
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.strategies.base import replay_indices
from cplvid.forecasting.strategies.replay.kept_clips import KeptClips
from cplvid.forecasting.strategies.replay.reservoir import Reservoir, ReservoirBatch


class ERSettings(Section):
    key = "er"

    bytes: PositiveInt = 128_000_000  # for the kept clips of all tasks together
    replayed: PositiveFloat = 1.0  # clips for each real one


class ExperienceReplay(Reservoir):
    pure, sections = True, (ERSettings,)

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self.er, self.reservoir = ERSettings.of(settings), KeptClips(shape, settings, ERSettings.key)

    def batches(self, real: Clips, step: int) -> Iterable[Clips]:
        replayed = len(replay_indices(self.er.replayed, real, step)) if len(self.reservoir) else 0
        parts = [real, self.reservoir.sample(replayed)] if replayed else [real]
        batch, plain = joined(*parts), torch.cat([before_jitter(part) for part in parts])
        yield ReservoirBatch(batch.frames, batch.actions, batch.task, batch.noise, len(real), plain)
