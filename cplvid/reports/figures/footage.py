"""Clips for the page, each as one strip of frames: shown whole as stills, or slid along as a video."""

import base64
import io
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cplvid.records.examples import Examples, Plans
from cplvid.reports.figures.gifs import forecast_panels


def forecast_strips(examples: Mapping[str, Examples]) -> dict[str, object]:
    """`strips` has each panel on each task, and `wrong_label` the first task under the last task's label."""
    first = next(iter(examples.values()))
    horizon = first.forecasts.shape[1]
    wrong = {name: one.wrong_label for name, one in examples.items() if one.wrong_label is not None}
    return {
        "tasks": first.tasks,
        "horizon": horizon,
        "last_seen": strip(first.truth[0, -horizon - 1 : -horizon]),
        "strips": {name: list(map(strip, clips)) for name, clips in forecast_panels(examples).items()},
        "wrong_label": {name: strip(clip) for name, clip in wrong.items()},
    }


def plan_strips(plans: Mapping[str, Plans]) -> dict[str, object]:
    first = next(iter(plans.values()))
    methods = {
        method: [
            {
                "goal": strip(one.goals[task, None]),
                "imagined": None if one.imagined is None else strip(one.imagined[task]),
                "happened": strip(one.happened[task]),
                "reached": one.reached[task],
            }
            for task in range(len(one.tasks))
        ]
        for method, one in plans.items()
    }
    return {"tasks": first.tasks, "frames": first.happened.shape[1], "methods": methods}


def strip(frames: NDArray[np.uint8]) -> str:
    buffer = io.BytesIO()
    Image.fromarray(np.concatenate(list(frames), axis=1).squeeze()).save(buffer, "PNG")
    return inline_png(buffer.getvalue())


def inline_png(content: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(content).decode()
