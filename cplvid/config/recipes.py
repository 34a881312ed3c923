"""Reading a recipe: a budget, the recipe's keys, its tuned ones, an entry's and `--set`, in that order."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Generic

from pydantic import Field, NonNegativeInt, create_model

from cplvid.config.entries import Entry, EntryKeys, Wish, distinct, resolve
from cplvid.config.keys import Keys, dotted, read_keys, stack
from cplvid.config.settings import CommonSettings, Section
from cplvid.config.tuned import Tuned, TunedOn, inherited_under, keys_for, untuned
from cplvid.config.validation import COMMAND_LINE, Schema, Schemas, validate
from cplvid.core.errors import UserError
from cplvid.core.files import bundled
from cplvid.core.plugins import look_in


class Lineup(Section):
    """The keys of a recipe that are not settings."""

    data: str  # the name under data/ at which `prepare` wrote it, a control suite, or a toy problem
    methods: list[EntryKeys] = Field(min_length=1)
    seeds: list[NonNegativeInt] = Field(default=[0], min_length=1)
    tuned: list[Tuned] = Field(default=[])
    tuned_on: TunedOn | None = None
    budgets: dict[str, Keys] = Field(default={})  # keys that apply under one budget only


@dataclass(frozen=True)
class Recipe(Generic[Schema]):
    name: str
    data: str
    entries: list[Entry[Schema]]
    seeds: list[int]
    settings: Schema
    tuned: tuple[str, ...] = ()  # the methods that it has tuned settings for, listed or not
    given: Keys = field(default_factory=dict)  # the dotted keys of the command line
    wishes: tuple[Wish, ...] = ()  # of its entries, and of those that `--methods` left out
    tuned_on: TunedOn | None = None

    @property
    def methods(self) -> list[str]:
        return [entry.label for entry in self.entries]

    @property
    def default_out(self) -> Path:
        return Path("runs", f"{self.name}-{self.settings.budget}")


def read_recipe(
    recipe: str | Path, overrides: Mapping[str, Any] | None, schemas: Schemas, former: bool = False
) -> Recipe:
    """Read a recipe by path, or a bundled one by name. `overrides` has dotted keys, as `--set` takes.

    With `former`, a bundled recipe or budget that has changed since its release is read as it was then,
    which is also without its tuned settings.
    """
    path = find_recipe(recipe)
    own, changes = recipe_keys(path, former), stack(overrides or {})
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
    under = schema.defaults_for(chosen.data), budget_keys(chosen.budget, schema, former)
    layers = *under, own, budgets.get(chosen.budget, {})
    whole = checked(COMMAND_LINE, *layers, changes)
    keys, given = without_lineup(stack(*layers, changes)), without_lineup(changes)
    settings = validate(schema, keys, COMMAND_LINE)
    if path not in bundled_recipes().values():
        look_in(path.parent)
    if whole.tuned_on:
        for folder in ("", *whole.tuned_on.modules):
            look_in(Path(folder))
    # A plain name in --methods means the recipe's entry of that label, if it has one.
    listed = {one.label: one for one in checked(path.name, *layers).methods} if "methods" in changes else {}
    entries = distinct(one if one.set or one.alias else listed.get(one.name, one) for one in whole.methods)
    for one in whole.tuned:
        validate(schema, stack(keys, one.set), f"the tuned settings of {one.methods[0]}")
    resolved = [
        resolve(one, stack(keys, keys_for(one.name, whole.tuned, changes, one.set)), given, settings)
        for one in entries
    ]
    tuned = tuple(name for one in whole.tuned for name in one.methods)
    wishes = tuple(
        Wish(one.label, one.name, dotted(stack(keys_for(one.name, whole.tuned, one.set), one.set)))
        for one in (listed | {one.label: one for one in entries}).values()
    )
    seeds = list(dict.fromkeys(whole.seeds))
    return Recipe(
        path.stem, whole.data, resolved, seeds, settings, tuned, dotted(changes), wishes, whole.tuned_on
    )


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
    recipe = bundled_recipes()[settings.usual_recipe(data)]
    return read_recipe(recipe, {"budget": settings.budget}, [type(settings)]).settings


def bundled_recipes(folder: str = "") -> dict[str, Path]:
    return {path.stem: path for path in sorted((bundled("recipes") / folder).glob("*.yaml"))}


def find_recipe(recipe: str | Path) -> Path:
    shipped = bundled_recipes()
    if Path(recipe).is_file():
        return Path(recipe)
    for name, path in shipped.items():
        if str(recipe) in (name, f"recipes/{name}.yaml"):
            return path
    raise UserError(f"There is no recipe {recipe}. Name a YAML file, or one of {', '.join(shipped)}.")


def recipe_keys(path: Path, former: bool = False) -> Keys:
    """A recipe may start from a bundled one."""
    if former and path.resolve().parent == bundled("recipes").resolve():
        keys = untuned(read_keys(bundled_recipes("former").get(path.stem, path)))
    else:
        keys = read_keys(path)
    if "extends" not in keys:
        return stack(keys)
    shipped = bundled_recipes()
    if (base := str(keys.pop("extends"))) not in shipped:
        raise UserError(f"{path.name} extends '{base}', which is none of {', '.join(shipped)}.")
    inherited = inherited_under(recipe_keys(shipped[base], former), keys)
    # What a recipe says wins over all that it inherits, keys under a budget included.
    own = {key: value for key, value in stack(keys).items() if key not in ("budget", "budgets")}
    return stack(inherited, {"budgets": dict.fromkeys(inherited.get("budgets", {}), own)}, keys)


def budget_keys(name: str, schema: type[CommonSettings], former: bool = False) -> Keys:
    if name not in (shipped := bundled_recipes(schema.budgets_folder)):
        raise UserError(f"There is no budget '{name}'. Choose from {', '.join(shipped)}.")
    keys = read_keys(shipped[name])
    if former and (earlier := bundled_recipes(f"former/{schema.budgets_folder}").get(name)):
        keys = stack(keys, read_keys(earlier))
    return stack(budget_keys(keys.pop("extends"), schema, former), keys) if "extends" in keys else keys
