"""The base of both forms of generative replay: a frozen world model rolls out from generated frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core import ranks
from cplvid.core.errors import UserError
from cplvid.core.noise import Noise
from cplvid.core.tape import drawn
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.strategies.base import Strategy, model_label
from cplvid.forecasting.strategies.cpl.settings import ReplaySettings
from cplvid.nn.frozen import Frozen


@dataclass(frozen=True)
class GeneratedClips(Clips):
    """Clips whose first frames the generator drew, and whose other frames the world model rolled out."""


class KeptActions(nn.Module):
    """The real action sequences that drive the rollouts. No frame is kept."""

    actions: Tensor  # (rows, A): all kept sequences, end to end
    starts: Tensor  # (windows,) the rows at which a clip's actions can start
    tasks: Tensor  # (windows,) the task of each start

    def __init__(self, shape: ClipShape, share: float) -> None:
        super().__init__()
        self.steps, self.share = shape.length - 1, share
        self.register_buffer("actions", torch.empty(0, shape.action_size))
        self.register_buffer("starts", torch.empty(0, dtype=torch.long))
        self.register_buffer("tasks", torch.empty(0, dtype=torch.long))

    def keep(self, task: TrainingTask) -> None:
        available, device = len(task.sequences), self.actions.device
        for number in torch.randperm(available)[: max(1, round(self.share * available))].tolist():
            sequence = task.action_sequence(number).to(device)
            starts = len(self.actions) + torch.arange(len(sequence) - self.steps + 1, device=device)
            self.actions = torch.cat([self.actions, sequence])
            self.starts = torch.cat([self.starts, starts])
            self.tasks = torch.cat([self.tasks, torch.full_like(starts, task.index)])

    def sample(self, task: int | Tensor, clips: int) -> Tensor:
        """Draw windows of one task's actions. Shape (clips, steps, A)."""
        # A task's starts are contiguous. Counting them on the device avoids a synchronisation.
        of_task = (self.tasks == task).int()
        draws = drawn(lambda: torch.randint(2**31, (clips,)), self.starts.device)
        starts = self.starts[of_task.argmax() + draws % of_task.sum()]
        return self.actions[starts[:, None] + torch.arange(self.steps, device=starts.device)]


class GenerativeReplay(Strategy):
    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        if sensors := " and ".join(self.shape.sensors):
            raise UserError(
                f"This method asks for {sensors}, and generative replay makes only frames. "
                "Choose a strategy that keeps real clips, such as er, or experts."
            )
        self.frozen_model = Frozen(model)
        self.kept_actions = KeptActions(shape, ReplaySettings.of(settings).kept_actions)

    @property
    def earlier_tasks(self) -> int:
        raise NotImplementedError

    def sample_initial_frames(self, task: Tensor, noise: Noise) -> Tensor:
        """Sample the initial frames of the clips of an earlier `task` (1,). Shape (B, frames, C, H, W)."""
        raise NotImplementedError

    def begin_task(self, task: TrainingTask) -> None:
        self.frozen_model = Frozen(self.model)
        super().begin_task(task)

    def end_task(self, task: TrainingTask) -> None:
        if self.shape.action_size:
            self.kept_actions.keep(task)

    def generate(self, task: int, clips: int) -> GeneratedClips:
        return self.generate_mixed(self.kept_actions.tasks.new_tensor([task]), [clips])

    @torch.no_grad()
    def generate_mixed(self, tasks: Tensor, counts: Sequence[int]) -> GeneratedClips:
        """Generate so many clips of each of the earlier `tasks`, in one batch that the processes share."""
        device, shape, groups = tasks.device, self.shape, list(zip(tasks.split(1), counts, strict=True))
        label = torch.cat([task.expand(count) for task, count in groups])
        noise, actions = Noise.fresh_on(len(label), device), None
        if shape.action_size:
            actions = torch.cat([self.kept_actions.sample(task, count) for task, count in groups])
        keys = zip(tasks.split(1), noise.keys.split(list(counts)), strict=True)
        first = torch.cat([self.sample_initial_frames(task, Noise(own)) for task, own in keys])
        frames = torch.zeros(len(label), shape.length, *shape.frame, device=device)
        if share := ranks.share(len(label)):
            rows = slice(share.start, share.stop)
            start, moves = first[rows], None if actions is None else actions[rows]
            horizon = shape.length - first.shape[1]
            rest = self.frozen_model(start, moves, model_label(self, label[rows]), horizon, noise[rows])
            frames[rows] = torch.cat([start, shape.bounded(rest.frames)], dim=1)
        # The noise is forked, so that the model does not train with the z that generated the clip.
        return GeneratedClips(ranks.summed(frames), actions, label, noise.fork("learner"))

    def rehearsal_examples(self, clips_per_task: int) -> Tensor | None:
        examples = [self.generate(task, clips_per_task).frames for task in range(self.earlier_tasks)]
        return torch.stack(examples) if examples else None
