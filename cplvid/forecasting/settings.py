"""The whole forecasting settings: the shared ones, and the section of each built-in model and strategy."""

from typing import Any

from pydantic import create_model

from cplvid.config.forecasting import ForecastingSettings
from cplvid.forecasting.catalogue import MODELS, STRATEGIES

SECTIONS: dict[str, Any] = {
    section.key: (section, section())
    for listed in (*MODELS.values(), *STRATEGIES.values())
    if (section := getattr(listed.load(), "section", None))
}
Settings = create_model("Settings", __base__=ForecastingSettings, __module__=__name__, **SECTIONS)
Settings.own_sections = (*SECTIONS, "options")
