"""`cplvid predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cplvid.core.command import Device, launch_alone, preload
from cplvid.core.console import say
from cplvid.core.errors import UserError


def predict(
    run: Annotated[
        Path, Argument(help="A finished run (OUT/METHOD/seedN), one of its checkpoints, or an export.")
    ],
    video: Annotated[Path, Argument(help="A video, a folder of images, a LeRobot data set or an array.")],
    out: Annotated[Path, Option(help="A .gif, .mp4 or .npy file for the forecast frames.")],
    horizon: Annotated[int | None, Option(help="Frames to forecast. By default, as in training.")] = None,
    actions: Annotated[
        Path | None, Option(help="A .npy or .csv file in the robot's own units. Row t leads from frame t.")
    ] = None,
    start: Annotated[
        int | None,
        Option(min=0, help="The context's first frame, from 0. By default it comes as late as it can."),
    ] = None,
    task: Annotated[str | None, Option(help="One of the run's tasks. By default it is inferred.")] = None,
    device: Device = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file in --out.")] = False,
    episode: Annotated[
        int | None, Option(min=0, help="Of a LeRobot data set, with its recorded actions.")
    ] = None,
    camera: Annotated[str | None, Option(help="Of that episode. By default, as `prepare` chooses.")] = None,
    axes: Annotated[str | None, Option(help="Of an array, as in THWC.")] = None,
    key: Annotated[str | None, Option(help="Which array of an .npz or HDF5 file.")] = None,
) -> None:
    """Forecast how a video goes on, with a trained model.

    The video is cropped and resized as the training data was. Any --actions must cover the forecast too.
    A .npy holds (horizon, H, W, C), as uint8 or, for a model of arrays, as float64 in the data's units.
    """
    preload("cplvid.forecasting.prediction.trained")
    from cplvid.forecasting.prediction.forecast import check_suffix
    from cplvid.forecasting.prediction.trained import TrainedModel

    check_suffix(out)
    if out.exists() and not overwrite:
        raise UserError(f"{out} exists. Choose another --out, or add --overwrite to replace it.")
    forecast = TrainedModel(run, device).forecast(
        video, horizon, actions, start=start, task=task, episode=episode, camera=camera, axes=axes, key=key
    )
    forecast.save(out)
    if forecast.task is None:
        say("No task is inferred: this method forecasts all tasks alike.")
    else:
        say(f"{'Given' if task else 'Inferred'} task: {forecast.task}")
    first, *_, last = forecast.context_numbers
    say(f"Wrote {len(forecast.frames)} frames to {out}. They follow frames {first} to {last} of {video}.")


if __name__ == "__main__":
    launch_alone(predict)
