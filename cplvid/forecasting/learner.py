"""Forecasting as the runner sees it: one method, one stream, one seed."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import asdict, replace
from functools import cached_property

import pandas as pd
import torch

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core import ranks
from cplvid.core.device import full_precision, room_for_data
from cplvid.core.noise import stable_seed
from cplvid.data.clips import Clips
from cplvid.data.resident import resident_clips
from cplvid.data.schedule import START, Segment, visit_names
from cplvid.data.streams import Stream
from cplvid.data.visits import StreamDraws, plan_visits
from cplvid.forecasting.contract import Contract
from cplvid.forecasting.detectors import detector_of
from cplvid.forecasting.evaluation.cost import filled_bytes, forecast_flops, reserved_bytes, step_flops
from cplvid.forecasting.evaluation.evaluator import Evaluator
from cplvid.forecasting.evaluation.examples import examples_of
from cplvid.forecasting.evaluation.matrix import MatrixScorer
from cplvid.forecasting.evaluation.planning import PlanningScorer
from cplvid.forecasting.evaluation.probes import Probes
from cplvid.forecasting.methods import Method
from cplvid.forecasting.prediction.predictor import Predictor
from cplvid.forecasting.strategies.base import Strategy, add_modules_for, has_one_label
from cplvid.forecasting.training.boundaries import Detected, Given, Hidden
from cplvid.forecasting.training.loop import TrainingLoop, speed_for
from cplvid.forecasting.training.precision import cpu_gains_from_bf16
from cplvid.nn.backbone import backbones_of
from cplvid.nn.trials import Trials
from cplvid.records.examples import Examples
from cplvid.records.run import Costs, RunFolder
from cplvid.records.scores import Row, read_table, write_table
from cplvid.runner.benchmark import Learner, Loop, counting, sizes
from cplvid.runner.checkpoint import Checkpoint


class HiddenLoop:
    """One segment of a stream with hidden boundaries, whose steps are numbered from the stream's start."""

    def __init__(self, loop: TrainingLoop, boundaries: Hidden, first_step: int) -> None:
        self.loop, self.optimiser = loop, loop.optimiser
        self.boundaries, self.first_step = boundaries, first_step

    def step(self, step: int) -> list[Mapping[str, float]]:
        loop, boundaries, step = self.loop, self.boundaries, self.first_step + step
        if isinstance(boundaries, Detected):
            loop.readback.read()  # a detector waits for the device anyway, and must see no diverged model
            if boundaries.detect_change(loop.feed.peek(step), step):
                loop.reset(boundaries.feed(0, boundaries.label()))
                self.optimiser = loop.optimiser
        return loop.step(step)


