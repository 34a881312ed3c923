"""The columns of a ranking, as the terminal, the page and the LaTeX table show them."""

from typing import NamedTuple

from cplvid.records.scores import MetricRecord


class Column(NamedTuple):
    name: str  # in leaderboard.csv, where NAME_ci95 is its interval
    heading: str
    style: str
    short: str = ""  # its heading in a terminal, if it is shown there
    unit: float = 1
    sign: int = 0  # 1 where higher is better, and -1 where lower is
    meaning: str = ""
    is_cost: bool = False  # every method has one, so a blank is unknown

    @property
    def interval(self) -> str:
        return f"{self.name}_ci95"


def cost(name: str, heading: str, style: str, unit: float, meaning: str, short: str = "") -> Column:
    return Column(name, heading, style, short, unit, -1, meaning, is_cost=True)


def forgetting_of(metric: MetricRecord, heading: str, style: str, short: str = "") -> Column:
    meaning = f"How much worse the earlier tasks' {metric.label} is at the end than at its best."
    return Column(f"forgetting_{metric.name}", heading, style, short, sign=-1, meaning=meaning)


def transfers_of(metric: MetricRecord, style: str) -> list[Column]:
    unit = f", {metric.unit}" if metric.unit else ""
    meanings = {
        "backward": f"How much a task's {metric.label} has gained since it was learned. Below 0 is a loss.",
        "forward": f"How far a task's {metric.label} is above the baseline's just before it is learned.",
    }
    return [
        Column(
            f"{way}_transfer_{metric.name}", f"{way.title()} transfer{unit}", style, sign=1, meaning=meaning
        )
        for way, meaning in meanings.items()
    ]


SEEDS = Column("seeds", "Seeds", ".0f", "seeds", meaning="The number of training runs that the row averages.")
TASK_FOUND = Column(
    "task_accuracy",
    "Task found",
    ".0%",
    "task found",
    sign=1,
    meaning="How often the method works under the right task, if it tells tasks apart.",
)
TRAIN_SECONDS = cost(
    "train_seconds",
    "Train, s",
    ",.0f",
    1,
    "Training time. It depends on the machine and its load.",
    "train s",
)
