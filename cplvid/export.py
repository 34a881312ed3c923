"""`cplvid export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cplvid.core.command import launch_alone, preload
from cplvid.core.console import say


def export(
    run: Annotated[Path, Argument(help="A forecasting run, OUT/METHOD/seedN, or one of its checkpoints.")],
    out: Annotated[Path, Option(help="The folder for config.json, model.safetensors and README.md.")],
    after: Annotated[
        str | None, Option(help="A task's name, or its number from 1. By default, the last.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an unedited export in --out.")] = False,
) -> None:
    """Write a trained model to a folder that needs no run, recipe or data."""
    preload("cplvid.forecasting.prediction.trained")
    from cplvid.forecasting.prediction.trained import TrainedModel

    model = TrainedModel(run, "cpu", after=after)
    model.save_pretrained(out, overwrite=overwrite)
    say(f"Wrote the model to {out}. It has learned {', '.join(model.tasks)}.")


if __name__ == "__main__":
    launch_alone(export)
