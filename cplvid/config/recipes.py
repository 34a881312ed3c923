"""Reading a recipe. Of its four layers of settings the last wins: budget, recipe, method, command line."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Generic

from pydantic import Field, NonNegativeInt, create_model

from cplvid.config.entries import Entry, EntryKeys, Wish, distinct, resolve
from cplvid.config.keys import Keys, dotted, stack
from cplvid.config.method import BaseMethod
from cplvid.config.recipe_files import budget_keys, bundled_recipes, find_recipe, recipe_keys, stated_in
from cplvid.config.settings import CommonSettings, Section
from cplvid.config.tuned import TunedOn, TunedValues
from cplvid.config.validation import COMMAND_LINE, Schema, Schemas, change_settings, validate
from cplvid.core.errors import UserError
from cplvid.core.plugins import look_in

FindMethod = Callable[[str, Any], BaseMethod]  # from a name and the settings


class Lineup(Section):
    """The keys of a recipe that are not settings."""

    data: str  # a prepared folder under data/, a control suite or function, or a toy problem
    # Names, or entries of `name`, `as` and `set`; the baseline is always added.
    methods: list[EntryKeys] = Field(min_length=1)
    seeds: list[NonNegativeInt] = Field(default=[0], min_length=1)  # each method is run once with each
    tuned: TunedValues = Field(default=[])  # entries of `methods` and `set`, or a bundled file's name
    tuned_on: TunedOn | None = None  # the data, the budget and the module folders that `tune` noted
    budgets: dict[str, Keys] = Field(default={})  # keys that apply under one budget only


@dataclass(frozen=True)
class Recipe(Generic[Schema]):
    name: str
    data: str
    entries: list[Entry[Schema]]
    seeds: list[int]
    settings: Schema
    given: Keys = field(default_factory=dict)  # the dotted keys of the command line
    stated: frozenset[str] = frozenset()  # those, and the keys in a user's own file
    origins: Mapping[str, str] = field(default_factory=dict)  # the layer of each key that is no default
    wishes: tuple[Wish, ...] = ()  # of its entries, and of those that `--methods` left out
    tuned_on: TunedOn | None = None
    kept_inits: Mapping[str, Path] = field(default_factory=dict)  # copies that stand in for lost sources

    @property
    def methods(self) -> list[str]:
        return [entry.label for entry in self.entries]

    @property
    def default_out(self) -> Path:
        return Path("runs", f"{self.name}-{self.settings.budget}")


def read_recipe(
    recipe: str | Path,
    overrides: Mapping[str, Any] | None,
    schemas: Schemas,
    find_method: FindMethod | None = None,
) -> Recipe:
    """Read a recipe by path, or a bundled one by name. `overrides` has dotted keys, as `--set` takes.

    Without `find_method`, only the shared settings are read, and there are no entries.
    """
    path = find_recipe(recipe)
    own, changes = recipe_keys(path), stack(overrides or {})
    if "budgets" in changes:
        raise UserError("--set applies under any budget, so name the key without `budgets`.")
    schema = schema_for(own, schemas, path)
    others = [] if "kind" in own else [other for other in schemas if other is not schema]

    # Each layer is checked as it is added, so that a message can say where the mistake is.
    def checked(origin: str, *layers: Keys) -> Any:
        return validate(with_lineup(schema), stack(*layers), origin, others)

    budgets = checked(path.name, own).budgets
    for name, keys in budgets.items():
        origin = f"{path.name}, under budgets.{name}"
        if keys.keys() & {"budget", "budgets"}:
            raise UserError(f"In {origin}: a budget cannot be chosen here. Move that key to the top.")
        checked(origin, budget_keys(name, schema), own, keys)
    chosen = checked(COMMAND_LINE, own, changes)
    layers = {
        f"budget {chosen.budget}": stack(
            schema.defaults_for(chosen.data), budget_keys(chosen.budget, schema)
        ),
        f"recipe {path.stem}": stack(own, budgets.get(chosen.budget, {})),
        "command line": changes,
    }
    *below, _ = layers.values()
    whole, keys = checked(COMMAND_LINE, *layers.values()), without_lineup(stack(*layers.values()))
    shared = Recipe(
        name=path.stem,
        data=whole.data,
        entries=[],
        seeds=list(dict.fromkeys(whole.seeds)),
        settings=validate(schema, keys, COMMAND_LINE),
        given=dotted(changes),
        stated=frozenset({*dotted(changes), *stated_in(path, chosen.budget)}),
        origins={key: origin for origin, layer in layers.items() for key in dotted(layer)},
        tuned_on=whole.tuned_on,
    )
    if path not in bundled_recipes().values():
        look_in(path.parent)
    for folder in ("", *whole.tuned_on.modules) if whole.tuned_on else ():
        look_in(Path(folder))
    if not find_method:
        return shared
    for one in whole.tuned:
        validate(schema, stack(keys, one.set), f"the tuned settings of {one.methods[0]}")
    listed = {one.label: one for one in checked(path.name, *below).methods} if "methods" in changes else {}
    entries = distinct(as_listed(one, listed, shared.settings, find_method) for one in whole.methods)
    names, given = {one.name for one in entries}, without_lineup(changes)

    def tuned_for(entry: EntryKeys) -> Keys:
        settings = validate(schema, stack(keys, entry.set, given), f"the entry of {entry.label}")
        method = find_method(entry.name, settings)
        alike = (
            one.set
            for one in whole.tuned
            if method.parts in [find_method(name, settings).parts for name in one.methods]
        )
        return {key: value for key, value in dotted(stack(*alike)).items() if method.reads(key, settings)}

    rows = {one.label: one for one in (*listed.values(), *entries) if one.name in names}
    tuned = {label: tuned_for(one) for label, one in rows.items()}
    return replace(
        shared,
        entries=[resolve(one, keys, tuned[one.label], given, shared.settings) for one in entries],
        wishes=tuple(
            Wish(label, one.name, dotted(stack(tuned[label], one.set))) for label, one in rows.items()
        ),
    )


def as_listed(
    asked: EntryKeys, listed: Mapping[str, EntryKeys], settings: CommonSettings, find_method: FindMethod
) -> EntryKeys:
    """A plain name in --methods means the recipe's entry of that label, or of another spelling of it."""
    if asked.set or asked.alias:
        return asked
    if asked.name in listed:
        return listed[asked.name]
    for one in (one for one in listed.values() if one.set and not one.alias and ":" not in one.name):
        its = change_settings(settings, one.set)
        if find_method(asked.name, settings).identity == find_method(one.name, its).identity:
            return asked.model_copy(update={"set": one.set})
    return asked


def without_lineup(keys: Keys) -> Keys:
    return {key: value for key, value in keys.items() if key not in Lineup.model_fields}


def schema_for(keys: Keys, schemas: Schemas, path: Path) -> type[CommonSettings]:
    by_kind = {schema.kind_name(): schema for schema in schemas}
    if (kind := str(keys.get("kind", CommonSettings.kind_name()))) not in by_kind:
        raise UserError(f"In {path.name}: kind cannot be {kind!r}. It is {' or '.join(by_kind)}.")
    return by_kind[kind]


@cache
def with_lineup(schema: type[CommonSettings]) -> Any:
    return create_model("RecipeKeys", __base__=(Lineup, schema))


def usual_settings(settings: CommonSettings, data: str) -> CommonSettings:
    """Return what the bundled recipes give the methods on this data, at the same budget."""
    return bundled_settings(settings.usual_recipe(data), settings.budget, type(settings))


@cache
def bundled_settings(recipe: str, budget: str, schema: type[CommonSettings]) -> CommonSettings:
    return read_recipe(bundled_recipes()[recipe], {"budget": budget}, [schema]).settings
