"""Finding a data set's files in the folder that the user named."""

from pathlib import Path

from cplvid.data.cards import Card
from cplvid.errors import UserError


def find_files(source: Path | None, suffix: str, card: Card) -> list[Path]:
    """Return the files with this suffix at any depth of `source`, leaving out hidden ones."""
    if source is None:
        raise UserError(
            f"Download {card.title} from {card.source}, unpack it, and name the folder in --source."
        )
    if not source.is_dir():
        raise UserError(f"--source {source} is not a folder. Name the folder that holds the unpacked files.")
    files = [path for path in source.rglob("*") if path.suffix.lower() == suffix and path.name[0] != "."]
    if not files:
        raise UserError(f"There is no {suffix} file under {source}. Unpack {card.title} there.")
    return sorted(files)
