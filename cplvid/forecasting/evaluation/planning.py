"""Scoring a forecaster by the goals that a planner reaches with it, in each task's simulator."""

from collections.abc import Callable
from itertools import islice

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core import ranks
from cplvid.core.errors import UserError
from cplvid.core.noise import Noise, stable_seed
from cplvid.data.clips import as_pictures
from cplvid.data.scales import padded
from cplvid.data.streams import Stream, spread
from cplvid.data.windows import for_model
from cplvid.envs.resettable.base import Simulator
from cplvid.envs.resettable.catalogue import choose_simulator, make_simulator, simulator_hash
from cplvid.envs.resettable.check import check_simulator
from cplvid.forecasting.evaluation.evaluator import Evaluator
from cplvid.forecasting.evaluation.examples import MOST_TASKS
from cplvid.forecasting.planning.attempts import Attempt, Foresight, Model, Outcome
from cplvid.forecasting.planning.goals import Goal, goals_in
from cplvid.records.examples import Plans
from cplvid.records.scores import GOAL_SCORES, Cell, MetricRecord


class PlanningScorer:
    def __init__(self, stream: Stream, settings: ForecastingSettings, reference: str = "") -> None:
        """A `reference` row acts in a way of its own, and has no use for a forecaster."""
        self.stream, self.settings, self.reference = stream, settings, reference
        manifest = stream.manifest
        self.name = choose_simulator(settings.planning.simulator, manifest.name, manifest.options)
        self.size = manifest.frame_shape[0]
        self.opened: dict[str, tuple[Simulator, list[Goal]]] = {}
        if not settings.actions or manifest.frame_shape[1:] != (self.size, 3) or manifest.value_range:
            raise UserError("Planning needs actions: true, and data of square frames in colour.")

    def check(self) -> None:
        """Name a fault of the simulator before any training."""
        for task in self.stream.task_names:
            scale = self.stream.action_scales.get(task)
            check_simulator(
                self.name, task, self.size, scale.numbers if scale else self.stream.manifest.action_size
            )
            simulator = make_simulator(self.name, task)
            next(goals_in(simulator, self.settings, self.size))
            simulator.close()

    def metrics(self) -> list[MetricRecord]:
        make_simulator(self.name, self.stream.task_names[0]).close()  # only loaded code can be hashed
        return [
            MetricRecord(
                name="plan_success", label="Goals reached", digits=2, source=simulator_hash(self.name) or ""
            ),
            MetricRecord(name="distance_closed", label="Distance closed", digits=2),
        ]

    def added_to(self, cell: Cell, evaluator: Evaluator, task: str, advance: Callable[[int], None]) -> Cell:
        goals = self.settings.planning.goals

        def score_goal(number: int) -> dict[str, float]:
            outcome = self.attempt(evaluator, task, number)
            advance(1)
            return {"goal": number, "plan_success": float(outcome.reached), "distance_closed": outcome.closed}

        shares = ranks.on_each(lambda: [score_goal(number) for number in ranks.share(goals)])
        advance(goals - len(ranks.share(goals)))
        table = pd.DataFrame([line for share in shares for line in share])
        means = {str(name): float(table[name].mean()) for name in table.columns[1:]}
        return Cell(cell.summary | {"goals": goals} | means, cell.details | {GOAL_SCORES: table})

    def plans(self, evaluator: Evaluator) -> Plans:
        tasks, shape = spread(self.stream.task_names, MOST_TASKS), self.stream.shape
        outcomes = [self.attempt(evaluator, task, 0, filmed=True) for task in tasks]

        def shown(frames: list[Tensor]) -> NDArray[np.uint8]:
            return as_pictures(shape.cropped(torch.stack(frames)))

        goals = [for_model(self.opened[task][1][0].picture[None], shape)[0] for task in tasks]
        imagined = [one.imagined for one in outcomes if one.imagined is not None]
        happened, reached = [one.happened for one in outcomes], np.array([one.reached for one in outcomes])
        return Plans(tasks, shown(goals), shown(happened), reached, shown(imagined) if imagined else None)

    def attempt(self, evaluator: Evaluator, task: str, number: int, filmed: bool = False) -> Outcome:
        """Its draws depend on the seed and the goal alone, so that all rows and methods are paired."""
        if task not in self.opened:
            simulator = make_simulator(self.name, task)
            goals = islice(goals_in(simulator, self.settings, self.size), self.settings.planning.goals)
            self.opened[task] = simulator, list(goals)
        simulator, goal = self.opened[task][0], self.opened[task][1][number]
        seed = stable_seed(evaluator.seed, "plan", goal.seed)
        attempt = Attempt(simulator, goal, self.stream.shape, self.settings.planning, seed)
        if not self.reference:
            return attempt.run(self.model_of(evaluator, task, seed), filmed=filmed)
        model = attempt.true_model if self.reference == "true-simulator" else None
        return attempt.run(model, self.reference == "random-actions", filmed)

    def model_of(self, evaluator: Evaluator, task: str, seed: int) -> Model:
        scale, device = self.stream.action_scales.get(task), evaluator.device

        def as_learned(actions: Tensor) -> Tensor:
            rows = actions.flatten(0, 1).numpy()
            rows = scale.standardised(np.tile(rows, 1 + scale.joined)) if scale else rows
            return torch.from_numpy(padded(rows, self.stream.shape.action_size)).unflatten(
                0, actions.shape[:2]
            )

        def model(frames: Tensor, actions: Tensor) -> Foresight:
            past, noise = as_learned(actions[None]).to(device), Noise(torch.tensor([seed])).to(device)
            imagine = evaluator.predictor.imagine(frames[None].to(device), past, noise, evaluator.told(task))
            return lambda candidates, last: imagine(as_learned(candidates), last)

        return model

    def close(self) -> None:
        for simulator, _ in self.opened.values():
            simulator.close()
