"""Finding a data set's files in the folder that the user named."""

from glob import iglob
from pathlib import Path

from cplvid.data.cards import Card
from cplvid.errors import UserError


def find_all(source: Path, pattern: str) -> list[Path]:
    # Unlike `Path.rglob`, this follows linked folders and leaves out hidden files.
    return sorted(source / name for name in iglob(f"**/{pattern}", root_dir=source, recursive=True))  # noqa: PTH207


def find_files(source: Path | None, suffix: str, card: Card) -> list[Path]:
    """Return the files with this suffix at any depth of `source`."""
    if source is None:
        raise UserError(
            f"Download {card.title} from {card.source}, unpack it, and name the folder in --source."
        )
    if not source.is_dir():
        raise UserError(f"--source {source} is not a folder. Name the folder that holds the unpacked files.")
    files = [path for path in find_all(source, "*") if path.suffix.lower() == suffix]
    if not files:
        raise UserError(f"There is no {suffix} file under {source}. Unpack {card.title} there.")
    return files
