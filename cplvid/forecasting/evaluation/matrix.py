"""Scoring the cells of the matrix that are asked for, and no cell twice."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

from cplvid.data.schedule import Cells, scored_tasks
from cplvid.data.streams import ScoredTask
from cplvid.forecasting.evaluation.evaluator import Evaluator
from cplvid.forecasting.evaluation.planning import PlanningScorer
from cplvid.records.scores import Cell, Row


class MatrixScorer:
    def __init__(
        self,
        tasks: Sequence[ScoredTask],
        order: Sequence[str],
        cells: Cells,
        planning: PlanningScorer | None = None,
    ) -> None:
        self.tasks, self.order, self.cells = {task.name: task for task in tasks}, order, cells
        self.planning = planning
        self.cached: dict[str, Cell] = {}

    def tasks_after(self, visits: int) -> list[ScoredTask]:
        names = scored_tasks(list(self.tasks), self.order, visits, self.cells)
        return [self.tasks[name] for name in names]

    @cached_property
    def clips(self) -> list[int]:
        """The number of clips and goals that are scored after each number of visits, from 0."""
        return [sum(map(self.size_of, self.tasks_after(visits))) for visits in range(len(self.order) + 1)]

    def size_of(self, task: ScoredTask) -> int:
        return len(task) + (self.planning.settings.planning.goals if self.planning else 0)

    def row(self, evaluator: Evaluator, visits: int, advance: Callable[[int], None]) -> Row:
        strategy, tasks = evaluator.predictor.strategy, self.tasks_after(visits)
        evaluator = replace(evaluator, visited=self.order[:visits], last_row=visits == len(self.order))
        if (
            strategy.state_dict()
            or strategy.tells_tasks_apart
            or (evaluator.last_row and evaluator.deep_metrics and any(tasks))
        ):
            return {task.name: self.cell(evaluator, task, advance) for task in tasks}
        # With no state it has learned nothing, so each task scores as it did before.
        advance(sum(self.size_of(task) for task in tasks if task.name in self.cached))
        self.cached |= {t.name: self.cell(evaluator, t, advance) for t in tasks if t.name not in self.cached}
        return {task.name: self.cached[task.name] for task in tasks}

    def cell(self, evaluator: Evaluator, task: ScoredTask, advance: Callable[[int], None]) -> Cell:
        cell = evaluator.score(task, advance)
        return self.planning.added_to(cell, evaluator, task.name, advance) if self.planning else cell
