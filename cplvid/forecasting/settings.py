"""The whole forecasting settings: the shared ones, and the sections of each built-in model and strategy."""

from typing import Any, Self

from pydantic import create_model, model_validator

from cplvid.config.forecasting import ForecastingSettings
from cplvid.forecasting.catalogue import MODELS, STRATEGIES
from cplvid.forecasting.strategies.experts.settings import AppearanceSettings

SECTIONS: dict[str, Any] = {
    section.key: (section, section())
    for listed in (*MODELS.values(), *STRATEGIES.values())
    for section in getattr(listed.load(), "sections", ())
}


class CheckedSettings(ForecastingSettings):
    own_sections = (*SECTIONS, "options")

    @model_validator(mode="after")
    def check_methods(self) -> Self:
        if self.world_model not in MODELS:
            raise ValueError(f"world_model cannot be {self.world_model!r}. Choose from {', '.join(MODELS)}.")
        if self.evaluation.shortlist and not AppearanceSettings.of(self).weight:
            raise ValueError(
                "evaluation.shortlist picks by appearance. Train with appearance.weight above 0."
            )
        return self


Settings = create_model("Settings", __base__=CheckedSettings, __module__=__name__, **SECTIONS)
