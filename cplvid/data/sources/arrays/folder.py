"""A user's arrays on the disk: one subfolder for each task."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from cplvid.core.errors import UserError
from cplvid.core.sizes import FrameSize
from cplvid.data.images import natural_order
from cplvid.data.manifest import Levels
from cplvid.data.plan import Plan
from cplvid.data.sources.arrays.axes import checked
from cplvid.data.sources.arrays.contents import Choices, sequences_among, unread_among
from cplvid.data.sources.arrays.files import FORMATS
from cplvid.data.sources.arrays.planning import CLIP_LENGTH, ArrayOptions, Tasks, plan_of, refusal
from cplvid.data.sources.folder_split import deciding, hint_in, side_named, task_among, use_of_held
from cplvid.data.sources.listing import find_all, folder_of_tasks, name_within, rejoined


def plan(
    source: Path | None,
    tasks: Sequence[str] | None = None,
    *,
    size: FrameSize | None = None,
    levels: Levels | None = None,
    unit: str = "",
    axes: str | None = None,
    key: str | None = None,
    join: Sequence[str] = (),
    missing: Sequence[float] = (),
    clip_length: int = CLIP_LENGTH,
    no_actions: bool = False,
) -> Plan:
    source = folder_of_tasks(source, "arrays", "arrays")
    if join and len(join) != 2:
        raise UserError("--join takes the two words that tell a sequence's halves apart, as in X,Y.")
    choices = Choices(axes and checked(axes), key, join, not no_actions, clip_length)
    files = files_by_task(source)
    skipped = dict.fromkeys(unread_among(files.pop(None, {})), "it lies in no task's folder")
    known = sorted(map(str, files), key=natural_order)
    tasks = rejoined(tasks or (), known)
    if unknown := [task for task in tasks if task not in known]:
        raise UserError(f"{source} has no task '{unknown[0]}'. Choose from {', '.join(known)}.")
    found: Tasks = {}
    for task in tasks or known:
        uses = dict(zip(files[task], uses_of([*files[task]]), strict=True))
        if arrays := sequences_among(files[task], choices, skipped, uses):
            names = [one.name for one in arrays]
            found[task] = [(one.use or use, one) for use, one in zip(uses_of(names), arrays, strict=True)]
        else:
            skipped[task] = "it holds no array or numbered frames"
    if not found:
        raise refusal(f"{source} has no task. Give each task a subfolder of {FORMATS}.", skipped)
    return plan_of(found, ArrayOptions(size, levels, unit, clip_length, missing), skipped)


def files_by_task(source: Path) -> dict[str | None, dict[str, Path]]:
    files: dict[str | None, dict[str, Path]] = defaultdict(dict)
    for path in (path for path in find_all(source, "*") if not path.is_dir()):
        name = name_within(source, path)
        task = task_among(name.split("/")[:-1])
        files[task and task.replace("\\", "_")][name] = path
    return files


def uses_of(names: Sequence[str]) -> list[str]:
    """A folder such as `test` decides, or a file such as `test.npy`, or `x_test.npy` beside `x_train.npy`."""
    parts = [[*name.split("/")[:-1], PurePosixPath(name).stem] for name in names]
    said = [next(filter(None, map(side_named, deciding(each))), "") for each in parts]
    hints = [next((hint[0] for part in each[:0:-1] if (hint := hint_in(part))), "") for each in parts]
    said = [use or hint for use, hint in zip(said, hints, strict=True)] if len({*hints}) > 1 else said
    held = use_of_held(said)
    return [held if use == "held" else use for use in said]
