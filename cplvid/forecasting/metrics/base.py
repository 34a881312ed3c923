"""What every metric offers."""

import math
import re
from collections.abc import Sequence

from torch import Tensor

from cplvid.config.forecasting import EvaluationSettings
from cplvid.data.clips import Context
from cplvid.data.value_range import ValueRange
from cplvid.records.scores import MetricRecord


class Metric:
    """A score for each frame or each clip. Its columns, forgetting and heatmap follow from the attributes."""

    higher_is_better: bool
    name = ""  # of its columns; by default, the class's name in snake case
    label = ""  # in figures; by default, the class's name
    unit = ""
    digits = 3  # after the point, in a heatmap
    may_be_blank = False  # whether it gives NaN for a frame or a clip, which is then left out
    skips_missing = False  # whether it skips NaN pixels, without which it is refused on data that has them
    diagnostic = False  # whether it explains the other scores, and so has no forgetting and no heatmap
    against_other_actions = False  # whether the score under another clip's actions is subtracted
    first_sample_only = False  # whether a clip's other forecasts are left unscored
    deep = False  # whether it runs a large network, so that `evaluation.deep_clips` limits it
    takes_argument = False  # whether `name@text` passes the text to `__init__`; built-in metrics only

    source = ""  # set by cplvid: the hash of a user's class, or of a metric's weights
    value_range: ValueRange | None = None  # set by cplvid, for data that is not 8-bit video

    def __init__(self, settings: EvaluationSettings) -> None:
        self.settings = settings

    def __call__(self, forecast: Tensor, truth: Tensor, context: Context) -> Tensor:
        """Score frames (B, horizon, C, H, W). Return (B, horizon) or (B,).

        Video is in [0, 1], rounded to 8 bits. Other data is scaled by `value_range`, and may pass its ends.
        A pixel that is not scored is NaN in both, and the score of a frame that has no other is ignored.
        """
        raise NotImplementedError

    def adopt_range(self, value_range: ValueRange | None) -> None:
        """Called once, before any score. A metric refuses here the data that it cannot take."""
        self.value_range = value_range

    def report_in_own_units(self, power: int = 1, channel: int | None = None) -> None:
        """Name the unit of an error, and keep its digits where the values are tiny."""
        if self.value_range:
            spans, unit = self.value_range.spans, self.value_range.unit
            span = max(spans[channel - 1 : channel] or spans) if channel else max(spans)
            self.digits = max(0, self.digits - round(power * math.log10(span)))
            self.unit = f"({unit})²" if unit and power == 2 else unit

    def in_own_units(self, differences: Tensor) -> Tensor:
        """Scale differences (..., C, H, W) back to the data's units, as float64."""
        differences = differences.double()
        if not self.value_range:
            return differences
        return differences * differences.new_tensor(self.value_range.spans)[:, None, None]

    def record(self) -> MetricRecord:
        own = type(self).__name__
        return MetricRecord(
            name=self.name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", own).lower(),
            label=self.label or own,
            digits=self.digits,
            unit=self.unit,
            sign=1 if self.higher_is_better else -1,
            diagnostic=self.diagnostic,
            source=self.source,
        )


class EnsembleMetric(Metric):
    """It scores a clip's forecasts together, so `__call__` gets them as (samples, B, horizon, C, H, W).

    It must also take one sample, which is all that a deterministic model gives.
    """


class SetMetric(Metric):
    """One score for all of a task's clips. `__call__` returns each clip's features, as (B, features)."""

    fewest_videos = 1  # a task with fewer is blank, and its features are not worked out

    def summarise(self, features: Tensor) -> float:
        """Return the score of all clips' features (clips, features)."""
        raise NotImplementedError

    def summarise_videos(self, features: Tensor, videos: Sequence[str]) -> float:
        """The same, for a metric that must know which video each clip is from."""
        return self.summarise(features)
