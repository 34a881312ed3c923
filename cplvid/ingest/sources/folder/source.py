"""A user's own videos: one subfolder per task, split by video."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from cplvid.core.errors import UnusableFile, UserError
from cplvid.core.sizes import FrameSize
from cplvid.data.manifest import FRAME_SIZE, Decoder, Framing, Levels
from cplvid.ingest.plan import Plan
from cplvid.ingest.sources.catalogue import VIDEO_CLIP
from cplvid.ingest.sources.folder.layout import find_videos
from cplvid.ingest.sources.folder.reading import inspect
from cplvid.ingest.sources.folder.survey import Survey
from cplvid.ingest.sources.listing import asked_tasks, folder_of_tasks
from cplvid.ingest.video import decord_reader
from cplvid.ingest.video.images import natural_order
from cplvid.ingest.workers import default_workers, outcomes


def plan(
    source: Path | None,
    tasks: Sequence[str] | None = None,
    size: FrameSize = FRAME_SIZE,
    *,
    workers: int | None = None,
    fps: float | None = None,
    grey: bool = False,
    stretch: bool = False,
    clip_length: int = VIDEO_CLIP.length,
    no_actions: bool = False,
    action_columns: Sequence[str] | None = None,
    levels: Levels | None = None,
    decoder: Decoder = "pyav",
) -> Plan:
    source = folder_of_tasks(source, "folder", "videos")
    decord_reader.require(decoder)
    videos, skipped = find_videos(source)
    known = sorted({video.task for video in videos}, key=natural_order)
    tasks = asked_tasks(source, tasks, known)
    others = {*known} - {*(tasks or known)}
    skipped = {name: reason for name, reason in skipped.items() if name.split("/")[0] not in others}
    videos = [
        replace(video, action_files=[]) if no_actions else video
        for video in videos
        if video.task not in others
    ]
    if action_columns and not any(video.action_files for video in videos):
        raise UserError("--action-columns needs action files beside the videos, and no --no-actions.")
    framing = Framing(
        size=size,
        grey=grey,
        crop=not stretch,
        fps=fps,
        levels=levels,
        decoder=decoder,
        action_columns=tuple(action_columns) if action_columns else None,
    )
    usable, workers = [], workers or default_workers()
    jobs = [partial(inspect, video, framing, clip_length) for video in videos]
    for video, outcome in zip(videos, list(outcomes(jobs, workers)), strict=True):
        if isinstance(outcome, UnusableFile):
            skipped[video.name] = str(outcome)
        else:
            usable.append(outcome)
    run = partial(outcomes, workers=workers)
    return Survey(source.resolve().name, tasks, usable, skipped, framing, clip_length, run).plan()