class ForecastingLearner(Learner):
    state: Strategy

    def __init__(
        self,
        method: Method,
        stream: Stream,
        settings: ForecastingSettings,
        seed: int,
        device: torch.device,
        inherited: int = 0,
        tasks: list[str] | None = None,
    ) -> None:
        """An earlier run learned the first `inherited` tasks. In rescoring, `tasks` are the run's own."""
        self.method, self.stream, self.settings = method, stream, settings
        self.seed, self.device, self.inherited = seed, device, inherited
        self.tasks = tasks or stream.task_names
        self.trials = Trials()
        torch.manual_seed(stable_seed(seed, "build"))
        as_trained = settings.model_copy(update={"horizon": stream.shape.horizon})  # `evaluate` may change it
        self.state = method.build(stream.shape, as_trained).to(device)
        schedule, clips = settings.schedule, settings.training.batch_size
        batches = {task.name: len(task) // clips for task in stream.training}
        self.visits = plan_visits(schedule, self.tasks, settings.training.steps, seed, batches)
        self.order = [visit.task for visit in self.visits]
        learns = bool(self.state.trainable())
        self.schedule = method.schedule([visit.steps * learns for visit in self.visits], inherited)
        if settings.starts_trained and learns and not inherited:
            self.schedule.insert(0, Segment(range(0), scored=not method.trains_as))
        self.earlier_videos: list[tuple[str, str]] = []  # that its first weights were trained on
        draws = StreamDraws(self.visits, stream.training, clips, schedule.single_pass)
        self.boundaries = self.boundaries_of(draws)
        self.keeps_optimiser = isinstance(self.boundaries, Hidden)
        self.reference = method.parts[0] if method.role == "reference" else ""
        if settings.probes.points and not (method.trains_as or self.reference):
            self.probes = Probes(self.visits, stream.scored, settings.probes, self.evaluator)
        self.planning = PlanningScorer(stream, settings, self.reference) if settings.planning.goals else None
        scored = [replace(task, windows=[]) for task in stream.scored] if self.reference else stream.scored
        self.matrix = MatrixScorer(scored, self.order, settings.evaluation.cells, self.planning)

    def boundaries_of(self, draws: StreamDraws) -> Given | Hidden:
        if detector := detector_of(self.state):
            return Detected(self.state, draws, self.seed, self.device, detector=detector)
        hidden = self.settings.schedule.hidden and not self.state.takes_all_tasks
        return (Hidden if hidden else Given)(self.state, draws, self.seed, self.device)

    @cached_property
    def visit_names(self) -> list[str]:
        return visit_names(self.order)

    @property
    def labels(self) -> list[str]:
        return self.boundaries.labels

    def caches(self, name: str, tasks: int, steps: int) -> set[str]:
        return Contract(name, self.settings, self.stream, self.device, tasks, steps).check()

    def begin(self, segment: Segment) -> None:
        if segment.visits:
            self.boundaries.begin(segment)

    def loop(self, segment: Segment) -> Loop:
        tasks, feed, steps = self.boundaries.training_data(segment)
        method, cpu_bf16 = self.method, cpu_gains_from_bf16(self.state.model)
        speed = speed_for(self.settings.speed, self.device, method.pure, cpu_bf16, method.traceable)
        training, device = self.settings.training, self.device
        drawn = self.boundaries.draws.tasks_drawn(segment.visits) if feed else tasks
        room = room_for_data(device, speed.resident_bytes)
        resident = resident_clips(drawn, segment.steps * training.batch_size, room, device)
        loop = TrainingLoop(
            self.state,
            tasks,
            training,
            self.seed,
            device,
            speed,
            steps,
            self.trials,
            feed,
            resident,
            self.steps_per_compilation(),
        )
        if isinstance(self.boundaries, Hidden):
            return HiddenLoop(loop, self.boundaries, self.visits[segment.visits.start].start)
        return loop

    def steps_per_compilation(self) -> int:
        """A model whose task tables grow may have to be compiled again for each task."""
        steps = [segment.steps for segment in self.schedule if segment.steps]
        grows = self.state.model.uses_task and not has_one_label(self.state)
        return sum(steps) // (min(len(steps), len(self.tasks)) if grows else 1)

    def end(self, segment: Segment) -> None:
        if segment.visits:
            self.boundaries.end(segment)

    def restore(self, checkpoint: Checkpoint, segment: Segment) -> None:
        self.boundaries.labels = list(checkpoint.position.labels or self.tasks[: segment.seen])
        add_modules_for(self.state, len(self.labels), self.device, self.seed)
        super().restore(checkpoint, segment)

    def evaluator(self) -> Evaluator:
        predictor = Predictor.of(self.method, self.state, len(self.labels), self.settings)
        return Evaluator(predictor, list(self.labels), self.seed, self.device)

    def scored_after(self, seen: int) -> int:
        return self.matrix.clips[seen]

    def score(self, seen: int, advance: Callable[[int], None]) -> Row:
        return self.matrix.row(self.evaluator() if seen else self.start_evaluator(), seen, advance)

    def start_evaluator(self) -> Evaluator:
        """Before its first task a strategy has nothing to choose from, so the model forecasts alone."""
        alone = Strategy(self.state.model, self.state.shape, self.settings)
        return Evaluator(
            Predictor(alone, 1, self.settings, pure=self.method.pure), [START], self.seed, self.device
        )

    @full_precision()
    def finish(self, folder: RunFolder, costs: Costs) -> dict[str, float]:
        if self.planning:
            plans = self.planning.plans(self.evaluator())
            ranks.on_leader(lambda: plans.write(folder.plans))
        if self.reference:  # it forecasts nothing, and costs nothing to train
            return {}
        # A variant at test time would show the same forecast under a wrong label as its original does.
        examples = examples_of(self.evaluator(), self.stream, not self.method.trains_as)
        totals = sizes(self.state, list(self.state.model.parameters()), self.single_task_bytes)
        shared = sum(one.weights for one in backbones_of(self.state.model))
        totals["forecast_weights"] = self.state.forecast_weights() + shared
        with counting("The FLOPs of a forecast"):
            copies = self.method.role == "baseline"  # and the counter's first use takes a second
            totals["score_flops"] = 0 if copies else forecast_flops(self.evaluator(), *self.first_clip())
        if not self.inherited:  # the count needs the first task's data
            with counting("The run's FLOPs"):
                start = ranks.on_leader(folder.read).start
                before = start.pretrained.flops if start and start.pretrained else 0
                if before is not None:
                    totals["train_flops"] = before + self.training_flops(costs.real_steps)
        ranks.on_leader(lambda: self.write_files(folder, examples))
        return totals

    def close(self) -> None:
        if self.planning:
            self.planning.close()

    def single_task_bytes(self) -> int:
        """Count the model as it is for one task, with no table or head for another, and no stored data."""
        first = self.settings.model_copy(update={"tasks": self.settings.tasks and self.tasks[:1]})
        torch.manual_seed(stable_seed(self.seed, "build"))
        add_modules_for(new := self.method.build(self.stream.shape, first), 1, torch.device("cpu"), self.seed)
        model, single_task = self.state.model, new.model.state_dict()
        count = sum(one.nbytes for one in single_task.values()) - filled_bytes(model, single_task)
        if ":" in self.method.parts[0] and model.uses_task and not has_one_label(self.state):
            clip = self.first_clip()[0].to(self.device)
            count -= reserved_bytes(self.state, single_task, clip, len(self.labels))
        return count

    def first_clip(self) -> tuple[Clips, str]:
        """Return a scored clip, and the name of its task."""
        task = next(task for task in self.stream.scored if task.windows)
        return task.read(task.windows[:1], self.seed), task.name

    def training_flops(self, steps: int) -> float:
        """Estimate the cost of all steps. What `end_task` computes counts only if it trains a network."""
        if not steps:
            return 0.0
        training, tasks = self.settings.training, self.stream.training
        first = next(segment.steps for segment in self.schedule if segment.visits)
        # On the first task a strategy has nothing to protect, which can make its steps cheaper.
        new = self.method.build(self.stream.shape, self.settings).to(self.device)
        add_modules_for(new, 1, self.device)
        new.begin_task(self.boundaries.first_task())
        total = first * step_flops(new, tasks[0], first, self.device)
        if steps > first:
            last = copy(tasks[-1])
            last.index = min(last.index, len(self.labels) - 1)  # a detector may have missed some tasks
            total += (steps - first) * step_flops(self.state, last, training.steps, self.device)
        return total * training.batch_size + len(self.labels) * self.state.end_task_flops()

    def write_files(self, folder: RunFolder, examples: Examples) -> None:
        examples.write(folder.examples)
        sources = [(task.name, one.source) for task in self.stream.training for one in task.sequences]
        if folder.training_sources.exists():  # those of the run that this one went on from
            sources[:0] = read_table(folder.training_sources, ["task", "source"]).itertuples(index=False)
        table = pd.DataFrame([*self.earlier_videos, *sources], columns=["task", "source"])
        write_table(table.drop_duplicates(), folder.training_sources)
        if self.settings.probes.points or not self.settings.schedule.is_plain:
            write_table(pd.DataFrame(map(asdict, self.visits)), folder.visits)
        if detector := detector_of(self.state):
            write_table(pd.DataFrame(detector.spans()[1:], columns=["step", "found"]), folder.alarms)
