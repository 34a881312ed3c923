"""`cplvid evaluate`."""

import math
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
    from cplvid.core import ranks
    from cplvid.config.recipes import parse_assignments
    from cplvid.reports.matrices import forgetting, score_matrix
    from cplvid.records.run import RunFolder
    from cplvid.records.scores import SCORES, read_scores
    from cplvid.reports.kinds import FORECASTING, kind_of
    from cplvid.core.device import set_up_device
    from cplvid.records.rescoring import rescore

    with ranks.joined(chosen := set_up_device(device)):
        out = rescore(RunFolder(run), chosen, data, out, parse_assignments(assignments or []), overwrite)
        if not ranks.is_leader():
            return
    scores = read_scores(out)
    last = scores[scores["after_task"] == scores["after_task"].iloc[-1]]
    kind = kind_of(record := RunFolder(run).read())
    metrics = kind.metrics_in(last)
    shown = last[["task", kind.count, *(metric.name for metric in metrics)]]
    say(shown.to_string(index=False, na_rep="-", float_format="{:.4f}".format))
    finals = [f"{metric.label} {last[metric.name].mean():.{metric.digits + 1}f}" for metric in metrics]
    say(f"Final {' and '.join(finals)}.")
    tasks = record.data.tasks
    if kind is FORECASTING and math.isfinite(forgot := forgetting(score_matrix(scores, tasks, "psnr"))):
        say(f"It forgets {forgot:.2f} dB.")
    say(f"The whole matrix is in {out / SCORES}")


if __name__ == "__main__":
    launch_alone(evaluate)
