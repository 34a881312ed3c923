"""`tuned.yaml`: the recipe again, with each method's best settings in its entry."""

import sys
from pathlib import Path

import yaml

from cplvid.config.keys import stack
from cplvid.config.recipe_files import bundled_recipes, extended, find_recipe, recipe_keys
from cplvid.config.recipes import Recipe
from cplvid.config.tuned import FORMAT_VERSION, TunedOn
from cplvid.core.files import atomic
from cplvid.experiment import find_method, load_recipe
from cplvid.records.run import DataRecord
from cplvid.tuning.findings import Findings
from cplvid.tuning.request import Request, as_written, own_keys
from cplvid.tuning.study import for_training


def write_tuned(request: Request, findings: Findings, data: DataRecord, path: Path) -> None:
    """The settings go under the budget that they were found at, and no other budget gets them."""
    changes = {
        key: value for key, value in stack(request.overrides).items() if key not in ("methods", "seeds")
    }
    changes.get("evaluation", {}).pop("max_clips", None)  # it shortens the trials, and must not cut the test
    changes = {key: value for key, value in changes.items() if value != {}}
    recipe = load_recipe(request.source, changes)
    budget = recipe.settings.budget
    # A renamed row whose own key `--set` has replaced would keep a name that no longer fits.
    entries, misnamed = {}, {wish.label for wish in recipe.wishes if wish.overruled(recipe.given)}
    for entry in (entry for entry in recipe.entries if entry.label not in misnamed):
        original = findings.methods.get(find_method(entry.name, entry.settings).trains_as or "")
        inherited = for_training(original.chosen) if original else {}
        entries[entry.label] = as_written(entry.label, entry.name, own_keys(entry) | inherited)
    entries |= {label: as_written(label, one.name, one.chosen) for label, one in findings.methods.items()}
    tuned = {key: value for key, value in changes.items() if key not in ("budget", "data")} | {
        "methods": [*entries.values()]
    }
    keys = extended(
        recipe_keys(file := find_recipe(request.source)), {"budget": budget, "budgets": {budget: tuned}}
    )
    keys["budgets"][budget].pop("data", None)
    keys["tuned_on"] = TunedOn(
        format_version=FORMAT_VERSION,
        name=recipe.data,
        folder=data.folder,
        fingerprint=data.fingerprint,
        budget=budget,
        modules=module_folders(file, recipe),
    ).model_dump(exclude_defaults=True)
    # A key that every recipe needs comes last, so that a file which is cut short is refused.
    keys = {key: value for key, value in keys.items() if key != "data"} | {"data": recipe.data}
    heading = f"# The best on the validation data of {len(findings.tasks)} tasks, as trials.csv records.\n"
    with atomic(path) as partial:
        text = yaml.safe_dump(keys, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110)
        partial.write_text(heading + text, encoding="utf-8")


def module_folders(source: Path, recipe: Recipe) -> list[str]:
    """Return where this command looked for the user's modules, in its order."""
    beside = [] if source in bundled_recipes().values() else [source.parent]
    earlier = map(Path, recipe.tuned_on.modules if recipe.tuned_on else ())
    folders = dict.fromkeys(folder.resolve() for folder in (*beside, Path(), *earlier))
    return [str(folder) for folder in folders if str(folder) in sys.path]
