"""A user's arrays on the disk: one subfolder for each task."""

import os
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from cplvid.core.errors import UserError
from cplvid.core.sizes import FrameSize
from cplvid.data.images import natural_order
from cplvid.data.manifest import Levels
from cplvid.data.plan import Plan
from cplvid.data.sources.arrays.axes import axes_of, checked
from cplvid.data.sources.arrays.files import SUFFIXES, folder_of_frames, is_frame, open_sequences
from cplvid.data.sources.arrays.planning import CLIP_LENGTH, ArrayOptions, Tasks, plan_of
from cplvid.data.sources.folder_split import deciding, side_named, task_among
from cplvid.data.sources.listing import find_all, rejoined


def plan(
    source: Path | None,
    tasks: Sequence[str] | None = None,
    *,
    size: FrameSize | None = None,
    levels: Levels | None = None,
    unit: str = "",
    axes: str | None = None,
    key: str | None = None,
    clip_length: int = CLIP_LENGTH,
) -> Plan:
    if not source or not source.is_dir():
        raise UserError("prepare arrays needs --source: a folder with a subfolder of arrays for each task.")
    files, skipped, axes = files_by_task(source), {}, axes and checked(axes)
    for name in files.pop(None, {}):
        if name.lower().endswith(SUFFIXES):
            skipped[name] = "it lies in no task's folder"
    known = sorted(map(str, files), key=natural_order)
    if unknown := [task for task in rejoined(tasks or (), known) if task not in known]:
        raise UserError(f"{source} has no task '{unknown[0]}'. Choose from {', '.join(known)}.")
    found: Tasks = {}
    for task in rejoined(tasks or (), known) or known:
        frames, arrays = defaultdict(list), []
        for name, path in files[task].items():
            if is_frame(path, name):
                frames[name.rpartition("/")[0]].append(path)
            elif path.suffix.lower() in SUFFIXES:
                arrays.append(open_sequences(path, name, partial(axes_of, stated=axes), key))
        arrays += [folder_of_frames(paths, name) for name, paths in frames.items()]
        arrays.sort(key=lambda one: natural_order(one.name))
        said = [use_of(one.name, one.name in frames) for one in arrays]
        held = "val" if "test" in said and "val" not in said else "test"
        if arrays:
            found[task] = [
                (held if use == "held" else use, one) for use, one in zip(said, arrays, strict=True)
            ]
        else:
            skipped[task] = "it holds no array or numbered frames"
    if not found:
        raise UserError(
            f"{source} has no task. Give each task a subfolder of arrays ({', '.join(SUFFIXES)}), "
            "or of folders of numbered frames."
        )
    return plan_of(found, ArrayOptions(size, levels, unit, clip_length), skipped)


def files_by_task(source: Path) -> dict[str | None, dict[str, Path]]:
    files: dict[str | None, dict[str, Path]] = defaultdict(dict)
    for path in (path for path in find_all(source, "*") if not path.is_dir()):
        name = os.fsencode(path.relative_to(source).as_posix()).decode(errors="backslashreplace")
        task = task_among(name.split("/")[:-1])
        files[task and task.replace("\\", "_")][name] = path
    return files


def use_of(name: str, is_folder: bool) -> str:
    """A folder such as `test` decides, or else a file's own name, as in `test.npy`."""
    *folders, last = name.split("/")
    names = deciding([*folders, last]) if is_folder else [*deciding(folders), Path(last).stem]
    return next(filter(None, map(side_named, names)), "")
