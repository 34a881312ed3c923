"""The strategy that all others extend: plain fine-tuning."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.settings import Section, Space
from cplvid.config.streams import Signal
from cplvid.core.noise import Noise, stable_seed
from cplvid.core.tape import decided
from cplvid.data.clips import Clips, ClipShape, Context
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster, Progress, Rollout
from cplvid.forecasting.models.sensors import asked_by, check_supply, needed_by
from cplvid.nn.task_table import grow_task_tables

ADDED = "_tasks_with_modules"
BOUNDARY_HOOKS = ("add_task_modules", "begin_task", "end_task")
STEP_HOOKS = ("batches", "after_backward", "after_step")


class Strategy(nn.Module):
    """Owns the model. Whatever it keeps must be a parameter or a buffer, which checkpoints then hold.

    Random choices may use torch's global generator: it is seeded before every step and every hook.
    Under `torchrun`, `forward` gets a process's share of each batch, and the hooks run alike in all.
    After the last task, a step's hooks are called a few more times to count FLOPs.

    Clips and contexts carry the `states` and `views` that the model or `needs_sensors` asks for, and None for
    the rest. Pass them on in any `Clips` that you make, and call a model through `run_model`.

    A run with an `init` loads those weights after `__init__`, into the model and any copy of it that is a
    submodule. Derive anything else from them in `begin_task`, or in a method `after_init(afresh)`, which gets
    the names of the tensors that were not loaded.

    A strategy that overrides no hook for tasks and reads no label runs on any stream. Any other needs a
    detector under hidden boundaries, and can bring its own with `detects = "appearance"` or `"error"`.
    """

    takes_all_tasks = False
    weights_by_task = False  # whether `predict` reads the task label, even if the model does not
    # These have no default, which would hide a user's submodule of that name.
    one_label: ClassVar[bool]  # true if the model always gets the first label, as each task has its weights
    stacks: ClassVar[bool]  # false if it cannot train one model together with other strategies
    pure: ClassVar[bool]  # as for a `Forecaster`, of `forward` and `predict`
    traceable: ClassVar[bool]  # likewise, of `forward`
    recordable_hooks: ClassVar[bool]  # true if its `STEP_HOOKS` reach the host only through `core.tape`
    takes_returns: ClassVar[bool]  # true if `begin_task` can be handed a task that it has met before
    plans_ahead: ClassVar[bool]  # true if it must know how long a task lasts, or how many follow
    detects: ClassVar[Signal]  # the detector that it has under hidden boundaries, unless another is asked for
    needs_sensors: ClassVar[tuple[str, ...]]  # "states" or "views", if it reads them and its model may not
    sections: ClassVar[tuple[type[Section], ...]]  # of the settings that a built-in strategy reads
    search: ClassVar[Space]  # what `cplvid tune` may try

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__()
        check_supply(sensors := needed_by(type(model), type(self)), shape, settings)
        self.model, self.shape = model, shape.carrying(sensors)

    @property
    def tells_tasks_apart(self) -> bool:
        return self.weights_by_task or self.model.uses_task

    @property
    def samples_weights(self) -> bool:
        """Whether it has `predict_with_samples`."""
        return False

    def trainable(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def forecast_weights(self) -> int:
        """Count every weight that a forecast can use, those of all tasks included."""
        return sum(weight.numel() for weight in self.model.parameters())

    def add_task_modules(self, task: int) -> None:
        """Make the modules or parameters of a task, which counts from 0, before `begin_task`.

        It is called again before a checkpoint is loaded, so that the saved weights' modules exist.
        The new modules are then moved to the device, and trained.
        """

    def begin_task(self, task: TrainingTask) -> None:
        """Prepare for a task, whose clips `sample_clips` draws on the CPU. An override must call this."""
        if self.model.uses_task and not has_one_label(self):
            grow_task_tables(self.model, task.index + 1)

    def can_record_step(self, step: int) -> bool:
        """Whether `recordable_hooks` holds for this step, which must also replace none of its tensors."""
        return True

    def batches(self, real: Clips, step: int) -> Iterable[Clips]:
        """Yield the batches of this step, which counts from 0. Each gets an optimiser step.

        In a stack it runs to its end before any is taken, so use `after_step` for what must follow one.
        """
        yield real

    def forward(self, clips: Clips, progress: Progress) -> dict[str, Tensor]:
        """Return named losses, whose sum is minimised."""
        rollout = self.training_rollout(self.model, clips, progress)
        return {name: term.mean() for name, term in rollout.losses.items()}

    def training_rollout(self, model: Callable[..., Rollout], clips: Clips, progress: Progress) -> Rollout:
        """Run the model, or a copy, with targets. The frames are a forecast if it `forecasts_in_training`."""
        (context, future), label = clips.split(self.shape.context), model_label(self, clips.task)
        return self.run_model(model, context, label, future.shape[1], clips.noise, future, progress)

    def run_model(self, model: Callable[..., Rollout], context: Context, *inputs: Any) -> Rollout:
        """Call the model, or a copy, with all that it takes of a context. `inputs` start at `task`."""
        sensors = {
            name: getattr(context, name) for name in self.shape.sensors if name in asked_by(type(self.model))
        }
        return model(context.frames, context.actions, *inputs, **sensors)

    def after_backward(self, clips: Clips, progress: float) -> None:
        """Read or change `.grad`, which now holds the whole batch's gradient and is not yet clipped.

        An unused weight's is None.
        """

    def after_step(self, clips: Clips, progress: float) -> None:
        """Read or change the weights that the optimiser has just moved. Autograd is off."""

    def gradient_on(self, clips: Clips, progress: float) -> list[Tensor]:
        """Return the losses' gradient on other clips, for each of `trainable()`. It leaves `.grad` alone."""
        loss = torch.stack(list(self(clips, progress).values())).sum()
        return list(torch.autograd.grad(loss, self.trainable(), materialize_grads=True))

    def end_task(self, task: TrainingTask) -> None:
        """Store whatever is needed of the task, whose data is not seen again.

        Size here any table with a number for each weight, as a model that reads the label grows with tasks.
        """

    def end_task_flops(self) -> float:
        """Return the cost of any network that `end_task` trains, which no count of the steps would show."""
        return 0.0

    def predict(self, context: Context, horizon: int, task: Tensor, noise: Noise) -> Rollout:
        """Make every forecast at test time. Count any weights beside the model's in `forecast_weights`."""
        return self.run_model(self.model, context, task, horizon, noise)

    def replaced_weights(self, task: int) -> dict[str, Tensor]:
        """Return, by name, the tensors that `predict` puts in place of the model's own for this task.

        A rollout runs the model with them, unless a subclass overrides `predict` and not this.
        """
        return {}

    def predict_under_each_task(self, context: Context, horizon: int, seen: int, noise: Noise) -> Tensor:
        """Forecast all candidates in one batch, each with the same noise. (seen, B, horizon, C, H, W)."""
        device = context.frames.device
        clips = torch.arange(len(context), device=device).repeat(seen)
        tasks = torch.arange(seen, device=device).repeat_interleave(len(context))
        return self.predict(context[clips], horizon, tasks, noise[clips]).frames.unflatten(0, (seen, -1))

    def predict_under_choices(self, context: Context, horizon: int, choices: Tensor, noise: Noise) -> Tensor:
        """Forecast each clip under its own few tasks (choices, B). Shape (choices, B, horizon, C, H, W)."""
        return torch.stack([self.predict(context, horizon, tasks, noise).frames for tasks in choices])

    def predict_weighted(self, context: Context, horizon: int, weights: Tensor, noise: Noise) -> Tensor:
        """Average the tasks' forecasts by `weights` (seen, B). Shape (B, horizon, C, H, W)."""
        forecasts = self.predict_under_each_task(context, horizon, len(weights), noise)
        return (weights[..., None, None, None, None] * self.shape.bounded(forecasts)).sum(0)

    def task_evidence(self, context: Context, seen: int) -> Tensor:
        """Return log weights (seen, B), which weighted task inference adds to those from forecast error."""
        return context.frames.new_zeros(seen, len(context))

    def predict_with_samples(
        self, context: Context, horizon: int, task: Tensor, noise: Noise, samples: int
    ) -> Tensor:
        """Forecast under samples of the weights, with one `noise`. Shape (samples, B, horizon, C, H, W)."""
        raise NotImplementedError

    def rehearsal_examples(self, clips_per_task: int) -> Tensor | None:
        """Return examples of the clips that are replayed. Shape (tasks, clips, T, C, H, W)."""
        return None


