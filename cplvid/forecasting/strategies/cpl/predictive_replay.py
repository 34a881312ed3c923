"""Predictive experience replay (Zhang et al., section 3.3)."""

from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.noise import Noise
from cplvid.core.tape import drawn
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.missing import filled
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster, Progress
from cplvid.forecasting.strategies.base import is_due
from cplvid.forecasting.strategies.cpl.generative_replay import GeneratedClips, GenerativeReplay
from cplvid.forecasting.strategies.cpl.settings import FirstFrameSettings, ReplaySettings
from cplvid.nn.frozen import Frozen
from cplvid.nn.generator import FrameGenerator, evenly_spaced_frames
from cplvid.nn.task_table import grow_task_tables


class PredictiveReplay(GenerativeReplay):
    pure, sections = True, (ReplaySettings, FirstFrameSettings)
    recordable_hooks = True
    search: ClassVar = {"replay.every": (1, 2, 3, 6, 12)}

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self.every = ReplaySettings.of(settings).every
        self.generator = FrameGenerator(shape, FirstFrameSettings.of(settings))
        self.frozen_generator = Frozen(self.generator)

    @property
    def earlier_tasks(self) -> int:
        return len(self.generator.task_priors) - 1

    def begin_task(self, task: TrainingTask) -> None:
        self.frozen_generator = Frozen(self.generator)
        super().begin_task(task)
        grow_task_tables(self.generator, task.index + 1)

    def batches(self, real: Clips, step: int) -> Iterable[Clips]:
        if self.earlier_tasks and is_due(self.every, step):
            task = drawn(lambda: torch.randint(self.earlier_tasks, (1,)), real.task.device)
            yield self.generate_mixed(task, [len(real)])
        yield real

    def forward(self, clips: Clips, progress: Progress) -> dict[str, Tensor]:
        if isinstance(clips, GeneratedClips):
            terms = self.generator(clips.frames[:, :1], clips.task, clips.noise)
            terms.pop("backdrop", None)  # it belongs to one task, so replay could only make it drift
        else:
            # A real clip may start at any frame, so its later frames are examples of first frames too.
            frames = filled(clips.frames) if self.shape.masked else clips.frames  # as the model is given them
            frames = evenly_spaced_frames(frames, self.generator.settings.frames_per_clip)
            terms = self.generator(frames, clips.task, clips.noise)
        return super().forward(clips, progress) | {name: term.mean() for name, term in terms.items()}

    def sample_initial_frames(self, task: Tensor, noise: Noise) -> Tensor:
        return self.frozen_generator.network.sample(task.expand_as(noise.keys), noise)[:, None]
