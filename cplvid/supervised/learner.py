"""One of the poster's experiments as the runner sees it: one method, one problem, one seed."""

from collections.abc import Callable, Mapping

import torch

from cplvid.config.supervised import SupervisedSettings
from cplvid.core.noise import stable_seed
from cplvid.supervised.loop import TaskLoop
from cplvid.supervised.methods import find_method
from cplvid.supervised.problems import Points, Problem
from cplvid.supervised.scoring import task_scores
from cplvid.supervised.solver import Solver
from cplvid.records.scores import PointCell


class SupervisedLearner:
    def __init__(
        self, method: str, problem: Problem, settings: SupervisedSettings, seed: int, device: torch.device
    ) -> None:
        self.problem, self.tasks, self.seed, self.device = problem, problem.tasks, seed, device
        torch.manual_seed(stable_seed(seed, "build"))
        self.state = find_method(method, problem).solver(problem, settings).to(device)
        self.periods = [range(task, task + 1) for task in range(len(self.tasks))]
        self.rows = [period.stop for period in self.periods]
        self.total_steps = sum(loop.steps for loop in map(self.loop, self.periods) if loop)
        self.clips_per_row = sum(map(len, problem.scored))

    def points(self, period: range) -> Points:
        return self.problem.training[period.start].to(self.device)

    def begin(self, period: range) -> None:
        torch.manual_seed(stable_seed(self.seed, "begin", period.start))
        self.state.begin_task(period.start, self.points(period))

    def loop(self, period: range) -> TaskLoop | None:
        if not self.state.schedule:
            return None
        return TaskLoop(self.state, period.start, self.state.trained_on(self.points(period)), self.seed)

    def end(self, period: range) -> None:
        self.state.end_task(period.start, self.points(period))

    def final_solver(self) -> Solver:
        torch.manual_seed(stable_seed(self.seed, "after the last task"))
        return self.state.after_last_task()

    def score(self, seen: int, advance: Callable[[int], None]) -> Mapping[str, PointCell]:
        """A task that is still to come has no classes or posterior yet, so its cell is blank."""
        solver, cells = self.final_solver() if seen == len(self.tasks) else self.state, {}
        for task, (name, points) in enumerate(zip(self.tasks, self.problem.scored, strict=True)):
            case = (points.to(self.device), task, seen, self.seed)
            scores = task_scores(solver, *case) if task < seen else dict[str, float](examples=0)
            if task == seen - 1:
                just_learned = scores if solver is self.state else task_scores(self.state, *case)
                scores["tgiven_during"] = just_learned["tgiven"]
            cells[name] = PointCell(scores)
            advance(len(points))
        return cells
