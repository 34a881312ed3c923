"""Predictive replay for a budget of few steps: clips that start in motion, in every batch."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core import ranks
from cplvid.core.noise import Noise
from cplvid.core.tape import decided, sent
from cplvid.data.augmentation import augmented
from cplvid.data.clips import Clips, ClipShape, joined
from cplvid.data.missing import filled, known_errors
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.models.losses import MSE_FLOOR, log_error
from cplvid.forecasting.strategies.base import own_forecast, replay_indices
from cplvid.forecasting.strategies.cpl.generative_replay import GenerativeReplay
from cplvid.forecasting.strategies.cpl.initial_frames import InitialFrameGenerator
from cplvid.forecasting.strategies.cpl.settings import InitialFrameSettings, ReplaySettings

ERROR_CLIPS = 32  # of a task, on which the model's error is measured


def sample_moving_frames(frames: Tensor, count: int) -> Tensor:
    """Draw `count` frames in a row from each clip (B, T, C, H, W), by how much changes between them.

    A real clip may begin on an empty scene, from which the model would generate an empty clip.
    """
    if count == 1:
        return frames[:, :1].clone()
    change = frames.diff(dim=1).square().mean((2, 3, 4)).unfold(1, count - 1, 1).mean(2)
    starts = torch.multinomial(change + torch.finfo(change.dtype).eps, 1)
    return frames[torch.arange(len(frames))[:, None], starts + torch.arange(count)]


class ClipReplay(GenerativeReplay):
    pure, sections = True, (ReplaySettings, InitialFrameSettings)
    recordable_hooks = True
    search: ClassVar = {"openings.noise": (0, 0.25, 0.5, 1, 2, 4)}
    errors: Tensor  # (tasks, horizon): the RMS error of each forecast frame, when the task ended
    replaying: Tensor  # the earlier tasks: a buffer, so that a resumed run knows of them

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self.clip_replay, self.augmentation = InitialFrameSettings.of(settings), settings.training
        self.generator = InitialFrameGenerator(shape, self.clip_replay)
        self.register_buffer("errors", torch.empty(0, shape.horizon))
        self.register_buffer("replaying", torch.empty(0, dtype=torch.long))

    @property
    def earlier_tasks(self) -> int:
        return len(self.replaying)

    def begin_task(self, task: TrainingTask) -> None:
        super().begin_task(task)
        self.replaying = torch.arange(len(self.generator), device=self.replaying.device)

    def sample_initial_frames(self, task: Tensor, noise: Noise) -> Tensor:
        first = Clips(self.generator.sample(task, noise), None, task.expand_as(noise.keys), noise)
        return augmented(first, self.augmentation).frames

    def batches(self, real: Clips, step: int) -> Iterable[Clips]:
        indices, earlier = partial(replay_indices, self.clip_replay.replayed, len(real)), self.earlier_tasks
        if earlier and (clips := decided(lambda at: len(indices(at)), step)):
            # The earlier tasks take turns.
            [tasks] = sent(lambda at: [torch.tensor(indices(at)[:earlier]) % earlier], step, real.task.device)
            generated = self.generate_mixed(tasks, [len(range(k, clips, earlier)) for k in range(len(tasks))])
            real = joined(real, self.with_error_noise(generated))
        yield real

    def with_error_noise(self, clips: Clips) -> Clips:
        """Add noise of the size of the model's real errors to the frames that it must forecast.

        It forecasts generated clips almost exactly, and a log loss weighs a clip by 1 / error. Without the
        noise, they would outweigh the real clips many times, and the new task would not be learned.
        """
        context, future = clips.split(self.shape.context)
        std = self.clip_replay.noise * self.errors[clips.task][..., None, None, None]
        noisy = future + std * torch.randn_like(future)
        return replace(clips, frames=torch.cat([context.frames, noisy], dim=1))

    def end_task(self, task: TrainingTask) -> None:
        super().end_task(task)
        clips = task.evenly(self.clip_replay.clips)
        first = [sample_moving_frames(filled(one.frames), self.generator.frames) for one in clips]
        self.generator.add_task(torch.cat(first).to(self.errors.device))
        self.errors = torch.cat([self.errors, self.typical_error(task)[None]])
        for buffer in (self.errors, *self.generator.buffers()):  # GPUs round differently from one another
            ranks.copy_from_leader(buffer)

    def end_task_flops(self) -> float:
        return self.generator.training_flops()

    @torch.no_grad()
    def typical_error(self, task: TrainingTask) -> Tensor:
        """Return the RMS error, as a geometric mean over clips like PSNR's. Shape (horizon,)."""
        logs = []
        for clips in (one.to(self.errors.device) for one in task.evenly(ERROR_CLIPS)):
            future = clips.frames[:, self.shape.context :]
            logs.append(log_error(known_errors(own_forecast(self, clips), future)))
        return (MSE_FLOOR * torch.cat(logs).mean(0).expm1()).sqrt()
