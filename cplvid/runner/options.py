"""Refusing a key under `options` that no method reads. The keys inside a nested dict are not checked."""

import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from inspect import getsource

from cplvid.config.entries import Entry
from cplvid.config.recipes import Recipe
from cplvid.core.errors import UserError
from cplvid.core.plugins import load_class
from cplvid.records.run import RunRecord

PREFIX = "options."
NOT_OWN = ("cplvid", "torch", *sys.stdlib_module_names)
COMPOSED = re.compile(r"""options(\[|\.get\()\s*(?!["'][^"']*["']\s*[,)\]])""")  # as options[f"w{task}"]
DUMPED = re.compile(r"model_dump|\.flat\(")  # which gives a copy that is not watched


def option_names(keys: Iterable[str]) -> list[str]:
    return [key.split(".")[1] for key in keys if key.startswith(PREFIX)]


def source_of(method: str) -> str | None:
    """Return the files of the method's own classes and of their bases, or nothing in a notebook."""
    classes = [base for part in method.split("+") if ":" in part for base in load_class(part).__mro__]
    homes = {one.__module__ for one in classes if one.__module__.split(".")[0] not in NOT_OWN}
    try:
        return "\n".join(getsource(sys.modules[home]) for home in homes)
    except (OSError, TypeError):
        return None


def may_read(method: str, name: str, read: Collection[str]) -> bool:
    """A brief check has `read` some keys. The class may ask for others later, which only its source shows."""
    if name in read or (source := source_of(method)) is None:
        return True

    def is_named(key: str) -> bool:
        return bool(re.search(rf"""(["']){re.escape(key)}\1""", source))

    return (
        is_named(name)
        or not all(map(is_named, read))
        or any(one.search(source) for one in (COMPOSED, DUMPED))
    )


def check_before(names: Iterable[str], entries: Sequence[Entry], read: Mapping[str, set[str]]) -> None:
    """`read` has the keys that each entry asked for while it was vetted."""
    for name in names:
        if not any(may_read(entry.name, name, read[entry.label]) for entry in entries):
            raise refusal(name, {entry.label: read[entry.label] for entry in entries})


def check_recipe(recipe: Recipe, entries: Sequence[Entry], read: Mapping[str, set[str]]) -> None:
    # With --methods, or with built-in methods alone, a recipe's options may be for one that is left out.
    has_all = "methods" not in recipe.given and any(":" in entry.name for entry in entries)
    shared = recipe.settings.flat() if has_all else recipe.given
    check_before(option_names(shared), entries, read)
    for entry in entries:
        check_before(option_names(entry.written), [entry], read)


def check_after(names: Iterable[str], runs: Sequence[RunRecord]) -> None:
    """A run that is not finished, or that was resumed, may have read any key."""
    own, read = [run for run in runs if ":" in run.name], dict[str, set[str]]()
    for run in own:
        if run.options_read is None:
            return
        read.setdefault(run.method, set()).update(run.options_read)
    for name in names:
        if not any(name in read[run.method] or DUMPED.search(source_of(run.name) or "") for run in own):
            raise refusal(name, read)


def refusal(name: str, read: Mapping[str, set[str]]) -> UserError:
    nearest = get_close_matches(name, set[str]().union(*read.values()), n=1, cutoff=0)
    mend = f"The nearest key that is read is {PREFIX}{nearest[0]}." if nearest else "Leave it out."
    who = f"{next(iter(read))} never reads" if len(read) == 1 else "None of these methods reads"
    return UserError(f"{who} {PREFIX}{name}. {mend}")
