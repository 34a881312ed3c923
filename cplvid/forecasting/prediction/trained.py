"""The model that a finished run ended with."""

from dataclasses import replace
from pathlib import Path

import torch

from cplvid.config.recipes import change_settings
from cplvid.data import limits
from cplvid.data.clips import Clips
from cplvid.data.manifest import Framing
from cplvid.data.plan import FRAME_SIZE
from cplvid.data.video import resize
from cplvid.core.errors import UserError
from cplvid.forecasting.evaluator import Evaluator
from cplvid.forecasting.methods import find_method
from cplvid.core.noise import Noise, stable_seed
from cplvid.forecasting.prediction.context import Actions, read_context
from cplvid.forecasting.prediction.forecast import Forecast
from cplvid.records.run import RunFolder
from cplvid.runner.checkpoint import Checkpoint
from cplvid.core.device import set_up_device


class TrainedModel:
    """It needs only the run's folder, and no data."""

    def __init__(self, run: str | Path, device: str | None = None) -> None:
        folder = RunFolder(Path(run))
        self.record, self.settings, self.shape = folder.read_finished_forecaster()
        self.method, self.device = find_method(self.record.method), set_up_device(device)
        self.tasks = self.record.data.tasks
        self.strategy = self.method.build(self.shape, self.settings).to(self.device)
        Checkpoint.read(folder.checkpoint_after(len(self.tasks))).restore_strategy(self.strategy)
        # A run of format 3 or less does not say, but all data was then prepared in one way.
        framing = self.record.data.framing or Framing.of(self.record.data.name, FRAME_SIZE, {})
        self.framing = framing.model_copy(update={"grey": self.shape.channels == 1})

    def forecast(
        self,
        video: str | Path,
        horizon: int | None = None,
        actions: Actions = None,
        *,
        start: int | None = None,
        task: str | None = None,
    ) -> Forecast:
        """Forecast how a video, or a folder of numbered images, goes on. `actions` is a file or an array."""
        horizon = self.shape.horizon if horizon is None else horizon
        if not 1 <= horizon <= limits.HORIZON:
            raise UserError(f"The horizon is from 1 to {limits.HORIZON:,} frames, not {horizon}.")
        if task is not None and task not in self.tasks:
            raise UserError(f"The run has no task '{task}'. Choose from {', '.join(self.tasks)}.")
        context = read_context(
            Path(video), self.framing, replace(self.shape, horizon=horizon), actions, start
        )
        frames = context.frames
        if self.framing.size != self.shape.size:
            frames = resize(frames, antialias=True, size=self.shape.size)
        clip = Clips(
            torch.from_numpy(frames).movedim(-1, 1)[None].contiguous() / 255,
            None if context.actions is None else torch.from_numpy(context.actions)[None],
            torch.zeros(1, dtype=torch.long),
            Noise(torch.tensor([stable_seed(self.record.seed, "predict")])),
        )
        evaluator = self.evaluator(horizon, told=task is not None)
        forecast, label = evaluator.forecast(clip, task or str(video))
        return Forecast(
            forecast[0, 0].movedim(1, -1).contiguous().numpy(),
            frames,
            context.numbers,
            self.tasks[int(label)] if self.strategy.tells_tasks_apart else None,
            context.fps,
            evaluator.uncertainty(clip, label)[0].numpy() if self.strategy.samples_weights else None,
        )

    def evaluator(self, horizon: int, told: bool) -> Evaluator:
        options = {"samples": 1, "task_label": "given" if told else "inferred"}
        settings = change_settings(
            self.method.at_test_time(self.settings), {"horizon": horizon, "evaluation": options}
        )
        return Evaluator(
            self.strategy, self.tasks, settings, self.record.seed, self.device, self.method.adapts
        )
