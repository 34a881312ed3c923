"""What `run --dry-run` prints."""

from collections.abc import Mapping
from pathlib import Path

import yaml

from cplvid.config.recipes import Recipe
from cplvid.core.console import say
from cplvid.runner.benchmark import Outline


def show_plan(recipe: Recipe, outlines: Mapping[str, Outline], out: Path) -> None:
    """The settings are YAML that `run` takes as a recipe, and the steps are comments after it."""
    methods = [
        {"name": entry.name}
        | ({"as": entry.label} if entry.label != entry.name else {})
        | ({"set": {key: entry.settings.flat()[key] for key in entry.keys}} if entry.keys else {})
        for entry in recipe.entries
    ]
    lineup = {"data": recipe.data, "methods": [one if len(one) > 1 else one["name"] for one in methods]}
    keys = lineup | {"seeds": recipe.seeds} | recipe.settings.model_dump(mode="json")
    if recipe.tuned_on:
        keys["tuned_on"] = recipe.tuned_on.model_dump(exclude_defaults=True)
    say(yaml.safe_dump(keys, sort_keys=False, allow_unicode=True).rstrip())
    orders = ", and each seed has its own order" if recipe.settings.shuffle_tasks else ""
    steps = recipe.settings.step_name
    say(f"\n# {steps.title()} on real data for each seed{orders}. Tasks joined by + are learned at once.")
    for label, (visits, schedule) in outlines.items():
        stages = (f"{'+'.join(visits[visit] for visit in one.visits)} {one.steps:,}" for one in schedule)
        when = "each" if all(one.scored for one in schedule) and len(schedule) > 1 else "the last"
        say(f"#   {label}: {', '.join(stages)}; scored after {when}")
    total = len(recipe.seeds) * sum(one.steps for _, schedule in outlines.values() for one in schedule)
    say(f"# {len(outlines) * len(recipe.seeds)} runs of at most {total:,} {steps} in all would go to {out}.")
