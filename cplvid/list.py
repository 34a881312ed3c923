"""`cplvid list`."""

from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from cplvid.core.command import launch_alone
from cplvid.core.console import say

Subject = StrEnum("Subject", "recipes methods models strategies metrics data")


def list_names(
    subject: Annotated[Subject | None, Argument(help="By default, all of these.", show_default=False)] = None,
) -> None:
    """List the recipes, methods, models, strategies, metrics and data sets, a line each."""
    from cplvid.config.recipe_files import bundled_recipes
    from cplvid.control import methods as control
    from cplvid.forecasting import catalogue
    from cplvid.ingest.sources.catalogue import SOURCES
    from cplvid.supervised import methods as supervised

    recipes = {name: opening_comment(path) for name, path in bundled_recipes().items()}
    for about, heading, lines in (
        ("recipes", "Recipes, for `cplvid run`", recipes),
        ("methods", "Forecasting methods, for --methods", described(catalogue.METHODS)),
        ("methods", "Control methods", described(control.METHODS)),
        ("methods", "Methods for the supervised problems", described(supervised.METHODS)),
        ("models", "Models, as in --methods MODEL+STRATEGY", described(catalogue.MODELS)),
        (
            "strategies",
            "Strategies, which stack, as in cpl-base+ewc+rehearsal",
            described(catalogue.STRATEGIES),
        ),
        ("metrics", "Metrics, for evaluation.metrics", described(catalogue.METRICS)),
        ("data", "Data sets, for `cplvid prepare`", described(SOURCES)),
    ):
        if subject in (None, about):
            width = max(map(len, lines))
            say("\n".join([heading, *(f"  {name:{width}}  {line}" for name, line in lines.items()), ""]))


def described(table: Mapping[str, Any]) -> dict[str, str]:
    return {name: one.about for name, one in table.items()}


def opening_comment(recipe: Path) -> str:
    return recipe.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ").rstrip(".")


if __name__ == "__main__":
    launch_alone(list_names)
