"""The columns of a ranking, as the terminal, the page and the LaTeX table show them."""

from typing import NamedTuple

from cplvid.records.scores import MetricRecord

MEANINGS = {
    "action_ranking": "How often a clip's true actions forecast its future better than those of 15 other "
    "episodes with about as much motion. Chance is 6%.",
    "action_recovery": "How much of a clip's true net motion is found by planning towards its last frame. "
    "Holding still scores 0.",
}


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


def score(name: str, heading: str, style: str, sign: int, meaning: str, short: str = "") -> Column:
    return Column(name, heading, style, short, sign=sign, meaning=meaning)


def cost(name: str, heading: str, style: str, unit: float, meaning: str, short: str = "") -> Column:
    return Column(name, heading, style, short, unit, -1, meaning, is_cost=True)


def forgetting_of(metric: MetricRecord, heading: str, style: str, short: str = "") -> Column:
    meaning = f"How much worse the earlier tasks' {metric.label} is at the end than at its best."
    meaning += " It is in percentage points." * metric.is_share
    return score(f"forgetting_{metric.name}", heading, style, -1, meaning, short)


def columns_of(metric: MetricRecord) -> list[Column]:
    style = f"z{metric.style()}"
    meaning = f"The metric {metric.name} after the last task, as a mean over all tasks."
    meaning = meaning if metric.source else MEANINGS.get(metric.name, meaning)
    own = score(metric.name, metric.axis, style, metric.sign, meaning, metric.label)
    if metric.diagnostic:
        return [own._replace(sign=0, meaning=f"{meaning} It explains the other scores, and ranks nothing.")]
    return [own, forgetting_of(metric, f"Forgot, {metric.label}", style)]


def transfers_of(metric: MetricRecord, style: str) -> list[Column]:
    """Return the columns of forgetting, backward transfer, forward transfer and the gain over `single`."""
    unit = f", {metric.unit}" if metric.unit else ""
    backward = f"How much a task's {metric.label} has gained since it was learned. Below 0 is a loss."
    forward = f"How far a task's {metric.label} is above the baseline's just before it is learned."
    gain = f"How far a task's {metric.label} is above that of single, just after both have learned it."
    return [
        forgetting_of(metric, f"Forgot{unit}", style, f"forgot {metric.unit}".strip()),
        score(f"backward_transfer_{metric.name}", f"Backward transfer{unit}", style, 1, backward),
        score(f"forward_transfer_{metric.name}", f"Forward transfer{unit}", style, 1, forward),
        score(
            f"gain_{metric.name}", f"Gain over single{unit}", style, 1, gain, f"gain {metric.unit}".strip()
        ),
    ]


SEEDS = score("seeds", "Seeds", ".0f", 0, "The number of training runs that the row averages.", "seeds")
TASK_FOUND = score("task_accuracy", "Task found", ".0%", 1, "How often the right task is used.", "task found")
TRAIN_SECONDS = cost("train_seconds", "Train, s", ",.0f", 1, "Training time on its machine.", "train s")
