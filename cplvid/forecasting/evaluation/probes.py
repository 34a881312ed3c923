"""Scores during training: a few fixed clips of each task begun, forecast with fixed noise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from cplvid.config.streams import ProbeSettings
from cplvid.core.device import full_precision
from cplvid.data.schedule import Segment, distinct
from cplvid.data.streams import ScoredTask, spread
from cplvid.data.visits import Visit
from cplvid.forecasting.evaluation.evaluator import Evaluator
from cplvid.forecasting.metrics.measuring import Scored, measure
from cplvid.forecasting.metrics.pixels import MSE, PSNR
from cplvid.records.scores import Lines


def probe_steps(steps: int, points: int) -> set[int]:
    """Add the powers of 2, as the stability gap opens in a task's first few steps and may soon close."""
    early = (2**power for power in range(steps.bit_length()))
    points = min(points, steps)
    return {0, *early, *(steps * point // points for point in range(1, points + 1))}


@dataclass(frozen=True)
class Probes:
    visits: Sequence[Visit]
    tasks: Sequence[ScoredTask]
    settings: ProbeSettings
    evaluator: Callable[[], Evaluator]  # of the method as it is now

    def are_due(self, segment: Segment, step: int) -> bool:
        now = self.visits[segment.visits.start].start + step
        visits = (self.visits[number] for number in segment.visits)
        return any(now - visit.start in probe_steps(visit.steps, self.settings.points) for visit in visits)

    def __call__(self, segment: Segment, step: int) -> Lines:
        """Score what is due after `step` of the segment's steps. Where it has none, all is due at once."""
        now = self.visits[segment.visits.start].start + step
        lines: Lines = []
        scores: dict[str, dict[str, float]] = {}
        for number in segment.visits:
            visit = self.visits[number]
            steps = sorted(visit.start + one for one in probe_steps(visit.steps, self.settings.points))
            for due in (one for one in steps if one == now or not segment.steps):
                begun = distinct([one.task for one in self.visits[: number + 1]])
                for task in (task for task in self.tasks if task.name in begun and task.windows):
                    scores[task.name] = scores.get(task.name) or self.score(task)
                    lines.append({"visit": number + 1, "step": due, "task": task.name, **scores[task.name]})
        return lines

    @full_precision()
    def score(self, task: ScoredTask) -> dict[str, float]:
        evaluator, few = self.evaluator(), replace(task, windows=spread(task.windows, self.settings.clips))
        options = evaluator.predictor.settings.evaluation
        metrics = {"psnr": PSNR(options), "mse": MSE(options)}
        for metric in metrics.values():
            metric.adopt_range(task.shape.value_range)
        batches = [
            measure(metrics, evaluator.forecast(clips, task.name).frames, clips, task.shape)
            for clips in few.batches(evaluator.batch_size, evaluator.seed)
        ]
        return {name: float(Scored.joined([one[name] for one in batches]).mean()) for name in metrics}
