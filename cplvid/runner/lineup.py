"""From a recipe's entries to the records of their runs, with all that can be checked before training."""

import torch

from cplvid.config.entries import Entry
from cplvid.config.method import BaseMethod
from cplvid.config.options import noting_reads
from cplvid.config.recipes import Recipe, usual_settings
from cplvid.config.settings import section_of
from cplvid.core.console import warn
from cplvid.core.device import describe, processor
from cplvid.core.errors import UserError
from cplvid.core.memory import explaining_lack_of_memory
from cplvid.core.products import fastest_products
from cplvid.records.code import Code
from cplvid.records.run import RunRecord
from cplvid.runner.benchmark import Benchmark
from cplvid.runner.command_line import check_rows


def entries_of(recipe: Recipe, benchmark: type[Benchmark]) -> list[Entry]:
    """Put the baseline first, and a method that can reuse another's training after it."""
    name = recipe.settings.baseline
    others = [entry for entry in recipe.entries if entry.label != name]
    for entry in others:
        check_entry(entry, benchmark)
    check_rows(recipe, benchmark.find_method)
    others.sort(key=lambda entry: bool(benchmark.find_method(entry.name, entry.settings).trains_as))
    return [Entry(name, name, recipe.settings), *others]


def check_entry(entry: Entry, benchmark: type[Benchmark]) -> None:
    method, origin = benchmark.find_method(entry.name, entry.settings), f"In the entry of {entry.label}"
    if entry.label != entry.name and names_another(entry, method, benchmark):
        raise UserError(f"{origin}: that is a built-in method's name. Choose another after `as`.")
    for key in (key for key in entry.written if key in entry.keys):
        if key in method.fixed:
            raise UserError(f"{origin}: {entry.name} always has {key}={method.fixed[key]}. Leave that out.")
        if not method.reads(key, entry.settings):
            raise UserError(f"{origin}: {entry.name} does not read {key}. Leave that out.")


def names_another(entry: Entry, method: BaseMethod, benchmark: type[Benchmark]) -> bool:
    """A strategy's name alone may label that strategy on any model, or a user's own version of it."""
    try:
        named = benchmark.find_method(label := entry.label.casefold(), entry.settings)
    except UserError:
        return False
    if label in benchmark.methods or "world_model" in named.unread:
        return named.identity != method.identity
    return ":" not in entry.name and named.parts[1] != method.parts[1]


def warn_of_unread_keys(recipe: Recipe, benchmark: type[Benchmark]) -> None:
    settings, keys = recipe.settings, [key for key in recipe.given if section_of(key) != "options"]
    if "world_model" in recipe.stated and "world_model" in settings.model_dump(exclude_defaults=True):
        keys.append("world_model")  # it once changed what cpl-base and cpl-full ran
    methods = [
        benchmark.find_method(one.name, one.settings)
        for one in recipe.entries
        if one.name != settings.baseline
    ]
    read = {key for key in keys for one in methods if one.reads(key, settings) or key in one.fixed}
    if methods and (unread := [key for key in dict.fromkeys(keys) if key not in read]):
        warn(f"None of these methods reads {' or '.join(unread)}.")


def validate(
    entries: list[Entry], by_seed: dict[int, Benchmark], device: torch.device
) -> dict[str, set[str]]:
    """Refuse a method that cannot work. Return the options that each has asked for meanwhile."""
    first, read = next(iter(by_seed.values())), {}
    for entry in entries:
        with explaining_lack_of_memory(first.data.frame_size), noting_reads() as read[entry.label]:
            first.validate(entry, device)
    return read


def records_of(
    recipe: Recipe, entries: list[Entry], by_seed: dict[int, Benchmark], device: torch.device
) -> list[RunRecord]:
    """Call `validate` first."""
    first, records = next(iter(by_seed.values())), []
    usual = usual_settings(first.settings, first.data.name)
    for entry in entries:
        method, unusual = first.find_method(entry.name, entry.settings), entry.settings.departures_from(usual)
        record = RunRecord(
            recipe=recipe.name,
            method=entry.label,
            implementation="" if entry.name == entry.label else entry.name,
            formerly=entry.formerly,
            role=method.role,
            seed=0,
            settings=entry.settings,
            sections=list(method.sections),
            own_settings={key: unusual[key] for key in unusual if section_of(key) in method.sections},
            method_keys=entry.keys,
            stated=sorted({*recipe.stated, *entry.written}),
            data=first.data,
            hardware=describe(device),
            processor=processor(),
            products=fastest_products() if device.type == "cpu" else "default",
            code=[Code.of(entry.name, entry.settings.kind, *method.parts)],
        )
        records.append(
            record.model_copy(update=first.description(record) | first.facts(entry.name, entry.settings))
        )
    return [
        by_seed[seed].pinned(one.model_copy(update={"seed": seed, "data": by_seed[seed].data}))
        for seed in by_seed
        for one in records
    ]
