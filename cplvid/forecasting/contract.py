"""What every method must do for its scores to be trusted, checked on a few steps and clips."""

from collections import deque
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from cplvid.config.settings import Settings
from cplvid.data.clips import Clips
from cplvid.data.streams import Stream, TrainingTask, sample_clips
from cplvid.core.errors import UserError
from cplvid.forecasting.prediction.inference import infer_task
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.models.base import Rollout
from cplvid.forecasting.strategies.base import Strategy
from cplvid.runner.checkpoint import Checkpoint, Position, save_checkpoint
from cplvid.forecasting.training.loop import TrainingLoop

CLIPS, STEPS = 2, 3
TOLERANCE = 1e-3  # a quarter of a grey level


class Contract:
    def __init__(self, name: str, settings: Settings, stream: Stream, device: torch.device) -> None:
        self.name, self.method, self.settings, self.device = name, find_method(name), settings, device
        self.shape, self.tasks = stream.shape, stream.training[:2]

    def check(self) -> None:
        """Raise a `UserError` that names the first thing that the method gets wrong."""
        strategy = self.build(seed=0)
        clips = sample_clips(self.tasks[:1], CLIPS).to(self.device)
        for task in self.tasks:
            strategy.begin_task(task)
            if task is self.tasks[0]:
                self.check_shapes(strategy, clips)
            self.train(strategy, task.index)
            if task is not self.tasks[-1]:
                strategy.end_task(task)
        # Two tasks' clips differ enough to show one in the other's forecast.
        clips = replace(clips, frames=torch.cat([clips.frames[:1], 1 - clips.frames[1:]]))
        clips.task[1:] = self.tasks[-1].index
        self.check_forecasts(strategy, clips)
        self.check_declarations(strategy, clips)
        self.check_round_trip(strategy, clips)

    def build(self, seed: int) -> Strategy:
        torch.manual_seed(seed)
        return self.method.build(self.shape, self.settings).to(self.device)

    def train(self, strategy: Strategy, task: int) -> list[float]:
        if not strategy.trainable():
            return []
        brief = self.settings.training.model_copy(update={"steps": STEPS, "batch_size": CLIPS})
        loop = TrainingLoop(strategy, [self.tasks[task]], brief, 0, self.device)
        return [loss for step in range(STEPS) for batch in loop.step(step) for loss in batch.values()]

    @torch.no_grad()
    def forecast(self, strategy: Strategy, clips: Clips) -> Tensor:
        context = clips.split(self.shape.context)[0]
        rollout = strategy.eval().predict(context, self.shape.horizon, clips.task, clips.noise)
        self.require(isinstance(rollout, Rollout), "its model must return a `Rollout`.")
        return rollout.frames

    def require(self, holds: bool, fault: str) -> None:
        if not holds:
            raise UserError(f"{self.name} fails the contract check: {fault}")

    def check_shapes(self, strategy: Strategy, clips: Clips) -> None:
        wanted, given = (
            tuple(clips.split(self.shape.context)[1].shape),
            tuple(self.forecast(strategy, clips).shape),
        )
        self.require(
            given == wanted, f"its forecast has shape {given}, and (B, horizon, C, H, W) is {wanted}."
        )
        if strategy.trainable():
            losses = strategy.train()(clips, 0.0)
            self.require(bool(losses), "given `targets`, it returns no losses to learn from.")
            for name, loss in losses.items():
                self.require(
                    isinstance(loss, Tensor) and loss.ndim == 0,
                    f"the strategy's loss '{name}' is not a tensor of one number.",
                )

    def check_forecasts(self, strategy: Strategy, clips: Clips) -> None:
        expected = self.forecast(strategy, clips)
        self.require(
            alike(self.forecast(strategy, clips), expected),
            "the same clips gave two forecasts. Draw from `noise`, and keep no state between calls.",
        )
        alone = torch.cat([self.forecast(strategy, clips.part(range(k, k + 1))) for k in range(len(clips))])
        self.require(alike(alone, expected), "a clip's forecast depends on the others in its batch.")
        if strategy.trainable():
            context, future = clips.split(self.shape.context)
            with torch.no_grad():
                strategy.eval()(
                    replace(clips, frames=torch.cat([context.frames, torch.rand_like(future)], 1)), 1.0
                )
            self.require(
                alike(self.forecast(strategy, clips), expected),
                "its forecast follows future frames that it was shown before, as `targets`.",
            )

    def check_declarations(self, strategy: Strategy, clips: Clips) -> None:
        model, expected = strategy.model, self.forecast(strategy, clips)
        if strategy.tells_tasks_apart:
            with torch.no_grad():
                infer_task(strategy, clips.split(self.shape.context)[0], len(self.tasks), clips.noise)
        else:
            unlabelled = self.forecast(strategy, replace(clips, task=torch.zeros_like(clips.task)))
            self.require(
                alike(unlabelled, expected), "it reads `task`, so its model needs `uses_task = True`."
            )
        if not model.stochastic:
            redrawn = self.forecast(strategy, replace(clips, noise=clips.noise.fork("other")))
            self.require(alike(redrawn, expected), "it draws noise, so its model needs `stochastic = True`.")
        saved = {id(tensor) for tensor in strategy.state_dict(keep_vars=True).values()}
        for name, value in vars(strategy).items():
            # Those with an underscore first are torch's own.
            self.require(
                name.startswith("_") or not holds_data(value, saved),
                f"the strategy's `{name}` holds data that is neither saved nor counted. Keep it in a buffer.",
            )

    def check_round_trip(self, strategy: Strategy, clips: Clips) -> None:
        restored, mend = (
            self.build(seed=1),
            "Keep all state in parameters and buffers that __init__ registers. Only a first axis may grow.",
        )
        with TemporaryDirectory() as folder:
            save_checkpoint(path := Path(folder, "checkpoint"), Position(), strategy)
            try:
                Checkpoint.read(path).restore_strategy(restored)
            except RuntimeError as error:
                self.require(False, f"its checkpoint does not load. {mend} {error}")
        same = alike(self.forecast(restored, clips), self.forecast(strategy, clips))
        self.require(same, f"it forecasts differently after loading its checkpoint. {mend}")
        again, before = [torch.tensor(self.train(one, len(self.tasks) - 1)) for one in (restored, strategy)]
        # A GPU sums gradients in no fixed order, and Adam magnifies that.
        same = again.shape == before.shape and torch.allclose(again, before, rtol=0.02, atol=1e-6)
        self.require(same, f"it learns differently after loading its checkpoint. {mend}")


def alike(a: Tensor, b: Tensor) -> bool:
    return torch.allclose(a, b, rtol=0, atol=TOLERANCE)


def holds_data(value: object, saved: set[int]) -> bool:
    if isinstance(value, dict | list | tuple | set | deque):
        return any(holds_data(one, saved) for one in (value.values() if isinstance(value, dict) else value))
    return isinstance(value, Tensor | np.ndarray | Clips | TrainingTask) and id(value) not in saved
