"""Forecasting as the runner sees it: one method, one stream, one seed."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from cplvid.config.settings import Settings
from cplvid.data.clips import Clips, to_uint8
from cplvid.data.streams import ScoredTask, Stream
from cplvid.forecasting.evaluator import Evaluator
from cplvid.forecasting.methods import Method
from cplvid.core.noise import stable_seed
from cplvid.records.examples import Examples
from cplvid.records.scores import Cell
from cplvid.core.device import speed_for
from cplvid.forecasting.training.loop import TrainingLoop

REPLAY_EXAMPLES = 4


class ForecastingLearner:
    def __init__(
        self,
        method: Method,
        stream: Stream,
        settings: Settings,
        seed: int,
        device: torch.device,
        inherited: int = 0,
    ) -> None:
        """The first `inherited` tasks were learned by an earlier run, and make one period here."""
        self.method = method
        self.stream = stream
        self.settings = settings
        self.seed = seed
        self.device = device
        self.seed_for("build")
        self.state = method.build(stream.shape, settings).to(device)
        self.tasks = stream.task_names
        everything = range(len(self.tasks))
        self.periods = [everything] if self.state.takes_all_tasks else [range(k, k + 1) for k in everything]
        if inherited:
            self.periods[:inherited] = [range(inherited)]
        self.rows = method.rows(len(self.tasks), inherited)
        self.total_steps = settings.training.steps * len(self.tasks) if self.state.trainable() else 0
        self.clips_per_row = stream.scored_clips

    def seed_for(self, *occasion: object) -> None:
        torch.manual_seed(stable_seed(self.seed, *occasion))

    def begin(self, period: range) -> None:
        for task in period:
            self.seed_for("begin", task)
            self.state.begin_task(self.stream.training[task])

    def loop(self, period: range) -> TrainingLoop | None:
        tasks = [self.stream.training[task] for task in period]
        if not self.total_steps:
            return None
        speed = speed_for(self.settings.speed, self.device, self.method.pure)
        return TrainingLoop(self.state, tasks, self.settings.training, self.seed, self.device, speed)

    def end(self, period: range) -> None:
        for task in period:
            self.seed_for("end", task)
            self.state.end_task(self.stream.training[task])

    def evaluator(self, seen: int) -> Evaluator:
        adapts, pure = self.method.adapts, self.method.pure
        settings = self.method.at_test_time(self.settings)
        return Evaluator(self.state, self.tasks[:seen], settings, self.seed, self.device, adapts, pure)

    def score(self, seen: int, advance: Callable[[int], None]) -> Mapping[str, Cell]:
        return self.evaluator(seen).score_row(self.stream.scored, advance)

    def examples(self) -> Examples:
        """Forecast each task's middle clip with the final model."""
        tasks = [task for task in self.stream.scored if task.windows]
        evaluator, truth, forecasts, spreads = self.evaluator(len(self.tasks)), [], [], []
        for task in tasks:
            clip = self.middle_clip(task)
            truth.append(to_uint8(clip.frames[0]))
            forecast, label = evaluator.forecast(clip, task.name)
            forecasts.append(forecast[0, 0])
            if self.state.samples_weights:
                spreads.append(evaluator.uncertainty(clip, label)[0])
        self.seed_for("examples")
        replay = self.state.rehearsal_examples(REPLAY_EXAMPLES)
        return Examples(
            [task.name for task in tasks],
            torch.stack(truth).movedim(-3, -1).numpy(),
            torch.stack(forecasts).movedim(-3, -1).numpy(),
            None if replay is None else to_uint8(replay).movedim(-3, -1).cpu().numpy(),
            self.under_wrong_label(tasks[0]),
            torch.stack(spreads).half().numpy() if spreads else None,
        )

    def under_wrong_label(self, task: ScoredTask) -> NDArray[np.uint8] | None:
        """Forecast the task's middle clip as if it were of the last task."""
        if not self.state.tells_tasks_apart or task.name == self.tasks[-1] or self.method.trains_as:
            return None
        told = replace(self.method, task_label="given").at_test_time(self.settings)
        evaluator = Evaluator(self.state, self.tasks, told, self.seed, self.device)
        return evaluator.forecast(self.middle_clip(task), self.tasks[-1])[0][0, 0].movedim(-3, -1).numpy()

    def middle_clip(self, task: ScoredTask) -> Clips:
        return task.read([task.windows[len(task.windows) // 2]], self.seed)
