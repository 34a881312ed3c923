"""The columns of a ranking, as the terminal, the page and the LaTeX table show them."""

import re
from typing import NamedTuple

from cplvid.records.scores import MetricRecord

MEANINGS = {
    "mse": "The forecasts' mean squared error, in pixel values from 0 to 1 or in the data's own units.",
    "mae": "The forecasts' mean absolute error, in pixel values from 0 to 1 or in the data's own units.",
    "moving_psnr": "PSNR on only the pixels that truly move, so that a still background earns nothing.",
    "moving_share": "The share of the true pixels that move. It describes the data.",
    "action_use": "The PSNR that is lost when a clip is forecast with another clip's actions. "
    "A model that ignores actions has 0.",
    "moving_action_use": "The PSNR on moving pixels that is lost under another clip's actions.",
    "crps": "The continuous ranked probability score of a pixel's forecasts together. It rewards an honest "
    "spread, and is the mean absolute error for a model with none.",
    "sharpness": "The strength of the forecasts' edges, as a share of the true frames'. Blur is under 1.",
    "csi": "The critical success index: of the pixels that reach the threshold in the forecast or in truth, "
    "the share that do so in both.",
    "action_ranking": "How often a clip's true actions forecast its future better than those of 15 other "
    "episodes with about as much motion. Chance is 6%.",
    "action_recovery": "How much of a clip's true net motion is found by planning towards its last frame. "
    "Holding still scores 0.",
}
# These carry the hash of their weights, where any other metric with a hash is a user's own.
PRETRAINED = {
    "lpips": "The distance between a pretrained network's features of a forecast and of the true frame. "
    "It punishes blur, which PSNR rewards.",
    "kernel_distance": "How unlike the true clips the forecasts look and move as a set, to DINOv2.",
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
    family = re.sub(r"(_-?\d\w*)$", "", metric.name)  # without its channel or threshold
    meaning = (PRETRAINED if metric.source else MEANINGS | PRETRAINED).get(
        family, f"The metric {metric.name} after the last task, as a mean over all tasks."
    )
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
FOUND = "How often the method infers the right task. It does not apply to one that is told, or needs no task."
TASK_FOUND = score("task_accuracy", "Task found", ".0%", 1, FOUND, "task found")
TRAIN_SECONDS = cost("train_seconds", "Train, s", ",.0f", 1, "Training time on its machine.", "train s")
