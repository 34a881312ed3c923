"""From one of RoboNet's files to its frames and actions, by the rules of RoboNet's own loader."""

import io
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile
from cplvid.core.sizes import FrameSize
from cplvid.data.resizing import resize
from cplvid.ingest.plan import FrameSequence
from cplvid.ingest.video.footage import read_video
from cplvid.ingest.video.images import read_image

ACTION_SIZE = 5
Readers = Iterator[tuple[str, Callable[[], list[FrameSequence]]]]  # by the trajectory's name
# One form of the data set: each name's stamp, and a function that goes through the names that are wanted.
Trajectories = tuple[dict[str, str], Callable[[Container[str]], Readers]]


def read_trajectory(path: Path | IO[bytes], size: FrameSize, all_cameras: bool) -> list[FrameSequence]:
    """Where the frames, the states and the actions differ in number, the shortest sets the length."""
    try:
        with h5py.File(path) as file:
            env = file["env"]
            cameras = sum(name.endswith("_video") for name in env) if all_cameras else 1
            views = [read_frames(env, camera, size) for camera in range(max(1, cameras))]
            steps = min(len(file["policy/actions"]), len(env["state"]) - 1, *(len(one) - 1 for one in views))
            if steps < 1:
                raise UnusableFile("it has no two frames with an action between them")
            actions = read_actions(file, steps)
    except (OSError, KeyError, IndexError, ValueError) as error:
        raise UnusableFile(f"it is not a whole RoboNet trajectory: {error}") from error
    return [
        FrameSequence(frames[: steps + 1], actions, view=f"#cam{camera}" if camera else "")
        for camera, frames in enumerate(views)
    ]


def says(stored: object, word: str) -> bool:
    """h5py gives some of its strings as bytes."""
    return stored in (word, word.encode())


def read_frames(env: h5py.Group, number: int, size: FrameSize) -> NDArray[np.uint8]:
    """Return one camera's frames as RGB."""
    camera = env[f"cam{number}_video"]
    if says(env.attrs["cam_encoding"], "mp4"):
        stored = camera["frames"]
        frames = read_video(io.BytesIO(stored[:].tobytes()), grey=False, antialias=True, size=size)
        if len(frames) < (declared := int(stored.attrs.get("T", len(frames)))):
            raise UnusableFile(f"it is damaged: it decodes to {len(frames)} of {declared} frames")
        frames = frames[:declared]
    else:
        stored, names = camera["frame0"], [f"frame{t}" for t in range(len(camera))]
        images = [read_image(io.BytesIO(camera[name][:].tobytes()), name) for name in names]
        frames = resize(np.stack(images), antialias=True, size=size)
    is_bgr = says(stored.attrs.get("image_format"), "BGR")
    return np.ascontiguousarray(frames[..., ::-1]) if is_bgr else frames


def padded(stored: NDArray[np.floating], steps: int) -> NDArray[np.float32]:
    """Return the action that leads out of each frame but the last. Shape (steps, ACTION_SIZE)."""
    actions = np.zeros((steps, ACTION_SIZE), np.float32)
    actions[:, : stored.shape[1]] = stored[:steps]
    if not np.isfinite(actions).all():
        raise UnusableFile("some of its actions are not numbers")
    return actions


def metadata(file: h5py.File, key: str) -> Any:
    """Return a fact of the whole trajectory, or None. `env` repeats the bounds for each step."""
    if key in file["metadata"].attrs:
        return file["metadata"].attrs[key]
    if f"misc/{key}" in file:
        return file["misc"][key][()]
    return file["env"][key][0] if key in file["env"] else None


def read_actions(file: h5py.File, steps: int) -> NDArray[np.float32]:
    actions = padded(stored := file["policy/actions"][:], steps)
    if stored.shape[1] == ACTION_SIZE - 1 and says(metadata(file, "primitives"), "autograsp"):
        low, high = metadata(file, "low_bound"), metadata(file, "high_bound")
        if low is None or high is None:
            raise UnusableFile("it grasps automatically, but has no bounds for its gripper")
        above_middle = file["env/state"][1 : steps + 1, -1] - (low[-1] + high[-1]) / 2
        if not np.isfinite(above_middle).all():
            raise UnusableFile("some of its gripper states are not numbers")
        actions[:, -1] = np.where(above_middle > 0, 1, -1)
    return actions
