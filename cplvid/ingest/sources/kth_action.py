"""PredRNN's trimmed KTH frames, cut as the official code of CPL cuts them."""

import io
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path, PurePosixPath

import numpy as np

from cplvid.core.errors import UnusableFile, UserError
from cplvid.core.sizes import FrameSize
from cplvid.data.manifest import FRAME_SIZE, Side
from cplvid.ingest.cards import read_card
from cplvid.ingest.plan import FrameSequence, Plan, Recording
from cplvid.ingest.sources.kth import TEST_PERSONS, TRIMMED_FRAME, VIDEO_NAME, outline_of
from cplvid.ingest.sources.listing import archive_in, members
from cplvid.ingest.video.footage import fitted
from cplvid.ingest.video.images import read_image

CLIP_LENGTH = 20
PAPERS_CLIPS = {"train": 8488, "test": 5041}
Frames = dict[int, str]  # a folder's file names by their numbers


def plan(
    source: Path | None,
    tasks: Sequence[str] | None = None,
    test_persons: Collection[int] = TEST_PERSONS,
    size: FrameSize = FRAME_SIZE,
) -> Plan:
    card = read_card("kth_action")
    strides = card.choose_tasks(tasks)
    outline = outline_of("kth_action", strides, test_persons, size)
    if not source or not source.exists():
        raise UserError(f"Name the archive kth_action or its folder in --source. {card.source} links to it.")
    source = archive_in(source, TRIMMED_FRAME.fullmatch, ".zip") or source
    recordings: dict[str, Recording] = {}
    runs, skipped, clips = {}, {}, Counter[str]()
    for folder, names in frame_folders(source).items():
        video = VIDEO_NAME.match(folder.name)
        task = folder.parent.name if folder.parent.name in card.tasks else video and video["action"]
        if not video or task not in card.tasks:
            skipped[str(folder)] = "it is not named like person01_boxing_d1"
        elif task not in strides:
            continue
        elif folder.name in recordings:
            skipped[str(folder)] = f"it is a second copy of {folder.name}"
        elif len(frames := {int(name[6:10]): name for name in names}) < len(names):
            skipped[str(folder)] = "two of its frames have one number"
        else:
            side: Side = "test" if int(video["person"]) in test_persons else "train"
            runs[folder] = clipped_runs(frames, stride := strides[task] or CLIP_LENGTH)
            clips[side] += sum((len(run) - CLIP_LENGTH) // stride + 1 for run in runs[folder])
            recordings[folder.name] = Recording(task, side, folder.name, list, file=str(folder))
    if clips != PAPERS_CLIPS:
        outline.warnings.append(
            f"These are not all and only the paper's clips: {clips['train']:,} train and {clips['test']:,} "
            f"test, where it has {PAPERS_CLIPS['train']:,} and {PAPERS_CLIPS['test']:,}."
        )
    in_order = [recordings[name] for name in sorted(recordings)]
    deliver = partial(with_frames, source, runs, size)
    return replace(outline, recordings=in_order, skipped=skipped, deliver=deliver, strided_training=True)


def frame_folders(source: Path) -> dict[PurePosixPath, list[str]]:
    folders = defaultdict(list)
    for place, _ in members(source):
        if TRIMMED_FRAME.fullmatch(place.name):
            folders[place.parent].append(place.name)
    if not folders:
        raise UserError(
            f"{source} holds no frames named like boxing/person01_boxing_d1/image_0001.jpg. "
            "For KTH's own videos, run `cplvid prepare kth`."
        )
    return dict(sorted(folders.items()))


def clipped_runs(frames: Frames, stride: int) -> list[Frames]:
    """Return each run of consecutive numbers, from its first clip on. Clips are counted from a run's end."""
    runs = []
    for _, group in groupby(enumerate(sorted(frames)), key=lambda one: one[1] - one[0]):
        if (spare := len(numbers := [number for _, number in group]) - CLIP_LENGTH) >= 0:
            runs.append({number: frames[number] for number in numbers[spare % stride :]})
    return runs


def with_frames(
    source: Path, runs: Mapping[PurePosixPath, list[Frames]], size: FrameSize, wanted: Sequence[Recording]
) -> Iterator[Recording]:
    """Go through the source once, as opening an archive of 200,000 files for each would take hours."""
    waiting = {PurePosixPath(one.file or ""): one for one in wanted}
    needed = {folder: {name for run in runs[folder] for name in run.values()} for folder in waiting}
    files: dict[PurePosixPath, dict[str, bytes]] = defaultdict(dict)
    for place, read in members(source):
        if place.name in needed.get(folder := place.parent, ()):
            try:
                files[folder][place.name] = read()
            except UnusableFile as problem:
                raise UserError(f"{place} is unusable: {problem}. Fetch the archive again.") from problem
            if len(files[folder]) == len(needed[folder]):
                one = waiting[folder]
                yield replace(one, read=partial(read_runs, runs[folder], files.pop(folder), one.side, size))


def read_runs(
    runs: list[Frames], files: Mapping[str, bytes], side: Side, size: FrameSize
) -> list[FrameSequence]:
    """The official code takes the first channel for grey, and resizes with no antialiasing."""
    sequences = []
    for run in runs:
        reds = (read_image(io.BytesIO(files[name]), name)[..., :1] for name in run.values())
        frames = np.stack([fitted(red, False, False, size) for red in reds])
        validation = side == "train" and len(runs) > 1 and run is runs[-1]
        sequences.append(FrameSequence(frames, None, max(0, min(run) - 1), validation))
    return sequences
