"""A folder of rescored tables, and `rescoring.json`, which says what they came from."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel, SerializeAsAny, ValidationError

from cplvid.config.keys import dotted, stack
from cplvid.config.renaming import current_keys, true_name
from cplvid.config.settings import CommonSettings
from cplvid.core.errors import UserError
from cplvid.records.run import RunFolder
from cplvid.records.scores import SCORES, Row, append_row

RESCORING_FILE = "rescoring.json"


class Rescoring(BaseModel):
    format_version: int = 2
    method: str
    seed: int
    trained_on: str  # fingerprints
    scored_on: str
    settings: SerializeAsAny[CommonSettings]

    def claim(self, out: Path, overwrite: bool) -> None:
        if RunFolder(out).exists():
            raise UserError(f"{out} is a run, whose own scores stay as they are. Choose another --out.")
        if (out / SCORES).exists() and not (overwrite or self.repeats(out / RESCORING_FILE)):
            raise UserError(
                f"{out} holds other scores. Choose another --out, or add --overwrite to replace them."
            )
        out.mkdir(parents=True, exist_ok=True)

    def repeats(self, earlier: Path) -> bool:
        try:
            stored = Rescoring.model_validate_json(earlier.read_bytes())
            keys = dotted(stored.settings.model_dump())
            if stored.format_version == 1:
                stored.method, keys = true_name(stored.method, keys), current_keys(keys)
            # Typed, it gains the keys that are newer than it.
            stored.settings = self.settings.model_validate(stack(keys))
        except (ValidationError, FileNotFoundError):
            return False
        return stored.model_dump() | {"format_version": self.format_version} == self.model_dump()

    def write(self, matrix: Mapping[str, Row], out: Path) -> None:
        with TemporaryDirectory(dir=out, prefix=".") as staging:
            for row, (after_task, cells) in enumerate(matrix.items()):
                append_row(Path(staging), after_task, cells, checked=row > 0)
            Path(staging, RESCORING_FILE).write_text(self.model_dump_json(indent=1), encoding="utf-8")
            for path in sorted(Path(staging).iterdir(), key=lambda path: path.name == SCORES):
                path.replace(out / path.name)
