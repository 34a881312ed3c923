"""`cplvid evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cplvid.core.command import Device, launch_alone
from cplvid.core.console import say


def evaluate(
    run: Annotated[Path, Argument(help="A finished run: OUT/METHOD/seedN.")],
    data: Annotated[Path | None, Option(help="Prepared data. By default, the run's own.")] = None,
    out: Annotated[Path | None, Option(help="Where scores.csv goes. By default, RUN/rescored.")] = None,
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="KEY=VALUE", help="Change a test-time key, as in evaluation.task_label=given."
        ),
    ] = None,
    device: Device = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace other scores in --out.")] = False,
) -> None:
    """Score a finished run again, on its own or other prepared data."""
    from cplvid.config.keys import parse_assignments
    from cplvid.core import ranks
    from cplvid.core.device import set_up_device
    from cplvid.experiment import rescore
    from cplvid.records.run import RunFolder
    from cplvid.records.scores import SCORES
    from cplvid.reports.export.terminal import show_final_scores

    with ranks.joined(chosen := set_up_device(device)):
        result = rescore(RunFolder(run), chosen, data, out, parse_assignments(assignments or []), overwrite)
        show_final_scores(result)
        say(f"The whole matrix is in {result.folder.path / SCORES}")


if __name__ == "__main__":
    launch_alone(evaluate)
