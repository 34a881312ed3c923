"""Bringing an older `run.json` up to date, where it lacks more than fields with defaults."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from cplvid.config.keys import stack

ROLES = dict.fromkeys(("persistence", "random", "chance"), "baseline") | {
    "joint": "joint",
    "single": "single",
}
LPIPS = {"name": "lpips", "label": "LPIPS", "digits": 3, "sign": -1}


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    try:
        stored = with_hold_out(stored)
        if stored.get("format_version", 5) >= 5:
            return stored
        return stored | {
            "role": ROLES.get(stored["method"], ""),
            "own_settings": own_settings(stored),
            "metrics": [LPIPS] if stored["settings"].get("evaluation", {}).get("lpips") else [],
        }
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("This is not the record of a run.") from error


def with_hold_out(stored: dict[str, Any]) -> dict[str, Any]:
    """Before that key, validation on KTH held out ranges. Such a run has trained on every person."""
    settings = stored.get("settings")
    if isinstance(settings, dict) and settings.get("split") == "val" and stored["data"]["name"] == "kth":
        return stored | {"settings": {"hold_out": "ranges"} | settings}
    return stored


def own_settings(stored: dict[str, Any]) -> dict[str, Any]:
    settings, layers = stored["settings"], usual_at_format_4()
    kind, budget = settings.get("kind", "forecasting"), settings["budget"]
    names = kind, f"{kind}/{budget}", f"{kind}/{stored['data']['name']}/{budget}"
    usual = stack(*(layers.get(name, {}) for name in names))
    return {
        f"{section}.{key}": value
        for section in settings
        if section in stored.get("sections", ())
        for key, value in settings[section].items()
        if key not in usual[section] or usual[section][key] != value
    }


@cache
def usual_at_format_4() -> dict[str, Any]:
    """Return the methods' own sections as the recipes then had them. Today's recipes may have moved on."""
    return json.loads(Path(__file__).with_name("usual_at_format_4.json").read_bytes())
