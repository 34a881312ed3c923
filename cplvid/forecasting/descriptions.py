"""What a method is, in words, from its name and the tables alone."""

from typing import Any

from cplvid.forecasting.catalogue import METHODS, MODELS, STRATEGIES, WORLD_MODELS
from cplvid.forecasting.methods import USUAL_MODEL, parts_of

OURS = {"cpl-plus", "experts", "fade", "action-flow", "action-flow-by-task"}


def description(name: str, world_model: str, replay_form: str = "published") -> dict[str, Any]:
    if named := METHODS.get(name):
        parts, sentences = parts_of(named.parts), [named.about]
    else:
        parts, tables = parts_of(name), {**MODELS, **STRATEGIES}
        parts = [USUAL_MODEL, *parts] if parts[0] in STRATEGIES else parts
        sentences = [
            f"{part}: {tables[part].about if part in tables else 'A custom class'}" for part in parts
        ]
    if stand_in := WORLD_MODELS.get(world_model, {}).get(parts[0]):
        whose = "our model " if stand_in in OURS else ""
        sentences.append(f"Here {whose}{stand_in} takes the place of {parts[0]}")
    if our_replay := "replay" in parts and replay_form != "published":
        sentences.append(f"Here replay has our form, {replay_form}")
    ours = our_replay or bool(OURS & {name, stand_in, *parts})
    return {"about": ". ".join(sentences), "ours": ours, "parts": [part for part in parts if part]}
