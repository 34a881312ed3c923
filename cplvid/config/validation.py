"""Turning keys into typed settings, with one plain message for the first mistake."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from cplvid.config.keys import Keys, stack
from cplvid.config.settings import CommonSettings
from cplvid.core.errors import UserError

Schema = TypeVar("Schema", bound=CommonSettings)
Schemas = Sequence[type[CommonSettings]]
COMMAND_LINE = "the options given"


def change_settings(settings: Schema, overrides: Mapping[str, Any]) -> Schema:
    unstored = {name: dict(value) for name, value in settings if type(settings).model_fields[name].exclude}
    changed = stack(settings.model_dump(exclude_defaults=True), unstored, overrides)
    return validate(type(settings), changed, COMMAND_LINE)


def validate(schema: type[Schema], keys: Keys, origin: str, others: Schemas = ()) -> Schema:
    """`others` are the kinds that a recipe may have meant to name."""
    try:
        return schema.model_validate(keys)
    except ValidationError as error:
        # A misspelt key is also reported as a missing one, and the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise UserError(f"In {origin}: {explain(first, schema, others)}") from error


def explain(problem: ErrorDetails, schema: type[CommonSettings], others: Schemas) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        kinds = " or ".join(f"`kind: {other.kind_name()}`" for other in others)
        hint = f" Other recipes say {kinds} instead." if others and key == "context" else ""
        return f"the key '{key}' is missing.{hint}"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    known = dotted_keys(schema)
    misplaced = [name for name in known if name.endswith(f".{problem['loc'][-1]}")]
    if problem["type"] == "model_type" and misplaced:  # a section and a key share this name
        return f"{key} is a section, and cannot be {problem['input']!r}. Did you mean '{misplaced[0]}'?"
    if problem["type"] != "extra_forbidden":
        example = ", written as [a, b]" if problem["type"] == "list_type" else ""
        return f"{key} cannot be {problem['input']!r}. {problem['msg']}{example}."
    if key.startswith("methods."):
        return f"a method's entry takes name, as and set, not '{problem['loc'][-1]}'. Settings go under set."
    if key == "replay.form":
        return (
            "there is no key 'replay.form', so leave it out. cpl-full and the strategy replay are the "
            "published form, and cpl-clips and clip-replay are ours. Runs begun with it still resume."
        )
    if meant := [other.kind_name() for other in others if key in other.model_fields]:
        return f"'{key}' is a key of {meant[0]}, whose recipes say `kind: {meant[0]}`."
    as_deep = [name for name in known if name.count(".") == key.count(".")]
    # A shared section's name alone must not make two keys alike.
    alike = [name for name in as_deep if get_close_matches(key.split(".")[-1], name.split(".")[-1:])]
    guesses = misplaced or get_close_matches(key, alike, n=1)
    mend = f"Did you mean '{guesses[0]}'?" if guesses else "docs/reference.md lists the keys."
    return f"there is no key '{key}'. {mend}"


def dotted_keys(schema: type[BaseModel]) -> list[str]:
    keys = []
    for name, field in schema.model_fields.items():
        keys.append(name)
        if isinstance(field.default, BaseModel):
            keys += [f"{name}.{inner}" for inner in dotted_keys(type(field.default))]
    return keys
