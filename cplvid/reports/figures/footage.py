"""Clips for the page, each as one strip of frames: shown whole as stills, or slid along as a video."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cplvid.records.examples import Examples
from cplvid.reports.figures.gifs import uncertainty_frames


@dataclass(frozen=True)
class Footage:
    tasks: list[str]
    horizon: int
    last_seen: list[str]  # each task's last context frame
    strips: dict[str, list[str]]  # by row's name, a strip for each task; the truth first
    wrong_label: dict[str, str]  # by method, the first task under the last task's label

    @classmethod
    def of(cls, examples: Mapping[str, Examples]) -> "Footage":
        first = next(iter(examples.values()))
        horizon = first.forecasts.shape[1]
        clips = {"truth": first.truth[:, -horizon:]}
        for method, one in examples.items():
            clips[method] = one.forecasts
            if (spread := uncertainty_frames(one)) is not None:
                clips[f"± {method}"] = spread
        return cls(
            first.tasks,
            horizon,
            [strip(clip[-horizon - 1 : -horizon]) for clip in first.truth],
            {name: [strip(clip) for clip in of_tasks] for name, of_tasks in clips.items()},
            {
                method: strip(one.wrong_label)
                for method, one in examples.items()
                if one.wrong_label is not None
            },
        )


def strip(frames: NDArray[np.uint8]) -> str:
    buffer = io.BytesIO()
    Image.fromarray(np.concatenate(list(frames), axis=1).squeeze()).save(buffer, "PNG")
    return inline_png(buffer.getvalue())


def inline_png(content: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(content).decode()
