"""Fetching one file over HTTP. It grows in a hidden part, and has its own name only once it is checked."""

import hashlib
import os
import re
from functools import partial
from itertools import chain
from pathlib import Path
from urllib.parse import urlsplit

from gdown.download import DEFAULT_USER_AGENT, get_url_from_gdrive_confirmation
from gdown.exceptions import FileURLRetrievalError
from requests import RequestException, Response, Session

from cplvid.core.console import Meter
from cplvid.ingest.network import CUT, PASSING_STATUSES, NotFetched, diagnose, retrying

SECONDS_TO_CONNECT, SECONDS_BETWEEN_BYTES = 10, 60
BLOCK = 2**16
DRIVE = "drive.google.com"
DRIVE_PAGES = 3  # that may stand before a file


def fetch(url: str, checksum: str | None, path: Path) -> None:
    """Raise `NotFetched` on a failure. The caller holds a lock on `path`."""
    part = part_of(path)
    try:
        with Meter(path.name) as meter, Session() as session:
            # A range counts the bytes as they are sent, so they must not be compressed.
            session.headers.update({"Accept-Encoding": "identity", "User-Agent": DEFAULT_USER_AGENT})
            attempt = partial(complete, session, url, checksum, part, meter)
            retrying(attempt, path.name, partial(size_of, part))
    except OSError as error:  # as every error of `requests` is
        if fault := diagnose(error):
            raise fault from error
        if isinstance(error, RequestException):
            raise NotFetched(str(error).rstrip(".")) from error
        raise
    part.replace(path)


def part_of(path: Path) -> Path:
    """An earlier version ended a part's name with random letters."""
    return max(
        path.parent.glob(f".{path.name}*.part"), key=size_of, default=path.with_name(f".{path.name}.part")
    )


def size_of(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0


def has_checksum(path: Path, checksum: str) -> bool:
    """The checksum is ALGORITHM:DIGEST, where the digest may be only the first digits."""
    algorithm, digest = checksum.split(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest().startswith(digest)


def complete(session: Session, url: str, checksum: str | None, part: Path, meter: Meter) -> None:
    """Make one try at the rest of the file. What is in `part` is dropped only when better is on its way."""
    url = past_drives_warning(session, url) if urlsplit(url).hostname == DRIVE else url
    start = size_of(part) if checksum else 0  # with no checksum, a bad joint would go unseen
    answer = get(session, url, start)
    if start and answer.status_code not in {200, *PASSING_STATUSES} and span_of(answer)[0] != start:
        answer.close()
        if answer.status_code == 416 and checksum and has_checksum(part, checksum):
            return
        answer = get(session, url)
    with answer:
        answer.raise_for_status()
        start, total = span_of(answer)
        write_from(answer, start, total, part, meter)
    if size_of(part) < total:
        raise NotFetched(CUT, passing=True)
    if checksum and not has_checksum(part, checksum):
        part.unlink()
        # The fault may lie with an earlier part, or with a cut that no announced length gave away.
        reason = f"its {checksum.partition(':')[0]} is not the expected one, so it was deleted"
        raise NotFetched(reason, "The host's copy may have changed.", passing=bool(start) or not total)


def get(session: Session, url: str, start: int = 0) -> Response:
    headers = {"Range": f"bytes={start}-"} if start else {}
    return session.get(url, headers=headers, stream=True, timeout=(SECONDS_TO_CONNECT, SECONDS_BETWEEN_BYTES))


def span_of(answer: Response) -> tuple[int, int]:
    """Return where in the file the body starts, and the file's size, which is 0 if the host does not say."""
    if answer.status_code == 206:
        span = re.fullmatch(r"bytes (\d+)-\d+/(?:(\d+)|\*)", answer.headers.get("Content-Range", ""))
        return (int(span[1]), int(span[2] or 0)) if span else (0, 0)
    length = answer.headers.get("Content-Length", "")
    return 0, int(length) if length.isdecimal() else 0


def write_from(answer: Response, start: int, total: int, part: Path, meter: Meter) -> None:
    blocks = answer.iter_content(BLOCK)
    if not (first := next(blocks, b"")):
        raise NotFetched("the host sent nothing", passing=True)
    if not start and first.lstrip().startswith(b"<"):
        raise NotFetched("the host sent a web page in its place, perhaps about a quota or a login")
    with part.open("ab" if start else "wb") as file:
        for block in chain([first], blocks):
            file.write(block)
            meter.show("download", "kB", file.tell() // 1000, max(total, file.tell()) // 1000)
        file.flush()
        os.fsync(file.fileno())


def past_drives_warning(session: Session, url: str) -> str:
    """Return the file's own address. For a large file, Google Drive first sends a page with a button."""
    for _ in range(DRIVE_PAGES):
        with get(session, url) as answer:
            answer.raise_for_status()
            if "Content-Disposition" in answer.headers:
                return url
            try:
                url = get_url_from_gdrive_confirmation(answer.text)
            except FileURLRetrievalError:
                break
    raise NotFetched(
        "Google Drive sent a page in its place, as it does when a file's quota is used up",
        "Repeat the command in a day.",
    )
