"""Fetching one file with gdown. It grows under a hidden name, and gets its own once it is checked."""

import hashlib
from pathlib import Path
from typing import Any, cast

import gdown
from gdown.exceptions import DownloadError

from cplvid.core.console import Meter

RETRIES = 4
TIMEOUT = 10, 60  # seconds to connect, and between bytes
FAILURES = DownloadError, OSError  # every error of `requests` is an OSError


def fetch(url: str, checksum: str | None, path: Path) -> None:
    """The checksum is ALGORITHM:DIGEST, or the digest's first digits. The caller holds a lock on `path`."""
    algorithm, _, digest = (checksum or "sha256:").partition(":")
    hidden = path.with_name(f".{path.name}")
    for part in () if checksum else parts_of(path):  # a bad joint would go unseen
        part.unlink()
    with Meter(path.name) as meter:
        while True:
            before, hasher = bytes_kept(path), hashlib.new(algorithm)
            try:
                gdown.download(
                    url,
                    str(hidden),
                    quiet=True,
                    use_cookies=False,
                    resume=True,
                    retries=RETRIES,
                    timeout=TIMEOUT,
                    hasher=cast(Any, hasher),
                    progress=lambda done, total: meter.show(
                        "download", "kB", done // 1000, (total or done) // 1000
                    ),
                )
                break
            except DownloadError:
                if bytes_kept(path) <= before:  # gdown counts its retries for the whole file, however large
                    raise
    with hidden.open("rb") as file:
        is_page = file.read(64).lstrip().startswith(b"<")
    if is_page or not hasher.hexdigest().startswith(digest):
        hidden.unlink()
        raise DownloadError(
            "the host sent a web page in its place, perhaps about a login"
            if is_page
            else f"its {algorithm} is not the expected one, so it was deleted"
        )
    hidden.replace(path)


def parts_of(path: Path) -> list[Path]:
    return [*path.parent.glob(f".{path.name}*.gdown.part")]


def bytes_kept(path: Path) -> int:
    return sum(part.stat().st_size for part in parts_of(path))


def root_cause(error: BaseException) -> str:
    """HTTP libraries wrap the error that names the cause in several of their own."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__


def explanation(error: BaseException, path: Path) -> str:
    stuck = "".join(f" If it gets no further, delete {part}." for part in parts_of(path))
    return f"{root_cause(error)}. Repeat the command to go on.{stuck}"