def has_one_label(strategy: Strategy) -> bool:
    return getattr(type(strategy), "one_label", False) is True


def overrides(part: type[Strategy], *methods: str) -> bool:
    return any(getattr(part, name) is not getattr(Strategy, name) for name in methods)


def parts_with_hooks(strategy: Strategy, hooks: Iterable[str] = BOUNDARY_HOOKS) -> list[type[Strategy]]:
    """Return the strategy's class, or those of a stack, if they override any of the `hooks`."""
    parts = vars(type(strategy)).get("parts", [type(strategy)])
    return [part for part in parts if overrides(part, *hooks)]


def has_recordable_hooks(strategy: Strategy) -> bool:
    """`recordable_hooks` is not inherited, as a subclass's own hooks may do anything."""
    return all(vars(part).get("recordable_hooks") is True for part in parts_with_hooks(strategy, STEP_HOOKS))


def needs_boundaries(strategy: Strategy) -> bool:
    """Joint training has all tasks at once, so nothing can be hidden from it."""
    return not strategy.takes_all_tasks and bool(parts_with_hooks(strategy) or strategy.tells_tasks_apart)


def knows_returns(strategy: Strategy) -> bool:
    """`takes_returns` is not inherited, as a subclass's own hooks may assume that every task is new."""
    declared = (vars(part).get("takes_returns") is True for part in parts_with_hooks(strategy))
    return strategy.takes_all_tasks or all(declared)


