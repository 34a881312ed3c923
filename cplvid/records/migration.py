"""Bringing a `run.json` of an earlier format up to date. What it cannot tell stays unknown."""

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
# Built-in names, as they were at format 6.
OURS = {"cpl-plus", "experts", "fade", "action-flow", "action-flow-by-task"}
EXPERTS = {"cpl-plus", "single", "experts", "fresh"}
UNKNOWN = {"meta-replay", "meta-replay-uncertainty", "lora", "packnet"}


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    try:
        stored = with_hold_out(stored)
        version = stored.get("format_version", 7)
        if version < 5:
            stored = stored | {
                "role": ROLES.get(stored["method"], ""),
                "own_settings": own_settings(stored),
                "metrics": [LPIPS] if stored["settings"].get("evaluation", {}).get("lpips") else [],
            }
        if version < 7 and stored["settings"].get("kind") in (None, "forecasting"):
            name = stored.get("implementation") or stored["method"]
            count = forecast_weights(name, stored) if stored.get("finished") else None
            stored = stored | {"forecast_weights": count, "ours": bool(OURS & set(name.split("+")))}
        return stored
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("This is not the record of a run.") from error


def with_hold_out(stored: dict[str, Any]) -> dict[str, Any]:
    """Before that key, validation on KTH held out ranges. Such a run has trained on every person."""
    settings = stored.get("settings")
    if isinstance(settings, dict) and settings.get("split") == "val" and stored["data"]["name"] == "kth":
        return stored | {"settings": {"hold_out": "ranges"} | settings}
    return stored


def forecast_weights(name: str, stored: dict[str, Any]) -> int | None:
    """Derive the count where the record fixes it, which it does not for a hypernetwork or a user's state."""
    parts, weights = set(name.split("+")), stored["parameters"]
    if stored.get("kept_bytes") == 0:
        return weights
    if ":" in name or parts & UNKNOWN:
        return None
    if name == "fade":
        return fade_weights(stored["data"]["shape"], stored["state_bytes"])
    return weights * len(stored["data"]["tasks"]) if parts & EXPERTS else weights


def fade_weights(shape: dict[str, int], state_bytes: int) -> int:
    """For each task that had clips it holds a mean frame, a blend for each step, and a Gaussian."""
    own, features = shape["channels"] * shape["size"] ** 2 + shape["horizon"], 16 * (shape["channels"] + 1)
    return own * (state_bytes // (4 * (own + features + features**2)))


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
