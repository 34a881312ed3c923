"""Finding the files and the tasks that the user named."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from glob import iglob
from pathlib import Path, PurePosixPath
from zipfile import ZipFile

from cplvid.core.errors import UserError
from cplvid.ingest.archives import Entry, tar_members, zip_entries


def find_all(source: Path, pattern: str) -> list[Path]:
    # Unlike `Path.rglob`, this follows linked folders and leaves out hidden files.
    names = iglob(f"**/{pattern}", root_dir=source, recursive=True)  # noqa: PTH207
    return sorted(source / name for name in names if "__MACOSX" not in Path(name).parts)


def files_in(source: Path) -> list[Path]:
    return [path for path in find_all(source, "*") if not path.is_dir()]


def folder_of_tasks(source: Path | None, command: str, contents: str) -> Path:
    if not source or not source.is_dir():
        cause = f"{source} is not a folder. Give" if source else f"prepare {command} needs"
        raise UserError(f"{cause} --source: a folder with a subfolder of {contents} for each task.")
    return source


def name_within(source: Path, path: Path) -> str:
    """Return the path as text that can be printed and stored, whatever bytes its name has."""
    return os.fsencode(path.relative_to(source).as_posix()).decode(errors="backslashreplace")


def rejoined(asked: Sequence[str], known: Collection[str]) -> list[str]:
    """Return the names without repeats. A known name that was split at its commas is put together again.

    If its parts are names too, the user must quote it, as in `--tasks '"a,b",c'`.
    """
    split = {tuple(part.strip() for part in name.split(",") if part.strip()): name for name in known}
    names, start = [], 0
    while start < len(asked) and not all(name in known for name in asked[start:]):
        ends = [end for end in range(start + 1, len(asked) + 1) if tuple(asked[start:end]) in split]
        end = max(ends, default=start + 1)
        names.append(split.get(tuple(asked[start:end]), asked[start]))
        start = end
    return [*dict.fromkeys([*names, *asked[start:]])]


def asked_tasks(source: Path, asked: Sequence[str] | None, known: Collection[str]) -> list[str]:
    tasks = rejoined(asked or (), known)
    if unknown := [task for task in tasks if task not in known]:
        raise UserError(f"{source} has no task '{unknown[0]}'. Choose from {', '.join(known)}.")
    return tasks


def entries_under(source: Path) -> list[Entry]:
    """Return the files at any depth of a folder, with each zip's members in its place; or one zip's."""
    if source.is_file():
        return zip_entries(source, PurePosixPath(source.name))
    if not source.is_dir():
        raise UserError(f"--source {source} is not a folder or a zip.")
    entries = []
    for path in files_in(source):
        place = PurePosixPath(path.relative_to(source).as_posix())
        entries += zip_entries(path, place) if place.suffix.lower() == ".zip" else [Entry(place, path)]
    return entries


def members(source: Path) -> Iterator[tuple[PurePosixPath, Callable[[], bytes]]]:
    """Yield as `tar_members` does, from a folder, a zip or a tar."""
    if source.is_dir():
        for path in filter(Path.is_file, find_all(source, "*")):
            yield PurePosixPath(source.resolve().name, path.relative_to(source).as_posix()), path.read_bytes
    elif source.suffix.lower() == ".zip":
        entries = zip_entries(source, PurePosixPath())
        with ZipFile(source) as archive:
            yield from ((entry.place, partial(entry.read_from, archive)) for entry in entries)
    else:
        yield from tar_members(source)


def archive_in(source: Path, is_unpacked: Callable[[str], object], *suffixes: str) -> Path | None:
    """Return the source if it is a file, or the one archive in a folder that has no unpacked file."""
    if source.is_file():
        return source
    files = find_all(source, "*")
    archives = [path for path in files if path.name.lower().endswith((".tar.gz", ".tgz", ".tar", *suffixes))]
    if not archives or any(is_unpacked(path.name) for path in files):
        return None
    if len(archives) > 1:
        raise UserError(f"{source} holds several archives. Name one in --source, as {archives[0]}.")
    return archives[0]
