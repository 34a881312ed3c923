"""The settings of the experts, and of the statistics that say which of them a context suits."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveInt

from cplvid.config.settings import Section


class ExpertSettings(Section):
    key = "experts"

    bytes: PositiveInt | None = None  # the limit on the packed experts together
    when_full: Literal["drop", "merge"] = "drop"  # `drop` the older of the two most alike, or `merge` them


class AppearanceSettings(Section):
    key = "appearance"  # For the task inference of experts.

    weight: NonNegativeFloat = 0.0  # of a frame's log density in the experts' weights; 0 keeps no statistics
    features: Literal["looks", "motion"] = "looks"  # `motion` suits tasks that differ in what is done
    clips: PositiveInt = 256  # of each task, from which the statistics are taken
