"""Fetching a card's files into a cache."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import gdown
from gdown.exceptions import DownloadError, FileURLRetrievalError
from platformdirs import user_cache_path
from requests import HTTPError, RequestException
from rich.filesize import decimal

from cplvid.core.console import Meter, say
from cplvid.core.errors import UserError
from cplvid.core.locks import taking_turns
from cplvid.data.cards import Card, Download

SECONDS_TO_CONNECT, SECONDS_BETWEEN_BYTES = 5, 60


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("CPLVID_CACHE") or user_cache_path("cplvid")) / name


def download(name: str, card: Card, files: Sequence[str]) -> Path:
    """Return a folder that holds these files. One has its own name there only once it has been checked."""
    (folder := cache_folder(name)).mkdir(parents=True, exist_ok=True)
    with taking_turns([folder / ".lock"]):
        missing = {file: card.downloads[file] for file in files if not (folder / file).exists()}
        say(f"{card.title}, by {card.credit}. Terms: {card.terms}")
        if not missing:
            say(f"Using the copy in {folder}")
            return folder
        size = sum(one.bytes for one in missing.values())
        say(f"Downloading about {decimal(size)} to {folder}")
        begun = sum(part.stat().st_size for file in missing for part in folder.glob(f".{file}*"))
        if (free := shutil.disk_usage(folder).free) < size - begun:
            raise UserError(
                f"The download needs {decimal(size - begun)}, and {folder} has {decimal(free)} free. "
                "Make room, or set CPLVID_CACHE to a folder on another disk."
            )
        for file, wanted in missing.items():
            try:
                fetch(wanted, card.files[file], folder / file)
            except NotFetched as cause:
                addresses = "".join(f"\n  {card.downloads[one].url}" for one in files)
                raise UserError(
                    f"{file} could not be downloaded: {cause}. Repeat the command to go on. Or fetch these "
                    f"in a browser, and name the file or their folder in --source:{addresses}"
                ) from cause
    return folder


class NotFetched(Exception):
    pass


def fetch(wanted: Download, checksum: str | None, path: Path) -> None:
    unchecked = path.with_name(f".{path.name}")
    with Meter(path.name) as meter:
        try:
            gdown.download(
                wanted.url,
                str(unchecked),
                quiet=True,
                use_cookies=False,
                resume=True,
                timeout=(SECONDS_TO_CONNECT, SECONDS_BETWEEN_BYTES),
                progress=lambda done, total: meter.show(
                    "download", "kB", done // 1000, (total or done) // 1000
                ),
            )
        except (DownloadError, RequestException) as error:
            raise NotFetched(reason(error)) from error
    if fault := fault_of(unchecked, checksum):
        unchecked.unlink()
        raise NotFetched(fault)
    unchecked.replace(path)


def reason(error: Exception) -> str:
    if isinstance(error, FileURLRetrievalError):
        return "Google Drive sent a page in its place, as it does when a file's quota is used up"
    if isinstance(error, HTTPError) and error.response is not None:
        return f"the host answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, RequestException):
        return "there is no connection to the host"
    return str(error).rstrip(".")


def fault_of(path: Path, checksum: str | None) -> str | None:
    with path.open("rb") as file:
        if file.read(100).lstrip().startswith(b"<"):
            return "the host sent a web page in its place, perhaps about a quota"
        if checksum:
            algorithm, digest = checksum.split(":")
            file.seek(0)
            if hashlib.file_digest(file, algorithm).hexdigest() != digest:
                return f"its {algorithm} is not the card's, so it was deleted"
    return None
