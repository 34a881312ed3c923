"""A recipe's `tuned` settings: what a method gets wherever it is named, unless the user says otherwise."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import Field

from cplvid.config.keys import Keys, dotted, stack
from cplvid.config.settings import Section, section_of

# Only the published form of replay reads these, so whoever sets one means that form.
OF_PUBLISHED_REPLAY = {"replay.every", "generator"}
HEADING = "# Tuned on the validation data"  # how each tuned.yaml starts


class Tuned(Section):
    methods: list[str] = Field(min_length=1)
    set: Keys


class TunedOn(Section):
    """What `tune` notes in the recipe that it writes."""

    name: str  # the recipe's `data`
    folder: str = ""  # of prepared data
    fingerprint: str = ""
    budget: str = ""
    modules: list[str] = Field(default=[])  # the folders in which the user's modules were looked for


def yielding(keys: Keys, to: Mapping[str, Any]) -> Keys:
    """Return the tuned `keys` that a later layer leaves in force."""
    named = set(dotted(stack(to)))
    if OF_PUBLISHED_REPLAY & {*named, *map(section_of, named)}:
        named.add("replay.form")
    return {key: value for key, value in dotted(stack(keys)).items() if key not in named}


def keys_for(method: str, tuned: Iterable[Tuned], *later: Keys) -> Keys:
    return yielding(stack(*(one.set for one in tuned if method in one.methods)), stack(*later))


def inherited_under(keys: Keys, later: Keys) -> Keys:
    """Return a valid recipe's `keys`, with its tuned settings giving way to those of `later`."""

    def section(own: Keys, above: Keys) -> Keys:
        tuned = [one | {"set": yielding(one["set"], above)} for one in own.get("tuned", [])]
        return own | ({"tuned": tuned} if tuned else {})

    later = stack(later)
    by_budget = later["budgets"] if isinstance(later.get("budgets"), dict) else {}
    budgets = {
        name: section(own, stack(later, above if isinstance(above := by_budget.get(name), dict) else {}))
        for name, own in keys.get("budgets", {}).items()
    }
    return section(keys, later) | ({"budgets": budgets} if budgets else {})


def untuned(keys: Keys) -> Keys:
    return {
        key: untuned(value) if isinstance(value, dict) else value
        for key, value in keys.items()
        if key != "tuned"
    }
