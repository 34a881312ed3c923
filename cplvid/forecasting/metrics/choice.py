"""The metrics that a recipe asks for, and the checks that a user's own must pass."""

import re

from cplvid.config.forecasting import EvaluationSettings
from cplvid.core.errors import UserError
from cplvid.core.plugins import explaining
from cplvid.core.sources import plugin_hash
from cplvid.data.value_range import ValueRange
from cplvid.forecasting.catalogue import METRICS, find_class
from cplvid.forecasting.metrics.base import Metric

ALWAYS = ("psnr", "ssim")
# The other columns of the score tables and the leaderboard.
TAKEN = re.compile(
    r"after_task|task|clips|source|label|first_frame|step|task_accuracy|method|budget|seeds?|partial|data|split"
    r"|source_code|fingerprint|hardware|parameters|tied_with|implementation|(own_)?settings|(real|optimiser)_steps|train_flops"
    r"|model|strategy|forecast_weights|score_flops|ours|trained_on|time_is_comparable|tied_with_holm|not_tested_against"
    r"|goals|plan_success|distance_closed|gain_(psnr|plan_success).*|pretrain_(flops|steps|seconds)"
    r"|(train|score)_seconds|(state|kept)_bytes|(forgetting|backward_transfer|forward_transfer)_.*"
    r"|.*_(best|best_of_\d+|std|ci95)|.*action_(use|ranking|recovery)_se"
)


def chosen_metrics(settings: EvaluationSettings, value_range: ValueRange | None = None) -> dict[str, Metric]:
    """Return the metrics by the names of their columns."""
    chosen: dict[str, Metric] = {}
    for given in dict.fromkeys([*ALWAYS, *settings.metrics, *(["lpips"] if settings.lpips else [])]):
        listed, *argument = [given] if ":" in given else given.split("@", 1)
        kind = find_class(listed, METRICS, Metric, f"There is no metric '{given}'")
        if argument and not kind.takes_argument:
            raise UserError(f"There is no metric '{given}', as {listed} takes nothing after @.")
        with explaining(
            f"The metric {given} cannot be made", lambda: "Its __init__ takes the evaluation settings."
        ):
            metric = kind(settings, *argument)
            metric.adopt_range(value_range)
        if not isinstance(getattr(metric, "higher_is_better", None), bool):
            raise UserError(f"{given} must say which way is better. Set `higher_is_better` to True or False.")
        try:
            name = metric.record().name
        except ValueError as error:
            raise UserError(
                f"{given} needs a `name` of small letters, digits and _, text as its `label` and `unit`, "
                "and a whole number as its `digits`."
            ) from error
        if name in chosen or TAKEN.fullmatch(name):
            raise UserError(
                f"The name '{name}' of {given} is another column's. Give the class another `name`."
            )
        if ":" in given:
            metric.source = plugin_hash(given)
        chosen[name] = metric
    return chosen
