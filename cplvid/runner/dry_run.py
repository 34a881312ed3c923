"""What `run --dry-run` prints."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import yaml

from cplvid.config.entries import Entry
from cplvid.config.recipes import FindMethod, Recipe
from cplvid.core.console import say
from cplvid.runner.benchmark import Outline


def show_plan(recipe: Recipe, find_method: FindMethod, outlines: Mapping[str, Outline], out: Path) -> None:
    """The settings are YAML that `run` takes as a recipe, with origins and steps in comments."""
    say("\n".join(settings_lines(recipe, find_method)))
    orders = ", and each seed has its own order" if recipe.settings.shuffle_tasks else ""
    steps = recipe.settings.step_name
    say(f"\n# {steps.title()} on real data for each seed{orders}. Tasks joined by + are learned at once.")
    for label, (visits, schedule) in outlines.items():
        schedule = [one for one in schedule if one.visits]
        stages = (f"{'+'.join(visits[visit] for visit in one.visits)} {one.steps:,}" for one in schedule)
        when = "each" if all(one.scored for one in schedule) and len(schedule) > 1 else "the last"
        say(f"#   {label}: {', '.join(stages)}; scored after {when}")
    total = len(recipe.seeds) * sum(one.steps for _, schedule in outlines.values() for one in schedule)
    if tasks := (keys := recipe.settings.flat()).get("pretrain.tasks"):
        each = keys["training.steps"] if keys["pretrain.steps"] is None else keys["pretrain.steps"]
        say(f"# Before those, each model and seed pretrains once: {'+'.join(tasks)} {len(tasks) * each:,}.")
    say(f"# {len(outlines) * len(recipe.seeds)} runs of at most {total:,} {steps} in all would go to {out}.")


def settings_lines(recipe: Recipe, find_method: FindMethod) -> Iterator[str]:
    def line(key: str, value: object, section: str = "") -> str:
        return f"{inline(key)}: {inline(value)}  # {recipe.origins.get(section + key, 'default')}"

    yield from (line("data", recipe.data), line("seeds", recipe.seeds), "methods:")
    for entry in recipe.entries:
        yield from entry_lines(entry, find_method)
    for key, value in recipe.settings.model_dump(mode="json").items():
        if value and isinstance(value, dict):
            yield from (f"{key}:", *(f"  {line(*inner, f'{key}.')}" for inner in value.items()))
        else:
            yield line(key, value)
    if recipe.tuned_on:
        yield f"tuned_on: {inline(recipe.tuned_on.model_dump(exclude_defaults=True))}"


def entry_lines(entry: Entry, find_method: FindMethod) -> Iterator[str]:
    method, values = find_method(entry.name, entry.settings), entry.settings.flat()
    about = [f"{part} {name}" for part, name in zip(("model", "strategy"), method.parts, strict=True) if name]
    about += [f"always {key}={value}" for key, value in method.fixed.items()] + ["ours"] * method.ours
    is_plain = entry.label == entry.name and not entry.keys
    yield f"- {'' if is_plain else 'name: '}{inline(entry.name)}  # {', '.join(about)}"
    if entry.label != entry.name:
        yield f"  as: {inline(entry.label)}"
    if entry.keys:
        yield "  set:"
    for key in entry.keys:
        yield f"    {inline(key)}: {inline(values[key])}  # {entry.origins.get(key, 'method')}"


def inline(value: object) -> str:
    return yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=math.inf).strip()[1:-1]
