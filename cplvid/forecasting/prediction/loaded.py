"""What forecasts and rollouts share: a trained model's state, its predictor, and its choice of task."""

from collections.abc import Callable, Mapping

import torch

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.validation import change_settings
from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.core.noise import Noise, stable_seed
from cplvid.data.clips import ClipShape
from cplvid.data.manifest import Framing
from cplvid.data.scales import ActionScale
from cplvid.forecasting.methods import Method
from cplvid.forecasting.prediction.inference import Belief
from cplvid.forecasting.prediction.predictor import Predictor, last_label
from cplvid.forecasting.strategies.base import Strategy


class LoadedModel:
    settings: ForecastingSettings
    method: Method
    strategy: Strategy
    shape: ClipShape
    framing: Framing
    action_scales: dict[str, ActionScale]
    tasks: list[str]
    labels: list[str]  # the task behind each of the method's
    seed: int
    device: torch.device

    def check_task(self, task: str | None) -> None:
        if task is not None and task not in self.tasks:
            raise UserError(f"The run has no task '{task}'. Choose from {', '.join(self.tasks)}.")
        if task is not None and task not in self.labels and self.strategy.tells_tasks_apart:
            warn(f"The run's detector never told {task} from the other tasks, so the task is inferred.")

    def predictor_for(self, horizon: int) -> Predictor:
        keys = {"horizon": horizon, "evaluation.samples": 1, "evaluation.task_label": "inferred"}
        settings = change_settings(self.method.at_test_time(self.settings), keys)
        return Predictor(self.strategy, len(self.labels), settings, self.method.adapts)

    def noise(self, seed: int | None = None) -> Noise:
        key = stable_seed(self.seed if seed is None else seed, "predict")
        return Noise(torch.tensor([key])).to(self.device)

    def infer_task(
        self,
        scales: Mapping[str, ActionScale],
        task: str | None,
        infer: Callable[[ActionScale | None, int | None], Belief],
    ) -> tuple[Belief, str | None, ActionScale | None]:
        """Return the belief, the task and its scale. `scales` are those that fit, the likeliest first."""
        name, scale = next(iter(scales.items()), (task, None))
        if not self.strategy.tells_tasks_apart:
            return infer(scale, None), name, scale
        # The actions' width rules tasks out. Among the rest, inference knows more than their ranges do.
        possible = [one for one in scales if one in self.labels]
        task = possible[0] if len(possible) == 1 else task
        belief = infer(scale, last_label(self.labels, task) if task and task in self.labels else None)
        if possible and self.labels[int(belief.label)] not in possible:
            belief = infer(scale, last_label(self.labels, possible[0]))
        name = self.labels[int(belief.label)]
        return belief, name, scales.get(name, scale)
