"""A user's own videos: one subfolder per task, split by video."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cplvid.core.console import say
from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.actions import between, joined, read_actions
from cplvid.data.footage import SAME_RATE, each_frame, header_for, stride_for
from cplvid.data.images import natural_order
from cplvid.data.manifest import Framing
from cplvid.data.plan import FRAME_SIZE, Plan, Recording, Side, Stretch, stamp_of
from cplvid.data.sources.folder_layout import Found, find_videos
from cplvid.data.video import Header
from cplvid.data.workers import default_workers, outcomes

CLIP_LENGTH = 10  # as in recipes/folder.yaml
STRETCH_BYTES = 32 * 2**20


@dataclass(frozen=True)
class FolderOptions:
    fps: float | None = None  # by default, the lowest of any video
    grey: bool = False
    stretch: bool = False  # in place of cropping the centre
    clip_length: int = CLIP_LENGTH
    no_actions: bool = False


def plan(
    source: Path | None,
    tasks: Sequence[str] | None = None,
    size: int = FRAME_SIZE,
    options: FolderOptions | None = None,
    workers: int | None = None,
) -> Plan:
    options = options or FolderOptions()
    if not source or not source.is_dir():
        raise UserError("prepare folder needs --source: a folder with a subfolder of videos for each task.")
    videos, skipped = find_videos(source)
    known = sorted({video.task for video in videos}, key=natural_order)
    if unknown := [task for task in tasks or () if task not in known]:
        raise UserError(f"{source} has no task '{unknown[0]}'. Choose from {', '.join(known)}.")
    tasks = tasks or known
    videos = [video for video in videos if video.task in tasks]
    skipped = {
        name: reason for name, reason in skipped.items() if name.split("/")[0] not in {*known} - {*tasks}
    }

    usable: dict[str, Header] = {}
    widths: dict[str, dict[int, str]] = {task: {} for task in tasks}
    jobs = [partial(inspect, video, not options.no_actions, options.clip_length) for video in videos]
    for video, outcome in zip(videos, outcomes(jobs, workers or default_workers()), strict=True):
        if isinstance(outcome, UnusableFile):
            skipped[video.name] = str(outcome)
        else:
            usable[video.name], widths[video.task][outcome[1]] = outcome[0], video.name
    videos = [video for video in videos if video.name in usable]
    with_actions = not options.no_actions and check_action_files(videos)
    for of_task in (of_task for of_task in widths.values() if len(of_task) > 1):
        sizes = " and ".join(f"{name} has {width}" for width, name in of_task.items())
        raise UserError(f"Every action of a task must have as many numbers, but {sizes}.")
    framing = Framing(
        size=size, grey=options.grey, crop=not options.stretch, fps=common_rate(usable, options.fps)
    )

    recordings = []
    for task in tasks:
        strides = {one.name: stride_for(usable[one.name], framing.fps) for one in videos if one.task == task}
        drops = any(stride > 1 for stride in strides.values())
        for video, side, validation in split([one for one in videos if one.task == task]):
            actions, stride = video.action_files[0] if with_actions else None, strides[video.name] * drops
            read = partial(
                read_stretches, video.path, actions, framing, options.clip_length, validation, stride
            )
            files = [*(video.path.iterdir() if video.path.is_dir() else [video.path]), *video.action_files]
            recordings.append(Recording(task, side, video.name, read, stamp_of(files, validation, stride)))
    stored = framing.model_dump() | {"clip_length": options.clip_length, "actions": with_actions}
    return Plan(
        "folder", dict.fromkeys(tasks, options.clip_length), recordings, stored, skipped, standardise=True
    )


def check_action_files(videos: list[Found]) -> bool:
    """Return whether the videos have actions. All must, or none."""
    if twice := next((video for video in videos if len(video.action_files) > 1), None):
        names = " and ".join(path.name for path in twice.action_files)
        raise UserError(f"{twice.name} has two action files, {names}. Keep one, or add --no-actions.")
    named = {bool(video.action_files): video.name for video in videos}
    if len(named) > 1:
        raise UserError(
            f"{named[True]} has an action file and {named[False]} has none. "
            "Give every video one of its own name, or add --no-actions."
        )
    return True in named


def inspect(video: Found, with_actions: bool, clip_length: int) -> tuple[Header, int]:
    """Return the header, and the numbers in an action. What fails here moves no rate and no split."""
    header = header_for(video.path)
    check_long_enough(header.frames, clip_length)
    return header, read_actions(video.action_files[0]).shape[1] if with_actions and video.action_files else 0


def check_long_enough(frames: int, clip_length: int) -> None:
    if frames < clip_length:
        raise UnusableFile(f"it is too short: it gives {frames} frames, and a clip has {clip_length}")


def common_rate(headers: dict[str, Header], asked: float | None) -> float | None:
    """No frame is ever repeated, as that would flatter `persistence`."""
    rates = {name: header.rate for name, header in headers.items() if header.rate}
    if not rates:
        return None
    slowest = min(rates, key=lambda name: rates[name])
    if asked and asked > SAME_RATE * rates[slowest]:
        raise UserError(f"--fps {asked:g} is above the {rates[slowest]:.4g} of {slowest}. Lower it.")
    if not asked and max(rates.values()) > SAME_RATE * rates[slowest]:
        say(f"The frame rates differ. All are brought to the lowest: {rates[slowest]:.4g}, of {slowest}.")
    return asked or round(rates[slowest], 3)


def split(videos: list[Found]) -> Iterator[tuple[Found, Side, bool]]:
    """Yield a task's videos, each with its side and whether it validates."""
    sides = {video.side for video in videos}
    by_hash = sorted(videos, key=lambda video: hashlib.sha256(video.name.encode()).digest())
    tested = [video for video in by_hash if video.side == "test"]
    if "test" not in sides:
        tested = [video for video in by_hash if video.side != "val"][1::5]
    validating = [video for video in by_hash if video.side == "val"]
    if "val" not in sides:
        validating = [video for video in by_hash if video not in tested][1::10]
    for video in videos:
        yield video, "test" if video in tested else "train", video in validating


def read_stretches(
    path: Path,
    action_file: Path | None,
    framing: Framing,
    clip_length: int,
    validation: bool,
    stride: float = 0,
) -> Iterator[Stretch]:
    """A long video comes in stretches, which overlap so that each clip lies in exactly one.

    With a `stride`, which a task has if any of its videos loses frames, the actions are also joined.
    """
    actions = read_actions(action_file) if action_file else None
    longest = max(STRETCH_BYTES // (3 * framing.size**2), 2 * clip_length)
    held: dict[int, NDArray[np.uint8]] = {}  # by number in the source
    count = kept = 0

    def stretch() -> Stretch:
        leading = None if actions is None else between(actions, list(held))
        both = joined(actions, list(held), stride) if actions is not None and stride else None
        return Stretch(np.stack(list(held.values())), leading, kept - len(held), validation, joined=both)

    for count, frame in enumerate(each_frame(path, framing), 1):
        if frame is not None and (actions is None or count <= len(actions) + 1):
            held[count - 1], kept = frame, kept + 1
        if len(held) == longest:
            yield stretch()
            held = dict(list(held.items())[1 - clip_length :])
    if actions is not None and len(actions) not in (count - 1, count):
        raise UnusableFile(f"it has {len(actions)} actions for {count} frames")
    check_long_enough(kept, clip_length)
    if len(held) >= clip_length:
        yield stretch()
