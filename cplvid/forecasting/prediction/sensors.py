"""The states and the further cameras that go with the frames of a forecast's context, and with no others."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from cplvid.core.console import warn
from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.clips import ClipShape, from_stored
from cplvid.data.scales import padded
from cplvid.data.windows import stored_views
from cplvid.forecasting.prediction.context import as_array
from cplvid.ingest.sources.lerobot.one_episode import RobotEpisode
from cplvid.ingest.states import as_states


def read_sensors(
    shape: ClipShape,
    video: object,
    numbers: Sequence[int],
    states: ArrayLike | None,
    views: ArrayLike | None,
    read: Callable[[NDArray | RobotEpisode], NDArray],
) -> dict[str, Tensor]:
    """Return each sensor of the shape at the frames of these `numbers`. `read` gives one camera's context."""
    sensors, episode = {}, video if isinstance(video, RobotEpisode) else None
    if shape.state_size:
        try:
            given = episode.states() if episode and states is None else states
            rows = as_states(rows_at("states", given, numbers))
        except (UnusableFile, ValueError) as problem:
            raise UserError(f"The context's states cannot be used: {problem}.") from problem
        if rows.shape[1] not in shape.state_widths:
            widths = " or ".join(map(str, shape.state_widths))
            raise UserError(f"This model's states have {widths} numbers, and these have {rows.shape[1]}.")
        sensors["states"] = torch.from_numpy(padded(rows, shape.state_size))[None]
    if shape.views:
        cameras = episode.further_cameras() if episode and views is None else cameras_in(views, numbers)
        counts = f"This model takes {shape.views} further cameras, and was given {len(cameras)}."
        if len(cameras) > shape.views:
            raise UserError(counts)
        if len(cameras) < shape.views:
            warn(f"{counts} The rest are black.")
        pictures = [read(camera) for camera in cameras]
        if any(np.isnan(one).any() for one in pictures):
            raise UserError("The context's views have missing pixels. Fill them in.")
        sensors["views"] = from_stored(stored_views(pictures, len(numbers), shape))[None]
    return sensors


def cameras_in(views: ArrayLike | None, numbers: Sequence[int]) -> list[NDArray]:
    if (rows := rows_at("views", views, numbers)).ndim not in (4, 5):
        raise UserError("Give `views` as (T, V, H, W, C): the frames' own axes, with the cameras second.")
    return [*rows.swapaxes(0, 1)]


def rows_at(name: str, given: ArrayLike | None, numbers: Sequence[int]) -> NDArray:
    if given is None:
        raise UserError(f"This model needs {name}. Name a LeRobot --episode, or in Python pass `{name}`.")
    if len(rows := np.atleast_1d(as_array(given))) <= numbers[-1]:
        raise UserError(
            f"The context ends at frame {numbers[-1]}, and `{name}` has {len(rows)} rows. "
            "Row t belongs to frame t, counted from the first."
        )
    return rows[[*numbers]]