def model_label(strategy: Strategy, task: Tensor) -> Tensor:
    """Return the labels that the strategy's model is given for clips of these tasks."""
    return torch.zeros_like(task) if has_one_label(strategy) else task


def own_forecast(strategy: Strategy, clips: Clips) -> Tensor:
    """Forecast as at test time: with no teacher forcing, dropout or batch statistics."""
    (context, future), task = clips.split(strategy.shape.context), model_label(strategy, clips.task)
    # cuDNN's LSTM has a gradient only in training, so its mode stays.
    training = [one for one in strategy.model.modules() if one.training and not isinstance(one, nn.RNNBase)]
    for module in training:
        module.training = False
    try:
        return strategy.run_model(strategy.model, context, task, future.shape[1], clips.noise).frames
    finally:
        for module in training:
            module.training = True


def predict_and_select(
    strategy: Strategy, context: Context, horizon: int, seen: int, task: Tensor, noise: Noise
) -> Rollout:
    """Forecast under every task, and select each clip's own.

    Sorting the clips by task would cost less, but would read the labels back, which `pure` forbids.
    """
    forecasts = strategy.predict_under_each_task(context, horizon, seen, noise)
    return Rollout(forecasts[task, torch.arange(len(task), device=task.device)])


def replay_indices(ratio: float, clips: int, step: int) -> range:
    """Number this step's replayed clips. A fraction carries over, so the ratio holds at any batch size."""
    rate = ratio * clips
    return range(int(step * rate), int((step + 1) * rate))


def is_due(every: int, step: int) -> bool:
    return decided(lambda at: (at + 1) % every == 0, step)


def add_modules_for(strategy: Strategy, tasks: int, device: torch.device, seed: int = 0) -> None:
    """Call `add_task_modules` for each of the first `tasks` that has not had it."""
    for task in range(getattr(strategy, ADDED, 0), tasks):
        torch.manual_seed(stable_seed(seed, "modules", task))
        strategy.add_task_modules(task)
        setattr(strategy.to(device), ADDED, task + 1)
