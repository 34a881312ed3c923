"""RoboNet: one task per lab, split by a hash of the file name."""

import errno
import hashlib
import io
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cplvid.data.cards import read_card
from cplvid.data.plan import Plan, Recording, Side, Stretch, is_validation
from cplvid.data.sources.listing import find_files
from cplvid.data.video import read_video, resize
from cplvid.errors import UnusableFile

TRAJECTORIES_PER_LAB = 4800
ACTION_SIZE = 5


def plan(source: Path | None, tasks: Sequence[str] | None = None) -> Plan:
    card = read_card("robonet")
    strides = card.choose_tasks(tasks)
    paths = {path.name: path for path in find_files(source, ".hdf5", card)}
    recordings = []
    for lab in strides:
        for side, names in split_lab(name for name in paths if lab_of(name) == lab).items():
            for position, name in enumerate(names):
                read = partial(read_trajectory, paths[name], side == "train" and is_validation(position))
                recordings.append(Recording(lab, side, name, read))
    skipped = {name: "its name starts with no known lab" for name in paths if lab_of(name) not in card.tasks}
    return Plan("robonet", strides, recordings, {"camera": 0}, skipped)


def lab_of(name: str) -> str:
    return name.split("_")[0]


def split_lab(names: Iterable[str]) -> dict[Side, list[str]]:
    chosen = sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())[:TRAJECTORIES_PER_LAB]
    return {"train": [name for place, name in enumerate(chosen) if place % 5 != 1], "test": chosen[1::5]}


def read_trajectory(path: Path, validation: bool) -> list[Stretch]:
    try:
        with h5py.File(path) as file:
            frames = read_frames(file["env"])
            actions = read_actions(file, steps=len(frames) - 1)
    except (OSError, KeyError, IndexError, ValueError) as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise  # a full temporary folder is no fault of this file
        raise UnusableFile(f"it is not a whole RoboNet trajectory: {error}") from error
    return [Stretch(frames, actions, validation=validation)]


def read_frames(env: h5py.Group) -> NDArray[np.uint8]:
    """Return camera 0's frames as RGB."""
    camera = env["cam0_video"]
    if env.attrs["cam_encoding"] == "mp4":
        stored = camera["frames"]
        with TemporaryDirectory() as folder:
            video = Path(folder) / "camera.mp4"
            video.write_bytes(stored[:].tobytes())
            frames = read_video(video, grey=False, antialias=True)
    else:
        stored = camera["frame0"]
        images = [Image.open(io.BytesIO(camera[f"frame{t}"][:].tobytes())) for t in range(len(camera))]
        frames = resize(np.stack([np.asarray(image.convert("RGB")) for image in images]), antialias=True)
    if len(frames) != len(env["state"]):
        raise UnusableFile(f"it has {len(frames)} frames for {len(env['state'])} states")
    return np.ascontiguousarray(frames[..., ::-1]) if stored.attrs.get("image_format") == "BGR" else frames


def read_actions(file: h5py.File, steps: int) -> NDArray[np.float32]:
    """Return the action that leads out of each frame but the last. Shape (steps, ACTION_SIZE)."""
    stored = file["policy/actions"][:]
    if len(stored) not in (steps, steps + 1):
        raise UnusableFile(f"it has {len(stored)} actions for {steps + 1} frames")
    actions = np.zeros((steps, ACTION_SIZE), np.float32)
    actions[:, : stored.shape[1]] = stored[:steps]
    if file["metadata"].attrs.get("primitives") == "autograsp":
        env = file["env"]
        middle = (env["low_bound"][-1, -1] + env["high_bound"][-1, -1]) / 2
        actions[:, -1] = np.where(env["state"][1:, -1] > middle, 1, -1)
    if not np.isfinite(actions).all():
        raise UnusableFile("some of its actions are not numbers")
    return actions
