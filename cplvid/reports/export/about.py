"""`board.yaml`: a board's title and note, which users edit and which follow its scores into other reports."""

import textwrap
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal, Self

import yaml
from pydantic import BaseModel, ValidationError

from cplvid.config.keys import parse_yaml
from cplvid.core.errors import UserError
from cplvid.core.files import atomic
from cplvid.reports.analysis.finding import ARCHIVE, unpacked
from cplvid.reports.analysis.results import Result

ABOUT = "board.yaml"
HINT = "The title and the note stand on the pages and in the LaTeX caption. Boards with a number under"
HINT += " `place` lead the front page, in that order. Run `cplvid report` again after an edit."


class About(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    format_version: Literal[1] = 1
    title: str | None = None
    note: str | None = None
    place: int | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (path := folder / ABOUT).exists():
            return cls()
        try:
            return cls.model_validate(parse_yaml(path.read_bytes(), str(path)) or {})
        except ValidationError as error:
            [problem, *_] = error.errors()
            where = "".join(f"{key}: " for key in problem["loc"])
            keys = "format_version 1, a title, a note and a place"
            raise UserError(f"{path} may hold {keys}. {where}{problem['msg']}.") from error

    def write(self, folder: Path) -> None:
        hint = textwrap.fill(HINT, initial_indent="# ", subsequent_indent="# ", width=100)
        keys = yaml.safe_dump(self.model_dump(), allow_unicode=True, sort_keys=False, width=100)
        with atomic(folder / ABOUT) as partial:
            partial.write_text(f"{hint}\n{keys}", encoding="utf-8")


def source_board(runs: Collection[Result], sources: Iterable[Path]) -> Path | None:
    """Return the described board that these runs were read from. Boards may share a baseline."""
    boards = [path.parent.resolve() for source in sources for path in sorted(source.rglob(ABOUT))]
    places = {unpacked(board / ARCHIVE): board for board in boards if (board / ARCHIVE).exists()}
    places |= {board: board for board in boards}
    for run in [run for run in runs if not run.record.is_baseline] or runs:
        if board := next(filter(None, map(places.get, run.folder.path.parents[1:3])), None):
            return board
    return None
