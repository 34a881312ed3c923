"""Tuned values, which belong to a model and a strategy, however a method's name spells them."""

from collections.abc import Collection, Iterable
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from cplvid.config.keys import Keys, dotted, read_keys, stack
from cplvid.config.settings import Section
from cplvid.core.files import bundled

FORMAT_VERSION = 2  # of tuned.yaml
FORMAT_1_HEADING = b"# Tuned on the validation data"  # format 1 stated no version, and started so


class Tuned(Section):
    methods: list[str] = Field(min_length=1)
    set: Keys


class TunedOn(Section):
    """What `tune` notes in the recipe that it writes."""

    format_version: int = Field(default=1, le=FORMAT_VERSION)
    name: str  # the recipe's `data`
    folder: str = ""  # of prepared data
    fingerprint: str = ""
    budget: str = ""
    modules: list[str] = Field(default=[])  # the folders in which the user's modules were looked for


def listed(tuned: Any) -> Any:
    """A name stands for a bundled file, which holds the values by model and then by strategy."""
    if not isinstance(tuned, str):
        return tuned
    files = {path.stem: path for path in sorted((bundled("recipes") / "tuned").glob("*.yaml"))}
    if tuned not in files:
        raise ValueError(f"tuned takes a list, or one of {', '.join(files)}, and not '{tuned}'.")
    return [
        {"methods": [f"{model}+{strategy}"], "set": keys}
        for model, strategies in read_keys(files[tuned]).items()
        for strategy, keys in strategies.items()
    ]


TunedValues = Annotated[list[Tuned], BeforeValidator(listed)]


def without(tuned: Iterable[Keys] | str, named: Collection[str]) -> Any:
    """Return a valid recipe's `tuned` without the `named` keys."""
    values = [(one, dotted(stack(one["set"]))) for one in listed(tuned)]
    if not any(key in named for _, keys in values for key in keys):
        return tuned
    return [one | {"set": {key: keys[key] for key in keys if key not in named}} for one, keys in values]
