"""The files of recipes and budgets, each of which may extend a bundled one."""

from pathlib import Path

from cplvid.config.keys import Keys, dotted, read_keys, stack
from cplvid.config.renaming import current_tuned_recipe
from cplvid.config.settings import CommonSettings
from cplvid.config.tuned import FORMAT_1_HEADING, without
from cplvid.core.errors import UserError
from cplvid.core.files import bundled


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


def recipe_keys(path: Path) -> Keys:
    keys = stack(read_keys(path))
    if path.read_bytes().startswith(FORMAT_1_HEADING):
        try:
            keys = current_tuned_recipe(keys, path)
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path} is damaged. Repeat its `tune` command.") from error
    if "extends" not in keys:
        return keys
    shipped = bundled_recipes()
    if (base := str(keys.pop("extends"))) not in shipped:
        raise UserError(f"{path.name} extends '{base}', which is none of {', '.join(shipped)}.")
    return extended(recipe_keys(shipped[base]), keys)


def extended(base: Keys, keys: Keys) -> Keys:
    """What a recipe says wins over all that it inherits, tuned values and keys under a budget included."""
    own = {key: value for key, value in keys.items() if key not in ("budget", "budgets")}

    def inherited(section: Keys, budget: str = "") -> Keys:
        return section | (
            {"tuned": without(section["tuned"], named(keys, budget))} if "tuned" in section else {}
        )

    budgets = {
        name: stack(inherited(section, name), own) for name, section in base.get("budgets", {}).items()
    }
    return stack(inherited(base), {"budgets": budgets}, keys)


def named(keys: Keys, budget: str) -> set[str]:
    """Return the dotted keys that a recipe, which may not be valid, names for this budget."""
    under = budgets.get(budget) if isinstance(budgets := keys.get("budgets"), dict) else None
    return set(dotted(stack(keys, under if isinstance(under, dict) else {})))


def stated_in(path: Path, budget: str) -> set[str]:
    """Return the keys that the user wrote. An upgrade may change any other."""
    is_bundled = path.resolve().parent == bundled("recipes").resolve()
    return set() if is_bundled else named(stack(read_keys(path)), budget)


def budget_keys(name: str, schema: type[CommonSettings]) -> Keys:
    if name not in (shipped := bundled_recipes(schema.budgets_folder)):
        raise UserError(f"There is no budget '{name}'. Choose from {', '.join(shipped)}.")
    keys = read_keys(shipped[name])
    return stack(budget_keys(keys.pop("extends"), schema), keys) if "extends" in keys else keys
