"""From `--source` to the data sets that it names: folders, or ids on the Hugging Face Hub."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from cplvid.core.errors import UserError
from cplvid.ingest.archives import is_stray
from cplvid.ingest.sources.lerobot.info import INFO
from cplvid.ingest.video.images import natural_order

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
REVISIONS = ("v3.0", "v2.1", "v2.0", "main")
PREFIX = "datasets--"  # the Hub's cache, which LeRobot uses too, has `datasets--OWNER--NAME/snapshots/COMMIT`
Place = Path | str  # a folder, or a Hub id


def is_set(folder: Path) -> bool:
    """One that has lost its `info.json` counts too, so that the loss is reported."""
    return (folder / INFO).exists() or ((folder / "meta").is_dir() and (folder / "data").is_dir())


def best_snapshot(folder: Path) -> Path | None:
    """Return the copy at the highest of the versions that a repository's folder names, or else the latest."""
    copies = [path.parent.parent for path in folder.glob(f"snapshots/*/{INFO}")]
    refs = [folder / "refs" / revision for revision in REVISIONS]
    commits = [ref.read_text(encoding="utf-8").strip() for ref in refs if ref.is_file()]
    named = (copy for commit in commits for copy in copies if copy.name == commit)
    return next(named, None) or max(copies, key=lambda copy: copy.stat().st_mtime_ns, default=None)


def naming_parts(path: Path) -> tuple[str, ...]:
    """Return the parts of the path, with a cached copy's owner and name in place of its commit."""
    if path.parent.name == "snapshots" and (repo := path.parent.parent).name.startswith(PREFIX):
        return (*repo.parent.parts, *repo.name.removeprefix(PREFIX).split("--", 1))
    return path.parts


def sets_under(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if is_set(folder):
        yield folder
    elif copy := best_snapshot(folder):  # the others hold the same episodes
        yield copy
    elif (real := folder.resolve()) not in seen:  # links may lead in a circle
        for path in sorted(folder.iterdir()):
            if path.is_dir() and not is_stray(PurePosixPath(path.name)):
                yield from sets_under(path, seen | {real})


def places_in(part: str) -> list[Place]:
    path = Path(part).expanduser()
    if path.is_dir():
        found = sets_under(Path(os.path.abspath(path)), set())  # noqa: PTH100 (a link keeps its own name)
        if ordered := sorted(found, key=lambda folder: natural_order(naming_parts(folder)[-1])):
            return [*ordered]
        raise UserError(f"There is no LeRobot data set in {part}: no folder there has a {INFO}.")
    if path.exists():
        raise UserError(f"--source {part} is a file. Name the folder that holds {INFO}.")
    if not HUB_ID.fullmatch(part):
        raise UserError(f"There is no folder {part}, and it is no Hub id such as owner/name. Check --source.")
    return [part]


def find_sets(source: Path) -> tuple[dict[str, Place], bool]:
    """Return the data sets by name, and whether `source` is itself the only one."""
    text = source.as_posix()
    parts = [text] if os.path.exists(source) else [part.strip() for part in text.split(",") if part.strip()]  # noqa: PTH110
    places = list(dict.fromkeys(place for part in parts or [text] for place in places_in(part)))
    alone = len(parts) == 1 and (isinstance(places[0], str) or is_set(Path(parts[0]).expanduser()))
    return dict(zip(distinct_names(places), places, strict=True)), alone


def distinct_names(places: list[Place]) -> list[str]:
    """A set is named after its folder, with as many of the folders above as tell it from the others."""
    paths, depths = [naming_parts(Path(place)) for place in places], [1] * len(places)
    while True:
        names = [safe("-".join(parts[-depth:])) for parts, depth in zip(paths, depths, strict=True)]
        counts = Counter(name.casefold() for name in names)
        if not (clashing := [place for place, name in enumerate(names) if counts[name.casefold()] > 1]):
            return names
        if all(depths[place] >= len(paths[place]) for place in clashing):
            raise UserError(f"Two data sets would both be the task {names[clashing[0]]}. Rename one.")
        for place in clashing:
            depths[place] += 1


def safe(name: str) -> str:
    """Return what can name a folder, and be listed in `--tasks`."""
    return re.sub(r"^\.|[/\\,]", "_", os.fsencode(name).decode(errors="replace"))
