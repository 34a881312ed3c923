"""Reading a recipe: a budget, the recipe's own keys and `--set`, stacked in that order."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

import yaml
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError
from pydantic_core import ErrorDetails

from cplvid.config.control import EPISODE_STEPS, ControlSettings
from cplvid.config.supervised import SupervisedSettings
from cplvid.config.settings import CommonSettings, Section, Settings
from cplvid.core.errors import UserError
from cplvid.core.files import bundled
from cplvid.core.plugins import look_in

Keys = dict[str, Any]
Schema = TypeVar("Schema", bound=CommonSettings)
COMMAND_LINE = "the options given"


class Lineup(Section):
    data: str  # the name under data/ at which `prepare` wrote it, a control suite, or a toy problem
    methods: list[str] = Field(min_length=1)
    seeds: list[NonNegativeInt] = Field(default=[0], min_length=1)
    budgets: dict[str, Keys] = Field(default={})  # keys that apply under one budget only


class RecipeKeys(Lineup, Settings):
    kind: Literal["forecasting"] = "forecasting"


class ControlRecipeKeys(Lineup, ControlSettings):
    pass


class PosterRecipeKeys(Lineup, SupervisedSettings):
    pass


class RecipeKind(NamedTuple):
    keys: type[RecipeKeys | ControlRecipeKeys | PosterRecipeKeys]
    settings: type[Settings | ControlSettings | SupervisedSettings]
    budgets: str  # their folder
    page: str  # that lists the keys


KINDS = {
    "forecasting": RecipeKind(RecipeKeys, Settings, "budgets", "recipes"),
    "control": RecipeKind(ControlRecipeKeys, ControlSettings, "budgets/control", "control-recipes"),
    "posterior": RecipeKind(PosterRecipeKeys, SupervisedSettings, "budgets/posterior", "posterior-recipes"),
}


@dataclass(frozen=True)
class Recipe:
    name: str
    data: str
    methods: list[str]
    seeds: list[int]
    settings: Settings | ControlSettings | SupervisedSettings

    @property
    def forecasting(self) -> Settings:
        if not isinstance(self.settings, Settings):
            raise UserError(
                f"{self.name} is a {self.settings.kind} recipe, and this takes a forecasting one."
            )
        return self.settings

    @property
    def default_out(self) -> Path:
        return Path("runs", f"{self.name}-{self.settings.budget}")


def load_recipe(recipe: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read a recipe by path, or a bundled one by name. `overrides` has dotted keys, as `--set` takes."""
    path = find_recipe(recipe)
    own, changes = recipe_keys(path), stack(overrides or {})
    if "budgets" in changes:
        raise UserError("--set applies under any budget, so name the key without `budgets`.")
    if (kind := str(own.get("kind", "forecasting"))) not in KINDS:
        raise UserError(
            f"In {path.name}: kind cannot be {own['kind']!r}. It is forecasting or control, or posterior."
        )
    schema, bare = KINDS[kind].keys, KINDS[kind].settings
    # Each layer is checked as it is added, so that a message can say where the mistake is.
    budgets = validate(schema, own, path.name).budgets
    for name, keys in budgets.items():
        origin = f"{path.name}, under budgets.{name}"
        if keys.keys() & {"budget", "budgets"}:
            raise UserError(f"In {origin}: a budget cannot be chosen here. Move that key to the top.")
        validate(schema, stack(budget_keys(name, kind), own, keys), origin)
    budget = validate(schema, stack(own, changes), COMMAND_LINE).budget
    stacked = stack(budget_keys(budget, kind), own, budgets.get(budget, {}), changes)
    if kind == "control" and (steps := EPISODE_STEPS.get(str(stacked["data"]))):
        stacked = stack({"environment.episode_steps": steps}, stacked)
    whole = validate(schema, stacked, COMMAND_LINE)
    if any(":" in method for method in whole.methods):
        look_in(path.parent)
    settings = bare(**{name: getattr(whole, name) for name in bare.model_fields})
    return Recipe(
        path.stem, whole.data, [*dict.fromkeys(whole.methods)], [*dict.fromkeys(whole.seeds)], settings
    )


def change_settings(settings: Schema, overrides: Mapping[str, Any]) -> Schema:
    changed = stack(settings.model_dump(exclude_defaults=True), overrides)
    return validate(type(settings), changed, COMMAND_LINE)


