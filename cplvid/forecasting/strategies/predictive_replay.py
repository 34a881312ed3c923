"""Predictive experience replay (Zhang et al., section 3.3)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core import ranks
from cplvid.core.noise import Noise
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster, Progress
from cplvid.forecasting.strategies.base import Strategy, has_one_label
from cplvid.forecasting.strategies.kept_actions import KeptActions
from cplvid.nn.frozen import Frozen
from cplvid.nn.generator import FrameGenerator, spread_over
from cplvid.nn.task_table import grow_task_tables


@dataclass(frozen=True)
class GeneratedClips(Clips):
    """Clips whose first frame the generator drew, and whose other frames the world model rolled out."""


class PredictiveReplay(Strategy):
    pure = True
    search: ClassVar = {"replay.every": (1, 2, 3, 6, 12)}

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self.every = settings.replay.every
        self.generator = FrameGenerator(shape, settings.generator)
        self.frozen_model, self.frozen_generator = Frozen(model), Frozen(self.generator)
        self.kept_actions = KeptActions(shape, settings.replay.kept_actions)

    @property
    def earlier_tasks(self) -> int:
        return len(self.generator.task_priors) - 1

    def begin_task(self, task: TrainingTask) -> None:
        self.frozen_model, self.frozen_generator = Frozen(self.model), Frozen(self.generator)
        super().begin_task(task)
        grow_task_tables(self.generator, task.index + 1)

    def batches(self, real: Clips, step: int) -> Iterable[Clips]:
        if self.earlier_tasks and (step + 1) % self.every == 0:
            yield self.generate(int(torch.randint(self.earlier_tasks, ())), len(real))
        yield real

    def forward(self, clips: Clips, progress: Progress) -> dict[str, Tensor]:
        if isinstance(clips, GeneratedClips):
            terms = self.generator(clips.frames[:, :1], clips.task, clips.noise)
            terms.pop("backdrop", None)  # no other task disturbs it, so rehearsal could only make it drift
        else:
            # A real clip may start at any frame, so its later frames are examples of first frames too.
            spread = spread_over(clips.frames, self.generator.settings.frames_per_clip)
            terms = self.generator(spread, clips.task, clips.noise)
        return super().forward(clips, progress) | {name: term.mean() for name, term in terms.items()}

    def end_task(self, task: TrainingTask) -> None:
        if self.shape.action_size:
            self.kept_actions.keep(task)

    @torch.no_grad()
    def generate(self, task: int, clips: int) -> GeneratedClips:
        """Dream clips of an earlier task with the frozen generator and world model."""
        device = self.generator.task_priors.rows.device
        label, noise = torch.full((clips,), task, device=device), Noise.fresh(clips).to(device)
        actions = self.kept_actions.sample(task, clips) if self.shape.action_size else None
        size = self.shape.size
        frames = torch.zeros(clips, self.shape.length, self.shape.channels, size, size, device=device)
        if share := ranks.share(clips):
            mine = slice(share.start, share.stop)
            frames[mine] = self.dream(label[mine], None if actions is None else actions[mine], noise[mine])
        # The learner must not be handed the very z that made the clip.
        return GeneratedClips(ranks.summed(frames), actions, label, noise.fork("learner"))

    def dream(self, label: Tensor, actions: Tensor | None, noise: Noise) -> Tensor:
        first = self.frozen_generator.network.sample(label, noise)[:, None]
        label = torch.zeros_like(label) if has_one_label(self) else label
        rest = self.frozen_model.network(first, actions, label, self.shape.length - 1, noise).frames
        return torch.cat([first, rest.clamp(0, 1)], dim=1)

    def rehearsal_examples(self, clips_per_task: int) -> Tensor | None:
        examples = [self.generate(task, clips_per_task).frames for task in range(self.earlier_tasks)]
        return torch.stack(examples) if examples else None
