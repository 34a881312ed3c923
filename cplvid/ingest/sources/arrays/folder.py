"""A user's arrays on the disk: one subfolder for each task."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from cplvid.core.errors import UserError
from cplvid.core.sizes import FrameSize
from cplvid.data.manifest import Levels
from cplvid.ingest.plan import Plan
from cplvid.ingest.sources.arrays.axes import checked
from cplvid.ingest.sources.arrays.contents import Choices, sequences_among, unread_among
from cplvid.ingest.sources.arrays.files import FORMATS
from cplvid.ingest.sources.arrays.source import CLIP_LENGTH, ArrayOptions, Tasks, plan_of, refusal
from cplvid.ingest.sources.arrays.split import uses_of
from cplvid.ingest.sources.folder.split import task_among
from cplvid.ingest.sources.listing import asked_tasks, find_all, folder_of_tasks, name_within
from cplvid.ingest.video.images import natural_order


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
    tasks = asked_tasks(source, tasks, known)
    found: Tasks = {}
    for task in tasks or known:
        if arrays := sequences_among(files[task], choices, skipped):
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
