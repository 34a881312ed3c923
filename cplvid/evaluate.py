"""`cplvid evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cplvid.core.command import Device, launch_alone, preload
from cplvid.core.console import say


def evaluate(
    run: Annotated[Path, Argument(help="A finished run: OUT/METHOD/seedN.")],
    data: Annotated[Path | None, Option(help="Prepared data. By default, the run's own.")] = None,
    out: Annotated[
        Path | None, Option(help="Where scores.csv goes. By default, RUN/rescored or RUN/horizon-N.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a key under evaluation, adaptation or planning."),
    ] = None,
    device: Device = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace other scores in --out.")] = False,
    horizon: Annotated[
        int | None, Option(min=1, help="Frames to forecast. By default, as in training.")
    ] = None,
) -> None:
    """Score a finished run again, on its own or other prepared data, or at another horizon.

    With other --data, tasks are matched by name, and new ones get an inferred label.
    Videos that the run was trained on are left out.
    Another --horizon takes other clips, so its scores are never ranked, and planning is skipped.
    """
    preload("cplvid.experiment")
    from cplvid.config.keys import parse_assignments
    from cplvid.core import ranks
    from cplvid.core.device import set_up_device
    from cplvid.experiment import rescore
    from cplvid.records.rescoring import BASELINE
    from cplvid.records.run import RunFolder
    from cplvid.records.scores import SCORES, read_scores
    from cplvid.reports.export.terminal import show_final_scores

    keys = parse_assignments(assignments or []) | ({"horizon": horizon} if horizon else {})
    with ranks.joined(chosen := set_up_device(device)):
        result = rescore(RunFolder(run), chosen, data, out, keys, overwrite)
        show_final_scores(result)
        if "horizon" in keys:
            level = ranks.on_leader(lambda: read_scores(result.folder.path / BASELINE))["psnr"].mean()
            say(f"On these {result.scored}, {result.record.settings.baseline} has a PSNR of {level:.2f}.")
        say(f"The whole matrix is in {result.folder.path / SCORES}")


if __name__ == "__main__":
    launch_alone(evaluate)
