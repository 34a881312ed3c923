"""`cplvid <command>`. The commands import torch only when they run, so that help comes at once."""

from importlib.metadata import version
from typing import Annotated

from typer import Exit, Option, Typer

from cplvid.bench import bench
from cplvid.core.command import launch, new_app
from cplvid.core.console import say
from cplvid.doctor import doctor
from cplvid.evaluate import evaluate
from cplvid.export import export
from cplvid.list import list_names
from cplvid.predict import predict
from cplvid.prepare import prepare
from cplvid.report import report
from cplvid.run import run
from cplvid.tune import tune


def show_version(asked: bool) -> None:
    if asked:
        say(f"cplvid {version('cplvid')}")
        raise Exit


def options(
    _: Annotated[
        bool, Option("--version", callback=show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A benchmark suite for continual video forecasting and visual control."""


def build_app() -> Typer:
    app = new_app()
    app.callback()(options)
    for command in (prepare, run, tune, evaluate, predict, export, report, bench, doctor):
        app.command()(command)
    app.command("list")(list_names)
    return app


def main() -> None:
    launch(build_app())
