"""Finding the finished runs under a folder, also where a board's scores are packed into an archive."""

import atexit
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.ingest.archives import tar_members
from cplvid.records.run import RUN_FILE, RunFolder
from cplvid.reports.analysis.results import Reader, Result

ARCHIVE = "scores.tar.xz"
PACKED_FILE = re.compile(r"scores/\w[\w.+-]*/seed\d+/\w+\.\w+")


def finished_runs(sources: Sequence[Path], read: Reader, kept: Iterable[Path] = ()) -> list[Result]:
    runs = []
    for folder in (RunFolder(path.parent) for path in dict.fromkeys([*kept, *run_files(sources)])):
        if folder.read().finished:
            runs.append(read(folder))
        else:
            warn(f"{folder.path} is not ranked: it is not finished.")
    if not runs:
        raise UserError(f"There is no finished run under {', '.join(map(str, sources))}.")
    return runs


def run_files(sources: Iterable[Path]) -> Iterable[Path]:
    for source in sources:
        if not source.is_dir():
            raise UserError(f"There is no folder {source}. Name the output folders of `cplvid run`.")
        for folder in (*map(unpacked, sorted(source.rglob(ARCHIVE))), source):
            for path in sorted(folder.resolve().rglob(RUN_FILE)):
                if path.parent.name.startswith("seed"):  # other tools write a run.json too
                    yield path.resolve()


def unpacked(archive: Path) -> Path:
    """Return a temporary folder that holds the archive's runs until the program ends."""
    return unpack(archive.resolve(), archive.stat().st_mtime_ns)


@cache
def unpack(archive: Path, modified: int) -> Path:
    folder = Path(tempfile.mkdtemp(prefix=f"{archive.parent.name}-{ARCHIVE}-")).resolve()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for place, read in tar_members(archive):
        if not PACKED_FILE.fullmatch(str(place)):
            raise UserError(f"{archive} holds {place}. Pack only the board's folder named scores.")
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        (folder / place).write_bytes(read())
    return folder
