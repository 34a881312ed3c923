"""`cplvid run`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cplvid.core.command import Device, JobCount, launch_alone, names, numbers, preload
from cplvid.core.console import say
from cplvid.core.errors import UserError
from cplvid.runner.server import start_server_early


def run(
    recipe: Annotated[
        str | None, Argument(help="A YAML file, or a bundled recipe such as quickstart, kth or dmc.")
    ] = None,
    data: Annotated[Path | None, Option(help="Prepared data. By default, where `prepare` wrote it.")] = None,
    out: Annotated[Path | None, Option(help="By default, runs/RECIPE-BUDGET.")] = None,
    budget: Annotated[
        str | None, Option(help="smoke, demo, fast, paper, gpu (forecasting) or overnight (posterior).")
    ] = None,
    methods: Annotated[
        str | None, Option(help="As in cpl-full,svg+ewc,mine:Net. The baseline is always added.")
    ] = None,
    seeds: Annotated[str | None, Option(help="As in 0,1,2.")] = None,
    split: Annotated[str | None, Option(help="test, or val to choose settings.")] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a key for every method, as in training.steps=500."),
    ] = None,
    device: Device = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Start these runs again, deleting their folders.")
    ] = False,
    earlier: Annotated[
        Path | None,
        Option("--from", metavar="RUN", help="Teach this finished run new tasks. It needs no recipe."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print each setting with its layer, and the steps. Write nothing.")
    ] = False,
    mix_code: Annotated[
        bool, Option("--mix-code", help="Resume, or add seeds, although the method's code has changed.")
    ] = False,
    jobs: JobCount = None,
) -> None:
    """Train each method on task after task, score it, and rank the methods. Running it again resumes.

    New methods and seeds join the leaderboard that is already in --out.
    """
    from cplvid.config.keys import parse_assignments

    overrides = parse_assignments(
        assignments or [],
        budget=budget,
        split=split,
        methods=None if methods is None else names("--methods", methods),
        seeds=None if seeds is None else numbers("--seeds", seeds),
    )
    if not (recipe or earlier):
        raise UserError("Name a recipe, as in `cplvid run quickstart`.")
    if not (dry_run or earlier):
        start_server_early(jobs)

    preload("cplvid.experiment")
    from cplvid.core import ranks
    from cplvid.core.device import set_up_device
    from cplvid.experiment import Experiment, find_method, load_recipe, outline
    from cplvid.records.run import RunFolder
    from cplvid.reports.export.boards import Board
    from cplvid.reports.export.terminal import show_ranking
    from cplvid.runner.dry_run import show_plan
    from cplvid.runner.resuming import as_begun
    from cplvid.runner.termination import resumable

    def show(board: Board) -> None:
        show_ranking(board)
        say(f"The leaderboard, its figures and index.html are in {board.folder}")

    resolved = load_recipe(recipe, {} if earlier else overrides) if recipe else None
    with ranks.joined(chosen := set_up_device(device)), resumable():
        if earlier:
            experiment = Experiment.after(RunFolder(earlier), resolved, data, overrides, chosen)
            out = out or experiment.default_out
            if dry_run:
                return show_plan(experiment.recipe, find_method, experiment.outlines(), out)
        else:
            assert resolved
            out = out or resolved.default_out
            resolved = resolved if overwrite else as_begun(resolved, out)
            if dry_run:
                return show_plan(resolved, find_method, outline(resolved, data, chosen), out)
            experiment = Experiment.of(resolved, data, chosen)
        return experiment.run(out, overwrite, show, mix_code, jobs)


if __name__ == "__main__":
    launch_alone(run)
