"""A supervised problem as the runner sees it: one method, one problem, one seed."""

import math
from collections.abc import Callable

import torch

from cplvid.config.supervised import SupervisedSettings
from cplvid.core.noise import stable_seed
from cplvid.data.schedule import Segment, in_turn
from cplvid.nn.trials import Trials
from cplvid.records.run import Costs, RunFolder
from cplvid.records.scores import Cell, Row
from cplvid.runner.benchmark import Learner, sizes
from cplvid.supervised.loop import TaskLoop
from cplvid.supervised.methods import SupervisedMethod
from cplvid.supervised.problems import TOYS, Points, Problem
from cplvid.supervised.scoring import maps, task_scores
from cplvid.supervised.solver import Solver

BLANK = {"examples": 0, **dict.fromkeys(("tinfer", "tgiven", "tgiven_during", "task_accuracy"), math.nan)}


class SupervisedLearner(Learner):
    state: Solver

    def __init__(
        self,
        method: SupervisedMethod,
        problem: Problem,
        settings: SupervisedSettings,
        seed: int,
        device: torch.device,
    ) -> None:
        self.problem, self.tasks, self.seed, self.device = problem, problem.tasks, seed, device
        self.trials = Trials()  # empty, as there is no shortcut under `speed`
        torch.manual_seed(stable_seed(seed, "build"))
        self.state = method.build(problem, settings).to(device)
        unsized = in_turn([0] * len(self.tasks))
        self.schedule = in_turn([self.loop(one).steps for one in unsized]) if self.state.options else unsized

    def points(self, segment: Segment) -> Points:
        return self.problem.training[segment.visits.start].to(self.device)

    def begin(self, segment: Segment) -> None:
        torch.manual_seed(stable_seed(self.seed, "begin", segment.visits.start))
        self.state.begin_task()

    def loop(self, segment: Segment) -> TaskLoop:
        points = self.points(segment)[self.state.held_out :]
        return TaskLoop(self.state, segment.visits.start, points, self.seed)

    def end(self, segment: Segment) -> None:
        self.state.end_task(segment.visits.start, self.points(segment))

    def final_solver(self) -> Solver:
        torch.manual_seed(stable_seed(self.seed, "after the last task"))
        return self.state.after_last_task()

    def scored_after(self, seen: int) -> int:
        return sum(map(len, self.problem.scored))

    def score(self, seen: int, advance: Callable[[int], None]) -> Row:
        """A task that is still to come has no classes or posterior yet, so its cell is blank."""
        solver, cells = self.final_solver() if seen == len(self.tasks) else self.state, {}
        for task, (name, points) in enumerate(zip(self.tasks, self.problem.scored, strict=True)):
            case = (points.to(self.device), task, seen, self.seed)
            scores = task_scores(solver, *case) if task < seen else {}
            if task == seen - 1:
                just_learned = scores if solver is self.state else task_scores(self.state, *case)
                scores["tgiven_during"] = just_learned["tgiven"]
            cells[name] = Cell(BLANK | scores)
            advance(len(points))
        return cells

    def finish(self, folder: RunFolder, costs: Costs) -> dict[str, float]:
        if self.problem.name in TOYS and self.state.options:
            maps(self.final_solver(), self.problem, self.seed, self.device).write(folder.maps)
        return sizes(self.state, self.state.trainable())
