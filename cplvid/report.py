"""`cplvid report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cplvid.core.command import launch_alone, preload
from cplvid.core.console import say


def report(
    folders: Annotated[list[Path], Argument(help="Folders that hold finished runs, at any depth.")],
    out: Annotated[Path, Option(help="Where the report goes. It keeps the runs that it already has.")],
    real_footage: Annotated[
        bool, Option("--real-footage", help="Show forecasts of any data, not only of the simulated streams.")
    ] = False,
    mix_code: Annotated[
        bool, Option("--mix-code", help="Average a method's seeds although different code made them.")
    ] = False,
    tensorboard: Annotated[
        bool,
        Option("--tensorboard", help="Also write each run's curves for TensorBoard. It needs that extra."),
    ] = False,
    columns: Annotated[
        str,
        Option(help="The LaTeX table's columns, named as in leaderboard.csv and joined by commas, or all."),
    ] = "",
) -> None:
    """Merge runs from any machines into tables, figures and pages. No model is loaded."""
    preload("cplvid.experiment")
    from cplvid.experiment import read_result
    from cplvid.reports.export.events import require_tensorboard, write_events
    from cplvid.reports.export.merging import write_report
    from cplvid.reports.export.terminal import show_ranking

    if tensorboard:
        require_tensorboard()
    chosen = columns.replace(",", " ").split()
    for board in write_report(folders, out, read_result, real_footage, mix_code, chosen):
        say(str(board.folder))
        show_ranking(board)
        if tensorboard:
            write_events(board)
    if tensorboard:
        say(f"To see the curves, run: tensorboard --logdir {out}")
    say(f"The page is {out / 'index.html'}")


if __name__ == "__main__":
    launch_alone(report)
