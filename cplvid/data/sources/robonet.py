"""RoboNet: one task per lab, split by a hash of the file name."""

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import h5py
import numpy as np
from numpy.typing import NDArray

from cplvid.core.console import Meter
from cplvid.core.errors import UnusableFile, UserError
from cplvid.core.sizes import FrameSize
from cplvid.data.archives import tar_members
from cplvid.data.cards import read_card
from cplvid.data.downloads import download
from cplvid.data.footage import read_video
from cplvid.data.images import read_image
from cplvid.data.plan import FRAME_SIZE, Plan, Recording, Side, Stretch, is_validation, size_option, stamp_of
from cplvid.data.resizing import resize
from cplvid.data.sources.listing import find_all, find_files

TRAJECTORIES_PER_LAB = 4800
ACTION_SIZE = 5
SECONDS = 60  # a trajectory takes about one, and h5py can spin for ever on a damaged file


def plan(
    source: Path | None,
    tasks: Sequence[str] | None = None,
    size: FrameSize = FRAME_SIZE,
    all_cameras: bool = False,
    sample: bool = False,
) -> Plan:
    card = read_card("robonet")
    card.choose_tasks(tasks)
    if not source:
        name = "robonet_sampler.tar.gz" if sample else "robonet.tar.gz"
        source = download("robonet", card, [name]) / name
    if archive := archive_in(source):
        return plan_of_archive(archive, tasks, size, all_cameras)
    paths = {plain_name(path.name): path for path in find_files(source, ".hdf5", card)}
    stamps = {name: stamp_of([path]) for name, path in paths.items()}
    whole, validating = plan_of_names(stamps, tasks, size, all_cameras)
    recordings = [
        replace(
            one, read=partial(read_trajectory, paths[one.source], one.source in validating, size, all_cameras)
        )
        for one in whole.recordings
    ]
    return replace(whole, recordings=recordings)


def archive_in(source: Path) -> Path | None:
    """Return the source if it is a file, or the one archive in a folder that has no trajectories."""
    if source.suffix.lower() == ".hdf5":
        raise UserError(f"{source} is one trajectory. Name the folder that holds them all in --source.")
    if source.is_file():
        return source
    files = find_all(source, "*")
    archives = [path for path in files if path.name.lower().endswith((".tar.gz", ".tgz", ".tar"))]
    if not archives or any(path.suffix.lower() == ".hdf5" for path in files):
        return None
    if len(archives) > 1:
        raise UserError(f"{source} holds several archives. Name one in --source, as {archives[0]}.")
    return archives[0]


def plan_of_archive(archive: Path, tasks: Sequence[str] | None, size: FrameSize, all_cameras: bool) -> Plan:
    """The split needs every name, so the archive is read twice: to list it, and then to decode."""
    with Meter(archive.name) as meter:
        names = [plain_name(place.name) for place, _ in tar_members(archive, meter)]
    if not (names := [name for name in names if name.endswith(".hdf5")]):
        raise UserError(f"There is no .hdf5 file in {archive}.")
    whole, validating = plan_of_names(dict.fromkeys(names, stamp_of([archive])), tasks, size, all_cameras)

    def deliver(wanted: Sequence[Recording]) -> Iterator[Recording]:
        waiting = {recording.source: recording for recording in wanted}
        for place, read in tar_members(archive) if waiting else ():
            if one := waiting.pop(plain_name(place.name), None):
                stored = (io.BytesIO(read()), one.source in validating, size, all_cameras)
                yield replace(one, read=partial(read_trajectory, *stored))

    return replace(whole, deliver=deliver)


