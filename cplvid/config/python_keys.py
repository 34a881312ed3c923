"""From what a Python program gives, such as classes, to the keys of a recipe."""

from collections.abc import Mapping, Sequence
from typing import Any

from cplvid.config.keys import stack

Named = str | type | tuple[str | type, ...]  # a tuple is a model and its strategies
Listed = Named | Mapping[str, Any]  # a mapping is an entry, with "name" and optionally "as" and "set"


def keys_of(overrides: Mapping[str, Any] | None, methods: Sequence[Listed] | None = None) -> dict[str, Any]:
    """Return the overrides, with each class of a method, metric or simulator written as a recipe names it."""
    keys = stack(overrides or {}, {} if methods is None else {"methods": list(methods)})
    for section, key in ((keys, "methods"), (keys.get("evaluation"), "metrics")):
        if isinstance(section, dict) and isinstance(section.get(key), list | tuple):
            section[key] = [name_of(one) for one in section[key]]
    if isinstance(planning := keys.get("planning"), dict) and "simulator" in planning:
        planning["simulator"] = name_of(planning["simulator"])
    return keys


def name_of(given: Any) -> Any:
    if isinstance(given, Mapping):
        return {key: name_of(value) if key == "name" else value for key, value in given.items()}
    if isinstance(given, tuple):
        return "+".join(map(name_of, given))
    return f"{given.__module__}:{given.__name__}" if isinstance(given, type) else given
