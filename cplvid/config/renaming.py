"""The true names of forecasting methods in files from before 0.2, when two keys changed what a name ran.

`world_model: action-flow` replaced the paper's networks, and `replay.form: openings` replaced its replay.
"""

import re
from pathlib import Path

from cplvid.config.keys import Keys, dotted, stack
from cplvid.core.console import warn

# The tables of that time. A name that is in neither is a strategy, or a user's class.
MODELS = (
    *("cpl-base", "mixture", "action-flow", "action-flow-by-task"),
    *("predrnn", "svg", "phydnet", "simvp", "diffusion"),
)
PARTS = {
    **dict.fromkeys(("persistence", "fade"), ""),
    **dict.fromkeys(("cpl-full", "cpl-full-random", "cpl-full-adapt"), "mixture+replay"),
    "predrnn-lwf": "predrnn+lwf",
    "predrnn-ewc": "predrnn+ewc",
    "cpl-base-ewc": "cpl-base+ewc",
    "cpl-base-replay": "cpl-base+replay",
    "cpl-plus": "experts",
    "meta-replay-uncertainty": "meta-replay",
    "single": "fresh",
}
STAND_INS = {"cpl-base": "action-flow", "mixture": "action-flow-by-task"}


def true_parts(name: str, keys: Keys) -> list[str]:
    """Return the parts that ran under the dotted `keys`. A strategy that was named alone stays alone."""
    parts = [part for part in re.split(r"\+(?=[^+])", PARTS.get(name, name)) if part]
    swaps = STAND_INS if keys.get("world_model") == "action-flow" else {}
    swaps = swaps | ({"replay": "clip-replay"} if keys.get("replay.form") == "openings" else {})
    return [swaps.get(part, part) for part in parts]


def true_name(name: str, keys: Keys) -> str:
    parts = true_parts(name, keys)
    variant = name.removeprefix("cpl-full") if name.startswith("cpl-full") else ""
    weighted = name.startswith("cpl-full") and keys.get("evaluation.inference") == "weighted"
    if weighted and parts == ["mixture", "clip-replay"]:
        return f"cpl-clips{variant}"
    if parts == true_parts(name, {}) and not weighted:
        return name
    return "finetune" if parts == ["action-flow"] else "+".join(parts) + variant


def current_keys(keys: Keys) -> Keys:
    """Take dotted keys. `world_model: mixture` made a strategy that was named alone train cpl-base."""
    renamed = {"world_model": "cpl-base"} if keys.get("world_model") == "mixture" else {}
    return {key: value for key, value in keys.items() if key != "replay.form"} | renamed


def current_entry(label: str, name: str, own: Keys, shared: Keys) -> tuple[str, str, Keys]:
    """Return an entry's label, name and own keys as they are written now."""
    true, keys = true_name(name, shared | own), shared | own
    unread = "generator." if keys.get("replay.form") == "openings" else "openings."
    own = {key: value for key, value in current_keys(own).items() if not key.startswith(unread)}
    if true.startswith("cpl-clips"):
        own.pop("evaluation.inference", None)
    return true if label == name else label, true, own


def current_tuned_recipe(keys: Keys, path: Path) -> Keys:
    """Bring a tuned.yaml of format 1 up to date. Each of its entries holds all of its own values."""
    if keys.get("kind", "forecasting") != "forecasting":
        return keys
    renamed = {}

    def section(own: Keys) -> Keys:
        shared = dotted(stack(keys, own))

        def entry(one: Keys | str) -> Keys:
            one = {"name": one} if isinstance(one, str) else one
            tuned = (item["set"] for item in shared.get("tuned", []) if one["name"] in item["methods"])
            values = dotted(stack(*tuned, one.get("set", {})))
            label, name, values = current_entry(one.get("as") or one["name"], one["name"], values, shared)
            if own is keys["budgets"][keys["budget"]] and name != one["name"]:
                renamed[one["name"]] = name
            return {"name": name, "set": values} | ({"as": label} if "as" in one else {})

        lists = {"methods": [entry(one) for one in own["methods"]]} if "methods" in own else {}
        if "tuned" in own:
            entries = [entry(name) for item in own["tuned"] for name in item["methods"]]
            lists["tuned"] = [{"methods": [one["name"]], "set": one["set"]} for one in entries]
        return stack(current_keys(dotted(own))) | lists

    current = section(keys) | {
        "budgets": {name: section(own) for name, own in keys.get("budgets", {}).items()}
    }
    if renamed:
        warn(f"In {path.name}, {'; '.join(f'{was} is now {now}' for was, now in renamed.items())}.")
    return current
