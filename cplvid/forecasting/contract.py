"""What every method must do for its scores to be trusted, checked on a few steps and clips."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import replace
from difflib import get_close_matches
from itertools import cycle, islice
from typing import Any, NoReturn

import torch
from pydantic import BaseModel
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.console import warn
from cplvid.core.device import full_precision
from cplvid.core.errors import UserError
from cplvid.core.plugins import explaining
from cplvid.data.clips import Clips
from cplvid.data.missing import filled
from cplvid.data.streams import Stream, TrainingTask, sample_clips, spread
from cplvid.data.visits import SeenClips, anonymous
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.models.base import Progress, Rollout
from cplvid.forecasting.models.image_axes import in_image_axes
from cplvid.forecasting.models.sensors import needed_by
from cplvid.forecasting.models.split import repeated
from cplvid.forecasting.prediction.imagination import split_of
from cplvid.forecasting.prediction.predictor import Predictor
from cplvid.forecasting.strategies.base import ADDED, Strategy, add_modules_for, model_label, overrides
from cplvid.forecasting.strategies.stack import EVENTS, Stack, stacked
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.runner.checkpoint import saved_and_read
from cplvid.runner.unsaved import Unsaved

CLIPS, STEPS = 2, 3
TOLERANCE = 1e-3  # a quarter of a grey level
FORECASTING = "while it forecasts outside training, in eval mode and with autograd off"
PROBING = "when the check calls the strategy's `forward` outside training, in eval mode and with autograd off"

LOST_STATE = (
    "Keep all state in parameters and buffers that __init__ registers, of which only a first axis may grow. "
    "Make a task's modules in `add_task_modules`."
)


class Marking(Strategy):
    def forward(self, clips: Clips, progress: Progress) -> dict[str, Tensor]:
        return super().forward(clips, progress) | {"mark": torch.zeros(())}


class Contract:
    def __init__(
        self,
        name: str,
        settings: ForecastingSettings,
        stream: Stream,
        device: torch.device,
        tasks: int = 2,
        steps: int = STEPS,
    ) -> None:
        self.name, self.settings, self.device = name, settings, device
        self.method = find_method(name, settings)
        stream = stream.carrying(needed_by(self.method.model, self.method.strategy))
        self.shape, self.steps = stream.shape, steps
        # A run that goes on from another has no clips of that one's tasks.
        with_clips = [task for task in stream.training if len(task)] or stream.training
        self.tasks = [*map(copy, islice(cycle(with_clips), min(tasks, len(stream.training))))]
        for task, place in zip(self.tasks, stream.training, strict=False):
            task.index, task.later_tasks = place.index, place.later_tasks
        if settings.schedule.hidden and not self.method.strategy.takes_all_tasks:
            self.tasks = [as_hidden(task, settings.training.batch_size) for task in self.tasks]
        self.asked: tuple[int, int] | None = None  # the context and horizon of the model's call in progress

    @full_precision()
    def check(self) -> set[str]:
        """Return the paths of the method's caches, or raise a `UserError` that names its first fault."""
        if issubclass(self.method.strategy, Stack):
            with self.stage("while its strategies are tried apart"):
                self.check_stack(self.method.strategy.parts)
        warn_of_misspelt_hooks(self.method.strategy)
        strategy = self.build(seed=0)
        with self.stage("while its state is read"):
            unsaved, clips = Unsaved(strategy, self.name), self.random_clips()
        for task in self.tasks:
            with self.stage(f"while it begins task {task.index + 1}"):
                self.begin(strategy, task)
            if task is self.tasks[0]:
                unsaved.find_shared_caches(lambda: self.check_shapes(strategy, self.random_clips()))
            with self.stage(f"while it trains on task {task.index + 1}"):
                self.train(strategy, task.index, self.steps)
            if task is not self.tasks[-1]:
                with self.stage(f"while it ends task {task.index + 1}"):
                    strategy.end_task(task)
        # Two tasks' clips differ enough to show one in the other's forecast.
        clips = replace(clips, frames=torch.cat([clips.frames[:1], 1 - clips.frames[1:]]))
        clips.task[1:] = self.tasks[-1].index
        with self.stage(FORECASTING):
            self.check_forecasts(strategy, clips)
        with self.stage("while its `encode`, `step` and `decode` run two candidates from one clip's state"):
            self.check_split(strategy, clips)
        with self.stage("after its checkpoint is loaded", lambda: unsaved.hint() + LOST_STATE):
            return self.check_round_trip(strategy, clips, unsaved)

    def random_clips(self) -> Clips:
        return sample_clips(self.tasks[:1], CLIPS).to(self.device)

    def stage(self, when: str, hint: Callable[[], str] | None = None) -> AbstractContextManager[None]:
        return explaining(f"{self.name} fails the contract check {when}", hint or self.window_hint)

    def window_hint(self) -> str:
        if self.asked in (None, (self.shape.context, self.shape.horizon)):
            return ""
        return (
            "Its model was asked to go from {} frames to {}, since replay and task inference use other "
            "lengths than the recipe's. If it needs a fixed number, subclass cplvid.api.FixedWindow."
        ).format(*self.asked or ())

    def build(self, seed: int, strategy: type[Strategy] | None = None) -> Strategy:
        torch.manual_seed(seed)
        with self.stage("while it is built"):
            method = replace(self.method, strategy=strategy or self.method.strategy)
            built = method.build(self.shape, self.settings).to(self.device)
        # Functions, unlike bound methods, are shared by the model's frozen copies.
        built.model.register_forward_pre_hook(lambda _, inputs: self.note_call(*inputs))
        built.model.register_forward_hook(lambda _, inputs, rollout: self.check_rollout(rollout, *inputs))
        return built

    def begin(self, strategy: Strategy, task: TrainingTask) -> None:
        add_modules_for(strategy, task.index + 1, self.device)
        strategy.begin_task(task)

    def note_call(self, *inputs: Any) -> None:
        if inputs and not inputs[0].is_floating_point():
            self.fail("its model was given frames of whole numbers. Divide stored uint8 frames by 255.")
        self.asked = (inputs[0].shape[1], inputs[3]) if len(inputs) > 3 else None

    def check_rollout(self, rollout: object, *inputs: Any) -> None:
        if not isinstance(rollout, Rollout):
            self.fail("its model must return a `Rollout`.")
        if self.asked:
            self.require_shape(rollout.frames, inputs[0], self.asked[1])
        self.asked = None

    def require_shape(self, forecast: Tensor, frames: Tensor, horizon: int) -> None:
        if (given := tuple(forecast.shape)) != (wanted := (len(frames), horizon, *frames.shape[2:])):
            fault = f"its forecast has shape {given}, and (B, horizon, C, H, W) is {wanted}."
            self.fail(f"{fault} {self.window_hint()}".strip())

    def train(self, strategy: Strategy, task: int, steps: int) -> list[float]:
        if not strategy.trainable():
            return []
        brief = self.settings.training.model_copy(update={"steps": steps, "batch_size": CLIPS})
        loop = TrainingLoop(strategy, [self.tasks[task]], brief, 0, self.device)
        return [loss for step in range(steps) for batch in loop.step(step) for loss in batch.values()]

    @torch.no_grad()
    def forecast(self, strategy: Strategy, clips: Clips) -> Tensor:
        context = clips.split(self.shape.context)[0]
        rollout = strategy.eval().predict(context, self.shape.horizon, clips.task, clips.noise)
        if not isinstance(rollout, Rollout):
            self.fail("`predict` must return a `Rollout`.")
        return rollout.frames

    def fail(self, fault: str) -> NoReturn:
        raise UserError(f"{self.name} fails the contract check: {fault}")

    def check_stack(self, parts: Sequence[type[Strategy]]) -> None:
        """The parts of a stack share one `self`, and each must let the next add its losses."""
        names: dict[str, tuple[type, object]] = {}
        plain = {*dir(self.build(0, Strategy)), *Strategy.__annotations__, ADDED}
        for part in parts:
            alone = self.build(0, part)
            self.begin(alone, self.tasks[0])
            for name in set(dir(alone)) - plain:
                owner, value = names.setdefault(name, (part, getattr(alone, name)))
                if not (owner is part or name.startswith("__") or same_setting(value, getattr(alone, name))):
                    both = f"{owner.__name__} and {part.__name__} both have `{name}`"
                    self.fail(f"{both}, and stacked strategies share one `self`. Rename yours.")
        for part in parts[:-1]:
            self.begin(probe := self.build(0, stacked([part, Marking])), self.tasks[0])
            if "mark" not in probe(self.random_clips(), 0.0):
                self.fail(
                    f"{part.__name__}.forward drops the losses of the strategies after it. "
                    "Add yours to `super().forward(clips, progress)`, or name it last."
                )

    def check_shapes(self, strategy: Strategy, clips: Clips) -> None:
        with self.stage(FORECASTING):
            self.require_shape(self.forecast(strategy, clips), clips.frames, self.shape.horizon)
        if not strategy.trainable():
            return
        with self.stage("while it computes its losses"):
            losses = strategy.train()(clips, 0.0)
        if not isinstance(losses, dict):
            self.fail("the strategy's `forward` must return a dict of losses.")
        if not losses:
            self.fail("given `targets`, it returns no losses to learn from.")
        for name, loss in losses.items():
            if not isinstance(loss, Tensor) or loss.ndim:
                self.fail(f"the strategy's loss '{name}' is not a tensor of one number.")

    def check_forecasts(self, strategy: Strategy, clips: Clips) -> None:
        torch.manual_seed(0)
        expected = self.forecast(strategy, clips)
        if not alike(self.forecast(strategy, clips), expected):
            self.fail("the same clips gave two forecasts. Use `noise`, and keep no state between calls.")
        alone = torch.cat([self.forecast(strategy, clips.part(range(k, k + 1))) for k in range(len(clips))])
        if not alike(alone, expected):
            self.fail("a clip's forecast depends on the others in its batch.")
        context, future = clips.split(self.shape.context)
        if strategy.trainable():
            other_future = replace(clips, frames=torch.cat([context.frames, torch.rand_like(future)], 1))
            for name, later in clips.sensors_during(slice(self.shape.context, None)).items():
                other: dict[str, Any] = {name: torch.cat([context.sensors[name], torch.rand_like(later)], 1)}
                other_future = replace(other_future, **other)
            with torch.no_grad(), self.stage(PROBING):
                strategy.eval()(other_future, 1.0)
            if not alike(self.forecast(strategy, clips), expected):
                self.fail("its forecast follows future frames that it was shown before, as `targets`.")
        unlabelled = replace(clips, task=torch.zeros_like(clips.task))
        if strategy.tells_tasks_apart:
            predictor = Predictor(strategy, len(self.tasks), self.method.at_test_time(self.settings))
            predictor(context, clips.noise)
        elif not alike(self.forecast(strategy, unlabelled), expected):
            self.fail("it reads `task`, so its model needs `uses_task = True`.")
        redrawn = replace(clips, noise=clips.noise.fork("other"))
        if not strategy.model.stochastic and not alike(self.forecast(strategy, redrawn), expected):
            self.fail("it draws noise, so its model needs `stochastic = True`.")

    @torch.no_grad()
    def check_split(self, strategy: Strategy, clips: Clips) -> None:
        if (model := split_of(strategy.eval().model)) is None or clips.actions is None:
            return
        first, now, steps = clips.part(range(1)), self.shape.context - 1, self.shape.horizon
        frames, past, candidates = (
            filled(first.frames[:, : now + 1]),
            clips.actions[:1, :now],
            clips.actions[:, now:],
        )
        task = model_label(strategy, first.task)
        copies = repeated(
            (frames, torch.cat([repeated(past, CLIPS), candidates], dim=1), task, first.noise), CLIPS
        )
        expected = model(*copies[:3], steps, copies[3]).frames
        past, candidates = in_image_axes(model, past), in_image_axes(model, candidates)
        state = model.encode(frames, past, task, first.noise)
        if not alike(model.unroll_candidates(state, candidates, steps), expected):
            self.fail("its `encode`, `step` and `decode` give another forecast than its `forward`.")
        if not alike(model.unroll_candidates(state, candidates, 1), expected[:, -1:]):
            self.fail("its `step` or `decode` changes the state that it is given. Return a new one.")

    def check_round_trip(self, strategy: Strategy, clips: Clips, unsaved: Unsaved) -> set[str]:
        rebuilt = Unsaved(restored := self.build(seed=1), self.name)
        add_modules_for(restored, len(self.tasks), self.device, seed=1)
        advice = unsaved.hint() + LOST_STATE
        checkpoint = saved_and_read(strategy)
        try:
            checkpoint.restore_strategy(restored)
        except RuntimeError as error:
            self.fail(f"its checkpoint does not load. {advice} {' '.join(str(error).split())[:300]}")
        self.check_forecasts(restored, clips)  # so that it fills the same caches
        if not alike(self.forecast(restored, clips), self.forecast(strategy, clips)):
            self.fail(f"it forecasts differently after loading its checkpoint. {advice}")
        last = len(self.tasks) - 1
        losses = {one: self.train(one, last, 1) for one in (restored, strategy)}
        unsaved.refuse_queues(rebuilt)
        again, before = (torch.tensor(losses[one] + self.train(one, last, self.steps)) for one in losses)
        caches = unsaved.caches_by(rebuilt, (len(self.tasks) + 1) * self.steps)
        # A GPU sums gradients in no fixed order, and Adam magnifies that.
        if again.shape != before.shape or not torch.allclose(again, before, rtol=0.02, atol=1e-6):
            self.fail(f"it learns differently after loading its checkpoint. {advice}")
        return caches


def as_hidden(task: TrainingTask, clips: int) -> TrainingTask:
    """Under hidden boundaries, a strategy is given one anonymous batch as its task."""
    windows = [anonymous(task.window(number), task.shape) for number in spread(range(len(task)), clips)]
    return SeenClips(f"task {task.index + 1}", task.index, windows, task)


def warn_of_misspelt_hooks(strategy: type[Strategy]) -> None:
    for part in strategy.parts if issubclass(strategy, Stack) else [strategy]:
        unused = [hook for hook in (*EVENTS, "batches") if not overrides(part, hook)]
        for name in sorted(set(dir(part)) - set(dir(Strategy))):
            for hook in get_close_matches(name, unused, n=1, cutoff=0.85):
                warn(f"cplvid never calls {part.__name__}.{name}. Did you mean the hook `{hook}`?")


def alike(a: Tensor, b: Tensor) -> bool:
    return torch.allclose(a, b, rtol=0, atol=TOLERANCE, equal_nan=True)


def same_setting(a: object, b: object) -> bool:
    return isinstance(a, int | float | str | BaseModel) and type(a) is type(b) and a == b
