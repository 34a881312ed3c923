"""Fetching a card's files into a cache."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from platformdirs import user_cache_path
from rich.filesize import decimal

from cplvid.core.console import say
from cplvid.core.errors import UserError
from cplvid.core.locks import taking_turns
from cplvid.data.cards import Card
from cplvid.data.network import NotFetched
from cplvid.data.transfer import fetch, part_of, size_of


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
        begun = sum(size_of(part_of(folder / file)) for file in missing)
        if (free := shutil.disk_usage(folder).free) < size - begun:
            raise UserError(
                f"The download needs {decimal(size - begun)}, and {folder} has {decimal(free)} free. "
                "Make room, or set CPLVID_CACHE to a folder on another disk."
            )
        for file, wanted in missing.items():
            try:
                fetch(wanted.url, card.files[file], folder / file)
            except NotFetched as cause:
                addresses = "".join(f"\n  {card.downloads[one].url}" for one in files)
                raise UserError(
                    f"{file} could not be downloaded: {cause} You can also fetch these "
                    f"in a browser, and name the file or their folder in --source:{addresses}"
                ) from cause
    return folder
