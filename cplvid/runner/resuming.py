"""Going on in a folder that an earlier cplvid began, whose bundled recipes and names may have been others."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cplvid.config.entries import Entry, entry_of, folder_name
from cplvid.config.keys import Keys
from cplvid.config.recipes import Recipe
from cplvid.config.settings import CommonSettings
from cplvid.config.validation import change_settings
from cplvid.core import ranks
from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.records.code import Code
from cplvid.records.run import UNCOMPARED, RunFolder, RunRecord

ORIGIN = "run.json"


def as_begun(recipe: Recipe, out: Path) -> Recipe:
    """Return the recipe with the names and settings of those runs. What the user states still wins."""
    recipe = replace(recipe, kept_inits=ranks.on_leader(lambda: kept_inits(out)))
    if not (runs := ranks.on_leader(lambda: earlier_runs(recipe, out))):
        return recipe
    baseline = next((run for run in runs if run.is_baseline), None)
    kept = begun_values(baseline, recipe.settings, recipe.stated) if baseline else {}
    shared, entries, all_kept = change_settings(recipe.settings, kept), dict[str, Entry](), dict(kept)
    for entry in (entry for entry in recipe.entries if entry.label != shared.baseline):
        name, label, formerly = entry.name, entry.label, ""
        own = {key: value for key, value in kept.items() if key not in entry.keys}
        if run := run_of(entry, runs):
            name, label, formerly = run.name, run.method, run.formerly
            tuned = [*entry.keys, *run.method_keys] if "tuned" in recipe.stated else []
            own = begun_values(run, entry.settings, {*recipe.stated, *entry.written, *tuned})
            all_kept |= own
        if name != entry.name:
            warn(
                f"{out / folder_name(entry.label)} holds the method that is now called {name}, and goes on "
                f"as that. For today's {entry.name}, choose another --out."
            )
        begun = entry_of(label, name, change_settings(entry.settings, own), shared)
        origins = {**entry.origins, **dict.fromkeys(own, ORIGIN)}
        # Where a run's former name and its true one are both asked for, the true one has its keys.
        if label not in entries or name == entry.name:
            entries[label] = replace(begun, written=entry.written, origins=origins, formerly=formerly)
    if all_kept:
        values = ", ".join(f"{key}={value}" for key, value in all_kept.items())
        warn(f"These runs go on as they were begun, with {values}. For today's recipe, choose another --out.")
    origins = {**recipe.origins, **dict.fromkeys(kept, ORIGIN)}
    return replace(recipe, settings=shared, entries=[*entries.values()], origins=origins)


def kept_inits(out: Path) -> dict[str, Path]:
    """Return the runs' copies of their `init` by its hash, and by its name if no file or folder has that."""
    kept: dict[str, Path] = {}
    for folder in (folder for folder in RunFolder.all_in(out) if folder.init.exists()):
        with suppress(UserError):
            record = folder.read()
            names = (record.settings.flat()["init"], record.start.init) if record.start else ()
            kept |= {name: folder.init for name in names if not Path(name).expanduser().exists()}
    return kept


def earlier_runs(recipe: Recipe, out: Path) -> list[RunRecord]:
    runs, now = [], Code.of()
    for folder in RunFolder.all_in(out):
        with suppress(UserError):  # whatever needs the run will name its fault
            runs.append(folder.read(type(recipe.settings)))
    return [
        run
        for run in runs
        if run.kind == recipe.settings.kind and (run.stated is None or not now.same_release(run.code[0]))
        if all(getattr(run.settings, key) == getattr(recipe.settings, key) for key in ("budget", "split"))
        if run.recipe == recipe.name
    ]


def run_of(entry: Entry, runs: list[RunRecord]) -> RunRecord | None:
    alike = (run for run in runs if entry.name in (run.name, run.formerly))
    return next(
        (run for run in alike if folder_name(entry.label) in (run.home, folder_name(run.method))), None
    )


def begun_values(run: RunRecord, asked: CommonSettings, stated: Collection[str]) -> Keys:
    """Return the run's values that differ, of the keys that the user stated neither then nor now."""
    stated = {*stated, *(run.stated or ()), *CommonSettings.model_fields, *UNCOMPARED}
    return {key: value for key, value in run.settings.departures_from(asked).items() if key not in stated}
