"""A sequence whose frames are numbered files."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile
from cplvid.data.frame_names import frame_numbers
from cplvid.data.images import IMAGE_SUFFIXES, numbers_in, stored_samples
from cplvid.data.plan import stamp_of
from cplvid.data.sources.arrays.axes import LEAST_SIDE, axes_of
from cplvid.data.sources.arrays.files import SUFFIXES, TIFF, chosen, no_data, opened, reading, shapes_in
from cplvid.data.sources.arrays.sequences import Sequences


def is_frame(path: Path, name: str, axes: str | None) -> bool:
    """Say whether a file is one frame of its folder's sequence. Axes with no T say that all are."""
    suffix = path.suffix.lower()
    if not numbers_in(path.name) or suffix not in (*IMAGE_SUFFIXES, *SUFFIXES):
        return False
    if suffix not in SUFFIXES or (axes and "T" not in axes):
        return True
    with reading(name):
        shape = max(shapes_in(path).values(), key=len, default=())
    return len(shape) == 2 or (len(shape) == 3 and shape[2] < LEAST_SIDE and not axes)


def folder_of_frames(files: Sequence[Path], name: str, axes: str | None, key: str | None) -> Sequences:
    by_name = {path.name: path for path in files}
    with reading(name):
        frames = FrameFiles([by_name[one] for one in frame_numbers(by_name)], key)
    is_image = files[0].suffix.lower() in IMAGE_SUFFIXES  # which says itself where its channels are
    own = axes if axes and "T" not in axes and not is_image else "HWC"[: max(2, len(frames.shape))]
    order = "T" + axes_of(f"{name}/{files[0].name}", frames.shape, own, one_frame=True)
    return Sequences(
        name, (len(files), *frames.shape), order, partial(nullcontext, frames), stamp_of(files, key, order)
    )


class FrameFiles:
    def __init__(self, files: Sequence[Path], key: str | None) -> None:
        self.files, self.key = files, key
        self.shape = self.frame_in(files[0]).shape

    def __getitem__(self, place: tuple[slice, ...]) -> NDArray:
        frames = {path.name: self.frame_in(path) for path in self.files[place[0]]}
        if odd := [name for name, frame in frames.items() if frame.shape != self.shape]:
            raise UnusableFile(f"{odd[0]} has shape {frames[odd[0]].shape}, and its first frame {self.shape}")
        return np.ma.stack([*frames.values()])

    def frame_in(self, path: Path) -> NDArray:
        if (suffix := path.suffix.lower()) in TIFF:
            with tifffile.TiffFile(path) as tiff:
                return np.ma.masked_array(samples := stored_samples(path), np.isin(samples, no_data(tiff)))
        if suffix in IMAGE_SUFFIXES:
            return stored_samples(path)
        if len(keys := chosen(path.name, shapes_in(path), self.key, least_axes=2)) != 1:
            raise UnusableFile(f"{path.name} must give one frame, and gives {len(keys)} arrays")
        with opened(path, keys[0]) as array:
            return array[...].copy()