def plan_of_names(
    stamps: dict[str, str], tasks: Sequence[str] | None, size: FrameSize, all_cameras: bool
) -> tuple[Plan, set[str]]:
    """Return a plan whose recordings read nothing yet, and the names of those that validate."""
    card = read_card("robonet")
    strides, recordings, validating = card.choose_tasks(tasks), [], set()
    for lab in strides:
        sides = split_lab(name for name in stamps if lab_of(name) == lab)
        validating |= {name for position, name in enumerate(sides["train"]) if is_validation(position)}
        for side, names in sides.items():
            recordings += [
                Recording(lab, side, name, list, f"{stamps[name]} {name in validating}", seconds=SECONDS)
                for name in names
            ]
    skipped = {name: "its name starts with no known lab" for name in stamps if lab_of(name) not in card.tasks}
    options = {"camera": "all" if all_cameras else 0, **size_option(size)}
    return Plan("robonet", strides, recordings, options, skipped), validating


def plain_name(name: str) -> str:
    """The split hashes the name, so capitals that a copy has added must go."""
    name = name.lower() if name.isupper() else name
    return name[:-5] + ".hdf5" if name.lower().endswith(".hdf5") else name


def lab_of(name: str) -> str:
    return name.split("_")[0]


def split_lab(names: Iterable[str]) -> dict[Side, list[str]]:
    chosen = sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())[:TRAJECTORIES_PER_LAB]
    return {"train": [name for place, name in enumerate(chosen) if place % 5 != 1], "test": chosen[1::5]}


def read_trajectory(
    path: Path | IO[bytes], validation: bool, size: FrameSize = FRAME_SIZE, all_cameras: bool = False
) -> list[Stretch]:
    try:
        with h5py.File(path) as file:
            env = file["env"]
            cameras = sum(name.endswith("_video") for name in env) if all_cameras else 1
            views = [read_frames(env, camera, size) for camera in range(max(1, cameras))]
            actions = read_actions(file, steps=len(views[0]) - 1)
    except (OSError, KeyError, IndexError, ValueError) as error:
        raise UnusableFile(f"it is not a whole RoboNet trajectory: {error}") from error
    return [
        Stretch(frames, actions, validation=validation, view=f"#cam{camera}" if camera else "")
        for camera, frames in enumerate(views)
    ]


def read_frames(env: h5py.Group, number: int = 0, size: FrameSize = FRAME_SIZE) -> NDArray[np.uint8]:
    """Return one camera's frames as RGB."""
    camera = env[f"cam{number}_video"]
    if env.attrs["cam_encoding"] == "mp4":
        stored = camera["frames"]
        frames = read_video(io.BytesIO(stored[:].tobytes()), grey=False, antialias=True, size=size)
    else:
        stored, names = camera["frame0"], [f"frame{t}" for t in range(len(camera))]
        images = [read_image(io.BytesIO(camera[name][:].tobytes()), name) for name in names]
        frames = resize(np.stack(images), antialias=True, size=size)
    if len(frames) != len(env["state"]):
        raise UnusableFile(f"it has {len(frames)} frames for {len(env['state'])} states")
    return np.ascontiguousarray(frames[..., ::-1]) if stored.attrs.get("image_format") == "BGR" else frames


def padded(stored: NDArray[np.floating], steps: int) -> NDArray[np.float32]:
    """Return the action that leads out of each frame but the last. Shape (steps, ACTION_SIZE)."""
    if len(stored) not in (steps, steps + 1):
        raise UnusableFile(f"it has {len(stored)} actions for {steps + 1} frames")
    actions = np.zeros((steps, ACTION_SIZE), np.float32)
    actions[:, : stored.shape[1]] = stored[:steps]
    if not np.isfinite(actions).all():
        raise UnusableFile("some of its actions are not numbers")
    return actions


def read_actions(file: h5py.File, steps: int) -> NDArray[np.float32]:
    actions = padded(file["policy/actions"][:], steps)
    if file["metadata"].attrs.get("primitives") == "autograsp":
        env = file["env"]
        middle = (env["low_bound"][-1, -1] + env["high_bound"][-1, -1]) / 2
        if not np.isfinite(env["state"][1:, -1] - middle).all():
            raise UnusableFile("some of its gripper states are not numbers")
        actions[:, -1] = np.where(env["state"][1:, -1] > middle, 1, -1)
    return actions
