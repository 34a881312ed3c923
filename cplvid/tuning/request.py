"""From a recipe and the options of `tune` to a study of each method, all checked before any training."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cplvid.config.entries import Entry
from cplvid.config.keys import Keys, dotted, parse_yaml, stack
from cplvid.config.method import BaseMethod
from cplvid.config.recipes import Recipe
from cplvid.config.settings import TEST_TIME_SECTIONS, Space, section_of
from cplvid.core.console import note
from cplvid.core.errors import UserError
from cplvid.experiment import KINDS, load_recipe
from cplvid.runner.lineup import check_entry, entries_of
from cplvid.tuning.search import Search
from cplvid.tuning.study import Study

USUAL_TRIALS = 8
MOST_POINTS = 100_000  # of a space, which is listed whole before each trial


def parse_grid(assignments: Sequence[str]) -> Space:
    grid = {}
    for assignment in assignments:
        key, _, text = assignment.partition("=")
        listed = parse_yaml(f"[{text}]", f"--grid {assignment}")
        if not listed or key.strip() in grid:
            raise UserError(f"--grid takes each key once, as in ewc.weight=1,10, and not '{assignment}'.")
        grid[key.strip()] = listed
    return grid


def own_keys(entry: Entry) -> Keys:
    own = {*entry.keys, *entry.written}
    return {key: value for key, value in entry.settings.flat().items() if key in own}


def as_written(label: str, name: str, keys: Keys) -> Keys | str:
    """Return an entry as a recipe has it."""
    extras = ({} if label == name else {"as": label}) | ({"set": keys} if keys else {})
    return {"name": name, **extras} if extras else name


@dataclass(frozen=True)
class Request:
    source: str | Path  # the recipe, as the user named it
    overrides: Keys
    grid: Space
    trials: int | None

    def recipe(self, **keys: object) -> Recipe:
        return load_recipe(self.source, self.overrides | {"split": "val"} | keys)

    def entry_with(self, entry: Entry, keys: Keys) -> Entry:
        recipe = self.recipe(methods=[as_written(entry.label, entry.name, keys)])
        check_entry(recipe.entries[0], KINDS[recipe.settings.kind].benchmark)
        return recipe.entries[0]

    def space(self, entry: Entry, method: BaseMethod) -> Space:
        """A grid takes the place of what the method declares. Either loses the keys that cannot vary."""
        pinned = dotted(stack(self.overrides))
        return {
            key: values
            for key, values in (self.grid or method.search).items()
            if method.reads(key, entry.settings) and not {key, section_of(key)} & pinned.keys()
        }

    def studies(self, out: Path) -> list[Study]:
        recipe, studies = self.recipe(), dict[str, Study]()
        benchmark = KINDS[recipe.settings.kind].benchmark
        if both := [key for key in self.grid if key in recipe.given]:
            raise UserError(f"This command fixes {both[0]} for every trial, so --grid cannot vary it.")
        for entry in entries_of(recipe, benchmark)[1:]:
            method = benchmark.find_method(entry.name, entry.settings)
            space, original = self.space(entry, method), studies.get(method.trains_as or "")
            if original:
                space = {key: space[key] for key in space if section_of(key) in TEST_TIME_SECTIONS}
            if space:
                search, entry_with = self.search(entry, space), partial(self.entry_with, entry)
                studies[entry.label] = Study(entry.label, own_keys(entry), entry_with, search, out, original)
            else:
                note(f"{entry.label} has nothing of its own to tune.")
        searched = {key for study in studies.values() for key in study.search.ladders}
        if unused := [key for key in self.grid if key not in searched]:
            raise UserError(f"None of these methods can change {unused[0]}. Correct --grid or --methods.")
        if not studies:
            raise UserError(
                "None of these methods declares a key to tune that --set leaves free. Use --grid."
            )
        return list(studies.values())

    def search(self, entry: Entry, space: Space) -> Search:
        own, current = own_keys(entry), entry.settings.flat()
        if self.grid:
            search = Search.of(space, {}, self.trials)
        else:
            start = {key: current[key] for key in space if key in current}
            search = Search.of(space, start, self.trials or USUAL_TRIALS)
        if search.size > MOST_POINTS:
            raise UserError(f"{entry.label} has over {MOST_POINTS:,} settings to try. Name fewer values.")
        for key, values in search.ladders.items():
            for value in values:
                self.entry_with(entry, own | search.values(search.start) | {key: value})
        return search
