"""Fetching a card's files into a cache."""

import os
from collections.abc import Sequence
from pathlib import Path

from platformdirs import user_cache_path
from rich.filesize import decimal

from cplvid.core.console import say
from cplvid.core.errors import UserError
from cplvid.core.locks import taking_turns
from cplvid.ingest.cards import Card
from cplvid.ingest.destination import Destination, Need, require_room
from cplvid.ingest.downloads.transfer import FAILURES, bytes_kept, explanation, fetch
from cplvid.ingest.plan import Plan

ORIGIN = "Made of the downloaded "


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("CPLVID_CACHE") or user_cache_path("cplvid")) / name


def download_for(
    destination: Destination | None, outline: Plan, card: Card, files: Sequence[str], shard_bytes: int
) -> tuple[Path, str]:
    """Download only if the result can then be written. Return the folder, and a note for the manifest."""
    origin = f"{ORIGIN}{', '.join(sorted(files))}."
    if destination and (kept := destination.kept(outline)) and origin not in kept.notes:
        cached = all((cache_folder(outline.name) / file).exists() for file in files)
        if not cached or any(note.startswith(ORIGIN) for note in kept.notes):
            destination.refuse(f"its manifest does not say that it is made of {', '.join(files)}")
    then = [destination.need(shard_bytes)] if destination else []
    return download(outline.name, card, files, *then), origin


def download(name: str, card: Card, files: Sequence[str], *then: Need) -> Path:
    """Return a folder that holds these files. `then` has the bytes that other folders will gain from them."""
    (folder := cache_folder(name)).mkdir(parents=True, exist_ok=True)
    with taking_turns([folder / ".lock"]):
        missing = {file: card.downloads[file] for file in files if not (folder / file).exists()}
        say(f"{card.title}, by {card.credit}. Terms: {card.terms}")
        size = sum(one.bytes for one in missing.values())
        begun = sum(bytes_kept(folder / file) for file in missing)
        require_room([(folder, size - begun), *then])
        say(f"Downloading about {decimal(size)} to {folder}" if missing else f"Using the copy in {folder}")
        for file, wanted in missing.items():
            try:
                fetch(wanted.url, card.files[file], folder / file)
            except FAILURES as cause:
                addresses = "".join(f"\n  {card.downloads[one].url}" for one in files)
                raise UserError(
                    f"{file} could not be downloaded: {explanation(cause, folder / file)} You can also "
                    f"fetch these in a browser, and name the file or their folder in --source:{addresses}"
                ) from cause
    return folder
