"""From a recipe's entries to the records of their runs, with all that can be checked before training."""

import torch

from cplvid.config.entries import Entry
from cplvid.config.recipes import Recipe, usual_settings
from cplvid.config.settings import section_of
from cplvid.core.device import describe
from cplvid.core.errors import UserError
from cplvid.records.run import RunRecord
from cplvid.runner.benchmark import Benchmark


def entries_of(recipe: Recipe, benchmark: type[Benchmark]) -> list[Entry]:
    """Put the baseline first, and a method that can reuse another's training after it."""
    name = recipe.settings.baseline
    entries = [
        Entry(name, name, recipe.settings),
        *(entry for entry in recipe.entries if entry.label != name),
    ]
    for entry in entries:
        method, origin = benchmark.find_method(entry.name), f"In the entry of {entry.label}"
        if entry.label != entry.name and entry.label.casefold() in benchmark.methods:
            raise UserError(f"{origin}: that is a built-in method's name. Choose another after `as`.")
        for key in entry.keys:
            if key in method.fixed:
                raise UserError(
                    f"{origin}: {entry.name} always has {key}={method.fixed[key]}. Leave that key out."
                )
            if section_of(key) in set(entry.settings.own_sections) - set(method.sections):
                raise UserError(f"{origin}: {entry.name} does not read {key}. Leave that key out.")
    return sorted(entries, key=lambda entry: bool(benchmark.find_method(entry.name).trains_as))


def records_of(
    name: str, entries: list[Entry], by_seed: dict[int, Benchmark], device: torch.device
) -> list[RunRecord]:
    first, shared = next(iter(by_seed.values())), []
    usual = usual_settings(first.settings, first.data.name)
    for entry in entries:
        first.vet(entry, device)
        method, departures = first.find_method(entry.name), entry.settings.departures_from(usual)
        shared.append(
            {
                "recipe": name,
                "method": entry.label,
                "implementation": "" if entry.name == entry.label else entry.name,
                "role": method.role,
                "settings": entry.settings,
                "sections": method.sections,
                "own_settings": {
                    key: value for key, value in departures.items() if section_of(key) in method.sections
                },
                "method_keys": entry.keys,
                "hardware": describe(device),
                **first.facts(entry.name, entry.settings),
            }
        )
    return [
        RunRecord(seed=seed, data=one.data, **fields) for seed, one in by_seed.items() for fields in shared
    ]
