"""Finding the videos of each task in a user's folder, and their action files."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from cplvid.core.errors import UserError
from cplvid.data.actions import ACTION_SUFFIXES
from cplvid.data.archives import is_stray
from cplvid.data.images import IMAGE_SUFFIXES, natural_order, numbers_in
from cplvid.data.sources.listing import find_all
from cplvid.data.video import VIDEO_SUFFIXES

SIDES = ("train", "val", "test")
OTHER_VIDEOS = (".mpg", ".mpeg", ".wmv", ".flv", ".mts", ".ts", ".3gp", ".ogv")


@dataclass(frozen=True)
class Found:
    path: Path  # a video, or a folder of numbered images
    name: str  # within the source
    task: str
    side: str | None  # where a folder says so
    action_files: list[Path]


def find_videos(source: Path) -> tuple[list[Found], dict[str, str]]:
    """Return the videos in order of name, and what is left out with the reason."""
    files = [path for path in find_all(source, "*") if not path.is_dir()]
    videos = [path for path in files if path.suffix.lower() in VIDEO_SUFFIXES]
    images = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES and numbers_in(path.name)]
    beside = Counter(path.parent for path in videos)  # images there are their thumbnails
    folders = Counter(path.parent for path in images)
    tables = defaultdict(list)
    for path in files:
        if path.suffix.lower() in ACTION_SUFFIXES:
            tables[path.parent, path.stem.casefold()].append(path)

    def name_of(path: Path) -> str:
        return os.fsencode(path.relative_to(source).as_posix()).decode(errors="backslashreplace")

    found: dict[tuple[Path, str], Found] = {}
    skipped = {
        name_of(path): f"{path.suffix} is not read. Convert it to mp4"
        for path in files
        if path.suffix.lower() in OTHER_VIDEOS
    }
    for folder in folders:
        if folders[folder] > beside[folder] > 0:
            skipped[name_of(folder)] = (
                "its numbered images lie beside a video. Give them a folder of their own"
            )
    for path in sorted(
        [*videos, *(folders.keys() - beside)], key=lambda path: natural_order(path.as_posix())
    ):
        name, is_folder = name_of(path), path in folders
        parents = name.split("/")[: None if is_folder else -1] if path != source else []
        task = next((part.replace("\\", "_") for part in parents if part.lower() not in SIDES), None)
        side = next((part.lower() for part in parents if part.lower() in SIDES), None)
        if task is None:
            skipped[name] = "it lies in no task's folder"
            continue
        # Two forms of one video could otherwise land on both sides of the split.
        if (key := (path.parent, (path.name if is_folder else path.stem).casefold())) in found:
            skipped[name] = f"it is a second copy of {found[key].name}"
            continue
        other = (path, "actions") if is_folder else (path.parent, path.name.casefold())
        found[key] = Found(path, name, task, side, tables[key] + tables[other])
    used = {video.path.relative_to(source).parts[0] for video in found.values()}
    for path in source.iterdir():
        if path.is_dir() and path.name not in used and not is_stray(PurePosixPath(path.name)):
            skipped[name_of(path)] = "it holds no video or numbered images that can be read"
    if not found:
        raise UserError(
            f"{source} has no task. Give each task a subfolder of videos ({', '.join(VIDEO_SUFFIXES)}), "
            "or of folders of numbered images."
        )
    return list(found.values()), skipped
