"""`cplvid tune`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cplvid.core.command import Device, JobCount, launch_alone, names, numbers, preload
from cplvid.core.console import say
from cplvid.core.errors import UserError
from cplvid.runner.server import start_server_early


def tune(
    recipe: Annotated[str, Argument(help="A YAML file, or a bundled recipe such as quickstart or kth.")],
    methods: Annotated[str | None, Option(help="As in cpl-full,svg+ewc. By default, the recipe's.")] = None,
    trials: Annotated[
        int | None, Option(min=1, help="For each method. By default 8, or all of a --grid.")
    ] = None,
    grid: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B,C", help="Try these values, in place of those that the methods declare."),
    ] = None,
    first_tasks: Annotated[
        int | None, Option(min=1, help="Learn and score only this many tasks, so that the rest stay unseen.")
    ] = None,
    data: Annotated[Path | None, Option(help="Prepared data. By default, where `prepare` wrote it.")] = None,
    out: Annotated[Path | None, Option(help="By default, tuning/RECIPE-BUDGET.")] = None,
    budget: Annotated[
        str | None, Option(help="smoke, demo, fast, paper, gpu (forecasting) or overnight (posterior).")
    ] = None,
    seeds: Annotated[
        str | None, Option(help="As in 0,1; by default 0. A trial's score is its mean over these.")
    ] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Fix a key, which is then not searched.")
    ] = None,
    device: Device = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Delete all earlier trials in --out.")] = False,
    mix_code: Annotated[
        bool, Option("--mix-code", help="Go on although a method's code has changed.")
    ] = False,
    jobs: JobCount = None,
) -> None:
    """Choose each method's settings on validation data, and write a recipe. Running it again resumes."""
    from cplvid.config.keys import parse_assignments

    overrides = {"seeds": [0]} | parse_assignments(
        assignments or [],
        budget=budget,
        methods=None if methods is None else names("--methods", methods),
        seeds=None if seeds is None else numbers("--seeds", seeds),
    )
    if overrides.pop("split", "val") != "val":
        raise UserError("tune scores only validation clips. Leave out `split`.")
    start_server_early(jobs)

    preload("cplvid.experiment")
    from cplvid.core.device import set_up_device
    from cplvid.runner.termination import resumable
    from cplvid.tuning import tuner
    from cplvid.tuning.request import Request, parse_grid

    request = Request(recipe, overrides, parse_grid(grid or []), trials)
    out = out or Path("tuning", request.recipe().default_out.name)
    with resumable():
        chosen = set_up_device(device)
        findings = tuner.tune(request, data, out, chosen, first_tasks, overwrite, mix_code, jobs)
    tuner.show_findings(findings)
    say(f"trials.csv, trials.png and the recipe tuned.yaml, which `cplvid run` takes, are in {out}")


if __name__ == "__main__":
    launch_alone(tune)
