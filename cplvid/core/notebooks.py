"""The source of a notebook's class, which has no file. IPython keeps the source of each function."""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType


def texts_of(value: object, module: str, seen: set[int]) -> Iterator[str]:
    """Yield the source of a class or function, and of the functions and plain values that it reads."""
    value = getattr(value, "fget" if isinstance(value, property) else "__wrapped__", value)
    if isinstance(value, int | float | str):
        yield repr(value)
    elif isinstance(value, tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts_of(part, module, seen)
    elif getattr(value, "__module__", None) == module and id(value) not in seen:
        seen.add(id(value))
        if inspect.isclass(value):
            members = [one for name, one in vars(value).items() if callable(one) or not name.startswith("__")]
            yield from texts_of((*value.__bases__, *members), module, seen)
        elif inspect.isfunction(value):
            with suppress(OSError):  # it was generated, as a dataclass's methods are
                yield (text := inspect.getsource(value))
                read = set(names_in(value.__code__)) & set(re.findall(r"(?<![.\w])\w+", text))
                yield from texts_of(tuple(map(value.__globals__.get, sorted(read))), module, seen)


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from names_in(inner)
