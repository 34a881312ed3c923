"""Bringing a `run.json` of an earlier format up to date. What it cannot tell stays unknown."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from cplvid.config.keys import dotted, stack
from cplvid.config.renaming import MODELS, current_entry, current_keys, true_parts
from cplvid.records import task_weights

ROLES = dict.fromkeys(("persistence", "random", "chance"), "baseline") | {
    "joint": "joint",
    "single": "single",
}
LPIPS = {"name": "lpips", "label": "LPIPS", "digits": 3, "sign": -1}
# Built-in names, as they were at format 6.
OURS = {"cpl-plus", "experts", "fade", "action-flow", "action-flow-by-task"}
EXPERTS = {"cpl-plus", "single", "experts", "fresh"}
UNKNOWN = {"meta-replay", "meta-replay-uncertainty", "lora", "packnet"}
ONE_LABEL = {"experts", "fresh", "meta-replay", "lora", "packnet"}  # these give their model no task
KEPT = "replay.kept_actions"
REPLAYING_AGENTS = ("cpl-replay", "cpl-explore", "cpl-augment", "cpl-full", "cpl-epsilon")
# The parts that read each section which all methods shared before format 10.
READERS = {
    "mixture": {"cpl-base", "mixture"},
    "action_flow": {"action-flow", "action-flow-by-task"},
    "replay": {"replay", "clip-replay", "rehearsal"},
    "generator": {"replay"},
    "openings": {"clip-replay"},
    **{section: {"experts", "fresh"} for section in ("experts", "appearance")},
}


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    try:
        stored = with_hold_out(stored)
        if isinstance(settings := stored.get("settings"), dict):
            name = stored.get("implementation") or stored.get("method", "")
            stored = stored | {"settings": with_generators_frames(settings, name)}
        version = stored.get("format_version", 10)  # a new record states none
        if version < 5:
            stored = stored | {
                "role": ROLES.get(stored["method"], ""),
                "own_settings": own_settings(stored),
                "metrics": [LPIPS] if stored["settings"].get("evaluation", {}).get("lpips") else [],
            }
        if version < 7 and is_forecasting(stored):
            name = stored.get("implementation") or stored["method"]
            count = forecast_weights(name, stored) if stored.get("finished") else None
            stored = stored | {"forecast_weights": count, "ours": bool(OURS & set(name.split("+")))}
        stored = with_task_weights_kept(stored) if version < 9 else stored
        return with_true_name(stored) if version < 10 and is_forecasting(stored) else stored
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError("This is not the record of a run.") from error


def with_hold_out(stored: dict[str, Any]) -> dict[str, Any]:
    """Before that key, validation on KTH held out ranges. Such a run has trained on every person."""
    settings = stored.get("settings")
    if isinstance(settings, dict) and settings.get("split") == "val" and stored["data"]["name"] == "kth":
        return stored | {"settings": {"hold_out": "ranges"} | settings}
    return stored


def with_generators_frames(settings: dict[str, Any], method: str) -> dict[str, Any]:
    """Before that key, CPL's generator in control learned from any frame of an episode."""
    if settings.get("kind") == "control" and method.startswith(REPLAYING_AGENTS):
        return settings | {"cpl": {"opening_frames": None} | settings["cpl"]}
    return settings


def is_forecasting(stored: dict[str, Any]) -> bool:
    return stored["settings"].get("kind") in (None, "forecasting")


def parts_of(stored: dict[str, Any]) -> list[str]:
    """Return the model and the strategies that ran. A user's class that comes first may be either."""
    keys = dotted(stored["settings"])
    parts = true_parts(stored.get("implementation") or stored["method"], keys)
    is_bare = parts and parts[0] not in MODELS and ":" not in parts[0]
    return [*true_parts("cpl-base", keys), *parts] if is_bare else parts


def with_true_name(stored: dict[str, Any]) -> dict[str, Any]:
    was, keys = stored.get("implementation") or stored["method"], dotted(stored["settings"])
    label, name, _ = current_entry(stored["method"], was, {}, keys)
    keys, recipe_values = current_keys(keys), current_keys(stored.get("method_keys", {}))
    parts = parts_of(stored)
    if name.startswith("cpl-clips") and "evaluation.inference" in recipe_values:  # the name now says it
        keys["evaluation.inference"] = recipe_values.pop("evaluation.inference")
    read = [section for section, readers in READERS.items() if readers & {*parts} or ":" in name]
    # The robot recipes kept all actions for every method. That is now a tuned value of those that replay.
    if keys.get("world_model") == "action-flow" and keys.get(KEPT) == 1 and KEPT not in recipe_values:
        (recipe_values if "replay" in read else keys)[KEPT] = 0.07
    known = ":" in name and ":" not in parts[0]  # today's tables describe the built-in methods
    return stored | {
        "method": label,
        "implementation": "" if name == label else name,
        "formerly": "" if name == was else was,
        "settings": stack({key: value for key, value in stored["settings"].items() if value == {}}, keys),
        "sections": [*stored.get("sections", ()), *read],
        "method_keys": {
            key: value
            for key, value in recipe_values.items()
            if key.partition(".")[0] not in READERS.keys() - read
        },
        **({"model": parts[0], "strategy": "+".join(parts[1:])} if known else {}),
    }


def with_task_weights_kept(stored: dict[str, Any]) -> dict[str, Any]:
    """A user's class may have kept data, or run fused attention, that no count saw."""
    name, kind = stored.get("implementation") or stored["method"], stored["settings"].get("kind")
    if kind == "posterior" or stored.get("kept_bytes") is None:
        return stored
    now: dict[str, int | None]
    if ":" in name:
        now = dict.fromkeys(("kept_bytes", "train_flops", "score_flops"))
    elif kind == "control" and name == "single":
        one = stored["parameters"] // len(stored["data"]["tasks"])
        now = {"parameters": one, "kept_bytes": stored["state_bytes"] - 4 * one}
    else:
        each = agents_task_weights(name, stored) if kind == "control" else models_task_weights(stored)
        # Where tasks return or are hidden, the record does not say how many the model took them for.
        hidden = stored["settings"].get("schedule", {}).get("boundaries") == "hidden"
        known = not (each and (hidden or stored["data"].get("order")))
        later = 4 * each * (len(stored["data"]["tasks"]) - 1)
        now = {"kept_bytes": stored["kept_bytes"] + later if known else None}
    superseded = {key: stored[key] for key in now if stored.get(key) not in (None, now[key])}
    return stored | now | {"superseded": superseded}


def models_task_weights(stored: dict[str, Any]) -> int:
    settings, shape, parts = stored["settings"], stored["data"]["shape"], parts_of(stored) or [""]
    if parts[0] not in ("mixture", "action-flow-by-task") or ONE_LABEL & set(parts):
        return 0
    pixels = shape["size"] * (shape.get("other_width") or shape["size"])
    if parts[0] == "mixture":
        return task_weights.in_mixture(settings["mixture"], pixels)
    return task_weights.in_action_flow(
        settings["action_flow"], pixels, shape["channels"], shape["action_size"]
    )


def agents_task_weights(name: str, stored: dict[str, Any]) -> int:
    settings = stored["settings"]
    replays = name.startswith(REPLAYING_AGENTS)
    gains = name in ("cpl-base", "joint") or (name == "dreamer-ewc" and settings["ewc"].get("task_gains"))
    count = task_weights.in_dreamer(settings["dreamer"]) if replays or gains else 0
    if replays and settings["cpl"]["first_frames"] == "generated":
        count += task_weights.in_generator(settings["generator"], stored["data"]["shape"]["size"] ** 2)
    return count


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
