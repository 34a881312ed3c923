"""Files that ship with the package, and writing files so that a kill leaves no half of one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def bundled(folder: str) -> Path:
    """Return `recipes`, `datasets`, `docs` or `leaderboard`: from a wheel, or the top of a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "bundled" / folder
    return installed if installed.is_dir() else package.parent / folder


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        with partial.open("r+b") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def copy_whole(source: Path, target: Path) -> None:
    with atomic(target) as partial:
        shutil.copyfile(source, partial)