def parse_assignments(assignments: Sequence[str]) -> Keys:
    """Turn `--set` arguments into overrides. Values are YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f"--set takes key=value, as in training.steps=100, not '{assignment}'.")
        overrides[key.strip()] = parse_yaml(value, f"--set {assignment}")
    return overrides


def bundled_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled("recipes").glob("*.yaml"))}


def find_recipe(recipe: str | Path) -> Path:
    shipped = bundled_recipes()
    if Path(recipe).is_file():
        return Path(recipe)
    for name, path in shipped.items():
        if str(recipe) in (name, f"recipes/{name}.yaml"):
            return path
    raise UserError(f"There is no recipe {recipe}. Name a YAML file, or one of {', '.join(shipped)}.")


def recipe_keys(path: Path) -> Keys:
    """A recipe may start from a bundled one."""
    keys = read_keys(path)
    if "extends" not in keys:
        return stack(keys)
    shipped = bundled_recipes()
    if (base := str(keys.pop("extends"))) not in shipped:
        raise UserError(f"{path.name} extends '{base}', which is none of {', '.join(shipped)}.")
    inherited = recipe_keys(shipped[base])
    # What a recipe says wins over all that it inherits, keys under a budget included.
    own = {key: value for key, value in stack(keys).items() if key not in ("budget", "budgets")}
    return stack(inherited, {"budgets": dict.fromkeys(inherited.get("budgets", {}), own)}, keys)


def budget_keys(name: str, kind: str = "forecasting") -> Keys:
    folder = bundled("recipes") / KINDS[kind].budgets
    shipped = {path.stem: path for path in sorted(folder.glob("*.yaml"))}
    if name not in shipped:
        raise UserError(f"There is no budget '{name}'. Choose from {', '.join(shipped)}.")
    keys = read_keys(shipped[name])
    return stack(budget_keys(keys.pop("extends"), kind), keys) if "extends" in keys else keys


class NoRepeatsLoader(yaml.SafeLoader):
    """PyYAML lets the second of two equal keys win in silence, which would drop a whole section."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in names[:place]:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                )
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-4 as text, unless it has a point and a sign.
NoRepeatsLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def parse_yaml(text: bytes | str, origin: str) -> Any:
    try:
        return yaml.load(text, NoRepeatsLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{origin}{line} is not valid YAML: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{origin} is not text that YAML can read. Save it as UTF-8.") from error
    except ValueError as error:
        raise UserError(f"{origin} has a value that looks like a date but is none. Quote it.") from error


def read_keys(path: Path) -> Keys:
    keys = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(keys, dict):
        raise UserError(f"{path} is not a recipe: it should hold lines of `key: value`.")
    return keys


def stack(*layers: Mapping[str, Any]) -> Keys:
    """Merge the layers section by section. A later one wins, and `a.b: 1` is `a: {b: 1}`."""
    stacked: Keys = {}
    for layer in layers:
        for dotted, given in layer.items():
            key, dot, inner = str(dotted).partition(".")
            value = {inner: given} if dot else given
            if isinstance(value, dict):
                below = stacked.get(key)
                value = stack(below if isinstance(below, dict) else {}, value)
            stacked[key] = value
    return stacked


def validate(schema: type[Schema], keys: Keys, origin: str) -> Schema:
    try:
        return schema.model_validate(keys)
    except ValidationError as error:
        # A misspelt key is also reported as a missing one, and the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise UserError(f"In {origin}: {explain(first, schema)}") from error


def explain(problem: ErrorDetails, schema: type[BaseModel] = RecipeKeys) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        hint = " Other recipes say `kind: control` or `kind: posterior` instead." if key == "context" else ""
        return f"the key '{key}' is missing.{hint}"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] != "extra_forbidden":
        example = ", written as [a, b]" if problem["type"] == "list_type" else ""
        return f"{key} cannot be {problem['input']!r}. {problem['msg']}{example}."
    if schema is RecipeKeys and (others := [name for name in KINDS if key in KINDS[name].keys.model_fields]):
        return f"'{key}' is a key of {others[0]}, whose recipes say `kind: {others[0]}`."
    known = dotted_keys(schema)
    misplaced = [name for name in known if name.endswith(f".{problem['loc'][-1]}")]
    as_deep = [name for name in known if name.count(".") == key.count(".")]
    guesses = misplaced or get_close_matches(key, as_deep, n=1)
    page = next(kind.page for kind in KINDS.values() if issubclass(schema, kind.settings))
    mend = f"Did you mean '{guesses[0]}'?" if guesses else f"docs/{page}.md lists the keys."
    return f"there is no key '{key}'. {mend}"


def dotted_keys(schema: type[BaseModel]) -> list[str]:
    keys = []
    for name, field in schema.model_fields.items():
        keys.append(name)
        if isinstance(field.default, BaseModel):
            keys += [f"{name}.{inner}" for inner in dotted_keys(type(field.default))]
    return keys
