"""Forecasting as the runner sees it: one method, one stream, one seed."""

from collections.abc import Callable

import pandas as pd
import torch

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core import ranks
from cplvid.core.console import warn
from cplvid.core.device import full_precision
from cplvid.core.errors import UserError
from cplvid.core.noise import stable_seed
from cplvid.core.plugins import explaining
from cplvid.data.schedule import Segment
from cplvid.data.streams import Stream
from cplvid.forecasting.cost import forecast_flops
from cplvid.forecasting.evaluator import Evaluator
from cplvid.forecasting.examples import examples_of
from cplvid.forecasting.methods import Method
from cplvid.forecasting.prediction.predictor import Predictor
from cplvid.forecasting.strategies.base import Strategy, add_modules_for
from cplvid.forecasting.training.flops import step_flops
from cplvid.forecasting.training.loop import TrainingLoop, speed_for
from cplvid.nn.trials import Trials
from cplvid.records.examples import Examples
from cplvid.records.run import Costs, RunFolder
from cplvid.records.scores import Row, read_table, write_table
from cplvid.runner.benchmark import Learner, sizes
from cplvid.runner.checkpoint import Checkpoint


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
        self.tasks, self.scored_per_row = tasks or stream.task_names, stream.scored_clips
        self.trials = Trials()
        self.seed_for("build")
        self.state = method.build(stream.shape, settings).to(device)
        steps = settings.training.steps if self.state.trainable() else 0
        self.schedule = method.schedule(len(self.tasks), steps, inherited)

    def seed_for(self, *occasion: object) -> None:
        torch.manual_seed(stable_seed(self.seed, *occasion))

    def begin(self, segment: Segment) -> None:
        for task in segment.tasks:
            add_modules_for(self.state, task + 1, self.device, self.seed)
            self.seed_for("begin", task)
            self.state.begin_task(self.stream.training[task])

    def loop(self, segment: Segment) -> TrainingLoop:
        tasks = [self.stream.training[task] for task in segment.tasks]
        speed = speed_for(self.settings.speed, self.device, self.method.pure)
        return TrainingLoop(
            self.state,
            tasks,
            self.settings.training,
            self.seed,
            self.device,
            speed,
            segment.steps,
            self.trials,
        )

    def end(self, segment: Segment) -> None:
        for task in segment.tasks:
            self.seed_for("end", task)
            self.state.end_task(self.stream.training[task])

    def restore(self, checkpoint: Checkpoint, segment: Segment) -> None:
        add_modules_for(self.state, segment.seen, self.device, self.seed)
        super().restore(checkpoint, segment)

    def evaluator(self, seen: int) -> Evaluator:
        predictor = Predictor.of(self.method, self.state, seen, self.settings)
        return Evaluator(predictor, self.tasks[:seen], self.seed, self.device)

    def score(self, seen: int, advance: Callable[[int], None]) -> Row:
        return self.evaluator(seen).score_row(self.stream.scored, advance)

    @full_precision()
    def finish(self, folder: RunFolder, costs: Costs) -> dict[str, float]:
        # A variant at test time would show the same forecast under a wrong label as its original does.
        examples = examples_of(self.evaluator(len(self.tasks)), self.stream, not self.method.trains_as)
        model = self.state.model
        totals = sizes(self.state, list(model.parameters()))
        totals["kept_bytes"] = totals["state_bytes"] - sum(one.nbytes for one in model.state_dict().values())
        totals["forecast_weights"] = self.state.forecast_weights()
        try:
            with explaining("The FLOPs of a forecast could not be counted"):
                totals["score_flops"] = self.scoring_flops()
        except UserError as problem:
            warn(str(problem))
        try:
            with explaining("The run's FLOPs could not be counted"):
                if not self.inherited:  # the count needs the first task's data
                    totals["train_flops"] = self.training_flops(costs.real_steps)
        except UserError as problem:  # as when a run that needed passes of one clip has no room for the count
            warn(str(problem))
        ranks.on_leader(lambda: self.write_files(folder, examples))
        return totals

    def scoring_flops(self) -> float:
        evaluator = self.evaluator(len(self.tasks))
        task = next(task for task in self.stream.scored if task.windows)
        return forecast_flops(evaluator, task.read(task.windows[:1], self.seed), task.name)

    def training_flops(self, steps: int) -> float:
        """Estimate the cost of all steps. What `end_task` computes counts only if it trains a network."""
        if not steps:
            return 0.0
        training, tasks, first = self.settings.training, self.stream.training, self.schedule[0].steps
        # On the first task a strategy has nothing to protect, which can make its steps cheaper.
        new = self.method.build(self.stream.shape, self.settings).to(self.device)
        add_modules_for(new, 1, self.device)
        new.begin_task(tasks[0])
        total = first * step_flops(new, tasks[0], first, self.device)
        if steps > first:
            total += (steps - first) * step_flops(self.state, tasks[-1], training.steps, self.device)
        return total * training.batch_size + len(tasks) * self.state.end_task_flops()

    def write_files(self, folder: RunFolder, examples: Examples) -> None:
        examples.write(folder.examples)
        sources = [(task.name, stretch.source) for task in self.stream.training for stretch in task.stretches]
        if folder.training_sources.exists():  # those of the run that this one went on from
            sources[:0] = read_table(folder.training_sources, ["task", "source"]).itertuples(index=False)
        table = pd.DataFrame(sources, columns=["task", "source"])
        write_table(table.drop_duplicates(), folder.training_sources)
