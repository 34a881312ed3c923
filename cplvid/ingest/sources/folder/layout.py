"""Finding the videos of each task in a user's folder, and their action files."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from cplvid.core.errors import UserError
from cplvid.ingest.actions.files import ACTION_SUFFIXES
from cplvid.ingest.archives import is_stray
from cplvid.ingest.sources.folder.split import task_among
from cplvid.ingest.sources.listing import files_in, name_within
from cplvid.ingest.video.container import VIDEO_SUFFIXES
from cplvid.ingest.video.images import IMAGE_SUFFIXES, natural_order, numbers_in

OTHER_VIDEOS = (".mpg", ".mpeg", ".wmv", ".flv", ".mts", ".ts", ".3gp", ".ogv")


@dataclass(frozen=True)
class Found:
    path: Path  # a video, or a folder of numbered images
    name: str  # within the source
    task: str
    folders: list[str]  # that it lies in, and a folder of images is its own last
    action_files: list[Path]
    forms: tuple[Path, str]  # shared by `a.mp4` and `a.mov`


def find_videos(source: Path) -> tuple[list[Found], dict[str, str]]:
    """Return the videos in order of name, and what is left out with the reason."""
    files = files_in(source)
    videos = [path for path in files if path.suffix.lower() in VIDEO_SUFFIXES]
    images = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES and numbers_in(path.name)]
    beside = Counter(path.parent for path in videos)  # images there are their thumbnails
    folders = Counter(path.parent for path in images)
    tables = defaultdict(list)
    for path in files:
        if path.suffix.lower() in ACTION_SUFFIXES:
            tables[path.parent, path.stem.casefold()].append(path)

    name_of = partial(name_within, source)
    found: list[Found] = []
    skipped = {
        name_of(path): f"{path.suffix} is not read. Convert it to mp4"
        for path in files
        if path.suffix.lower() in OTHER_VIDEOS
    }
    for folder, count in folders.items():
        if count > beside[folder] > 0:
            skipped[name_of(folder)] = "its numbered images lie beside a video. Give them their own folder"
    footage = [*videos, *(folders.keys() - beside)]
    for path in sorted(footage, key=lambda path: natural_order(path.as_posix())):
        name, is_folder = name_of(path), path in folders
        parents = name.split("/")[: None if is_folder else -1] if path != source else []
        if (task := task_among(parents)) is None:
            skipped[name] = "it lies in no task's folder"
            continue
        key = (path.parent, (path.name if is_folder else path.stem).casefold())
        other = (path, "actions") if is_folder else (path.parent, path.name.casefold())
        found.append(Found(path, name, task.replace("\\", "_"), parents, tables[key] + tables[other], key))
    used = {video.path.relative_to(source).parts[0] for video in found}
    for path in source.iterdir():
        if path.is_dir() and path.name not in used and not is_stray(PurePosixPath(path.name)):
            skipped[name_of(path)] = "it holds no video or numbered images that can be read"
    if not found:
        raise UserError(
            f"{source} has no task. Give each task a subfolder of videos ({', '.join(VIDEO_SUFFIXES)}), "
            "or of folders of numbered images."
        )
    return found, skipped
