"""One forecast, and the files that it can be saved as."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import IO

import av
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from cplvid.core.errors import UserError
from cplvid.core.files import atomic
from cplvid.data.clips import as_pictures
from cplvid.data.value_range import ValueRange

SHORTEST_GIF_MILLISECONDS = 20  # browsers slow down anything faster


@dataclass(frozen=True)
class Forecast:
    frames: NDArray  # (horizon, H, W, C): uint8, or for a model of arrays, float64 in the data's own units
    context: NDArray  # the frames before them; those of a video are as the model saw them
    context_numbers: list[int]  # which of the video's those are, from 0
    task: str | None  # none for a method that tells no tasks apart
    fps: float
    uncertainty: NDArray[np.float32] | None = None  # (horizon, H, W): a pixel's std, in grey levels
    value_range: ValueRange | None = None

    def save(self, path: str | Path) -> None:
        """Write the forecast frames as a GIF, an mp4 or a .npy, by the suffix."""
        check_suffix(path := Path(path))
        with atomic(path) as partial, partial.open("wb") as file:
            WRITERS[path.suffix.lower()](self, file)

    @property
    def rgb(self) -> NDArray[np.uint8]:
        frames = self.frames
        if self.value_range:
            frames = as_pictures(torch.from_numpy(self.value_range.scaled(frames)).movedim(-1, 1))
        return frames.repeat(3 // frames.shape[-1], axis=-1)


def write_gif(forecast: Forecast, file: IO[bytes]) -> None:
    first, *rest = map(Image.fromarray, forecast.rgb)
    duration = max(SHORTEST_GIF_MILLISECONDS, 10 * round(100 / forecast.fps))
    first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)


def write_mp4(forecast: Forecast, file: IO[bytes]) -> None:
    with av.open(file, "w", format="mp4") as container:
        rate = Fraction(forecast.fps).limit_denominator(1001)
        height, width = (side // 2 * 2 for side in forecast.frames.shape[1:3])  # even, for players
        stream = container.add_stream("h264", rate, {"crf": "12"}, height=height, width=width)
        for frame in forecast.rgb:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def write_npy(forecast: Forecast, file: IO[bytes]) -> None:
    np.save(file, forecast.frames)


WRITERS = {".gif": write_gif, ".mp4": write_mp4, ".npy": write_npy}


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in WRITERS:
        raise UserError(f"A forecast is saved as {', '.join(WRITERS)}, and {path} is none of these.")
