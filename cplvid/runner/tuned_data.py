"""A recipe that `tune` wrote runs on the data that it was tuned on, unless the user names other data."""

from dataclasses import replace
from pathlib import Path

from cplvid.config.recipes import Recipe
from cplvid.config.tuned import FORMAT_1_HEADING, TunedOn
from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.data.manifest import MANIFEST, read_manifest
from cplvid.records.run import RunFolder


def with_origin(recipe: Recipe, path: Path) -> Recipe:
    """The first release wrote no `tuned_on`, but the trials beside its file recorded their data."""
    if recipe.tuned_on or not path.read_bytes().startswith(FORMAT_1_HEADING):
        return recipe
    for run in RunFolder.all_in(path.parent / "trials" / "baseline"):
        data, budget = (record := run.read()).data, record.settings.budget
        origin = TunedOn(name=data.name, folder=data.folder, fingerprint=data.fingerprint, budget=budget)
        return replace(recipe, tuned_on=origin)
    return replace(recipe, tuned_on=TunedOn(name="data that it does not record"))


def data_for(recipe: Recipe, named: Path | None) -> Path | None:
    """Return what stands for `--data`. With none, a benchmark looks in its usual place."""
    if not (origin := recipe.tuned_on):
        return named
    if origin.budget not in ("", recipe.settings.budget):
        warn(
            f"{recipe.name} has its tuned settings only at the {origin.budget} budget, so they are not used."
        )
    other = f"{recipe.name} was tuned on {origin.folder or origin.name}, and now runs on"
    if not origin.fingerprint or (not named and recipe.given.get("data", origin.name) != origin.name):
        warn(f"{other} {named or recipe.data}.")
        return named
    if not origin.folder:  # a simulator, or points that are drawn from the seed
        return named
    if named:
        if not holds(named, origin.fingerprint):
            warn(f"{other} other data, in {named}.")
        return named
    for folder in (Path(origin.folder), Path("data", recipe.data)):
        if holds(folder, origin.fingerprint):
            return folder
    raise UserError(
        f"{recipe.name} was tuned on {origin.folder}, where that data is no longer. Name it in --data."
    )


def holds(folder: Path, fingerprint: str) -> bool:
    return (folder / MANIFEST).is_file() and read_manifest(folder).fingerprint == fingerprint
