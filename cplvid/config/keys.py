"""Keys as users write them, in YAML and after `--set`, and how layers of them stack."""

import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from cplvid.core.errors import UserError

Keys = dict[str, Any]
NO_BREAK_SPACE = "\u00a0"


class NoRepeatsLoader(yaml.SafeLoader):
    """PyYAML lets the second of two equal keys win in silence, which would drop a whole section."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in names[:place]:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                )
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-4 as text, unless it has a point and a sign.
NoRepeatsLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


@cache
def loaded(text: bytes | str) -> Any:
    """`tune` reads the same files for every value that it checks."""
    return yaml.load(text, NoRepeatsLoader)


def parse_yaml(text: bytes | str, origin: str) -> Any:
    try:
        return deepcopy(loaded(text))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        # Text that was copied from a web page has these, and they look like spaces.
        hidden = NO_BREAK_SPACE.encode() in (text.encode() if isinstance(text, str) else text)
        hint = " It holds a no-break space, which YAML does not take for a space." if hidden else ""
        raise UserError(f"{origin}{line} is not valid YAML: {error.problem}.{hint}") from error
    except yaml.YAMLError as error:
        raise UserError(f"{origin} is not text that YAML can read. Save it as UTF-8.") from error
    except ValueError as error:
        raise UserError(f"{origin} has a value that looks like a date but is none. Quote it.") from error


def read_keys(path: Path) -> Keys:
    keys = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(keys, dict):
        raise UserError(f"{path} is not a recipe: it should hold lines of `key: value`.")
    return keys


def stack(*layers: Mapping[str, Any]) -> Keys:
    """Merge the layers section by section. A later one wins, and `a.b: 1` is `a: {b: 1}`."""
    stacked: Keys = {}
    for layer in layers:
        for dotted, given in layer.items():
            key, dot, inner = str(dotted).partition(".")
            value = {inner: given} if dot else given
            if isinstance(value, dict):
                below = stacked.get(key)
                value = stack(below if isinstance(below, dict) else {}, value)
            stacked[key] = value
    return stacked


def dotted(keys: Mapping[str, Any]) -> Keys:
    """Return every value of stacked keys by the name that `--set` takes."""
    values: Keys = {}
    for name, value in keys.items():
        values |= {f"{name}.{key}": value[key] for key in value} if isinstance(value, dict) else {name: value}
    return values


def parse_assignments(assignments: Sequence[str], **flags: object) -> Keys:
    """Turn `--set` arguments, whose values are YAML, and the `flags` that were given into overrides."""
    overrides: Keys = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"--set takes key=value, as in training.steps=100, not '{assignment}'.")
        overrides.pop(key.strip(), None)  # so that it also follows a section that was set in between
        overrides[key.strip()] = parse_yaml(value, f"--set {assignment}")
    for key, flag in flags.items():
        if flag is not None and overrides.setdefault(key, flag) != flag:
            raise UserError(f"--{key} and --set {key} disagree. Leave one of them out.")
    return overrides
