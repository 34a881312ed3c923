"""Each run's curves as TensorBoard's event files."""

from collections.abc import Iterator
from importlib.util import find_spec

import pandas as pd

from cplvid.core.errors import UserError
from cplvid.data.schedule import START, visit_names
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_table
from cplvid.reports.analysis.results import Result
from cplvid.reports.export.boards import Board

EVENTS = "tensorboard"  # <board>/tensorboard/<method>/seed<N>
Point = tuple[str, float, int]  # a tag, a value and a step


def require_tensorboard() -> None:
    if not find_spec("tensorboard"):
        raise UserError(
            "--tensorboard needs an extra. Run `make setup EXTRAS=tensorboard`, "
            "or in your own environment `pip install '.[tensorboard]'`."
        )


def write_events(board: Board) -> None:
    from torch.utils.tensorboard import SummaryWriter

    for run in (run for runs in board.results.values() for run in runs):
        folder = RunFolder.of(board.folder / EVENTS, run.record.method, run.record.seed).path
        earlier = list(folder.glob("events.out.tfevents.*.cplvid"))
        if earlier and not run.folder.log.exists():  # they hold losses that the report's own copy lacks
            continue
        for path in earlier:
            path.unlink()
        with SummaryWriter(str(folder), filename_suffix=".cplvid") as writer:
            for point in points(run):
                writer.add_scalar(*point)


def points(run: Result) -> Iterator[Point]:
    rows = {START: 0} | {name: done for done, name in enumerate(visit_names(run.record.data.visits), 1)}
    learned = run.scores["after_task"].map(rows)
    scores = run.scores[["task", *(metric.name for metric in run.scored_metrics)]]
    yield from curves(scores.assign(step=learned), "{} by tasks learned")
    for path, step, title in (
        (run.folder.log, "step", "training {}"),
        (run.folder.timeline, "step", "{} along the way"),
        (run.folder.learning_curve, "steps", "{} by agent steps"),
    ):
        if path.exists():
            table = read_table(path, ["task", step]).rename(columns={step: "step"})
            yield from curves(table.drop(columns="visit", errors="ignore"), title)


def curves(table: pd.DataFrame, title: str) -> Iterator[Point]:
    """TensorBoard groups by what comes before the slash."""
    for row in table.melt(["task", "step"], var_name="term", value_name="the value").dropna().to_numpy():
        task, step, term, value = row
        yield f"{title.format(term)}/{task}", value, int(step)
