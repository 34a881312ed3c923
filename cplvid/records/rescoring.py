"""A folder of rescored tables, and `rescoring.json`, which says what they came from."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel, SerializeAsAny, ValidationError

from cplvid.config.keys import dotted, stack
from cplvid.config.renaming import current_keys, true_name
from cplvid.config.settings import CommonSettings, section_of
from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.core.formats import read_versioned
from cplvid.records.migration import with_generators_frames
from cplvid.records.run import UNCOMPARED, RunFolder, RunRecord, changes
from cplvid.records.scores import SCORES, Row, append_row

RESCORING_FILE, FORMAT_VERSION = "rescoring.json", 2
BASELINE = "baseline"  # within the scores of another horizon: its final ones on the same clips


class Rescoring(BaseModel):
    format_version: int = FORMAT_VERSION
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
            stored = read_versioned(earlier, Rescoring, FORMAT_VERSION, "")
            keys = dotted(stored.settings.model_dump())
            if stored.format_version == 1:
                stored.method, keys = true_name(stored.method, keys), current_keys(keys)
            # Typed, it gains the keys that are newer than it.
            stored.settings = self.settings.model_validate(with_generators_frames(stack(keys), stored.method))
        except (UserError, ValidationError, FileNotFoundError):
            return False
        return stored.model_dump() | {"format_version": self.format_version} == self.model_dump()

    def write(self, matrix: Mapping[str, Row], out: Path) -> None:
        with TemporaryDirectory(dir=out, prefix=".") as staging:
            for row, (after_task, cells) in enumerate(matrix.items()):
                append_row(Path(staging), after_task, cells, checked=row > 0)
            Path(staging, RESCORING_FILE).write_text(self.model_dump_json(indent=1), encoding="utf-8")
            for path in sorted(Path(staging).iterdir(), key=lambda path: path.name == SCORES):
                path.replace(out / path.name)


def horizon_folders(run: RunFolder, record: RunRecord) -> dict[int, Path]:
    """Find the run's scores at other horizons, where the data and all else that decides them are its own."""
    found = {}
    for path in sorted(run.path.glob(f"horizon-*/{RESCORING_FILE}")):
        try:
            stored = read_versioned(path, Rescoring, FORMAT_VERSION, "Score that horizon again.")
        except UserError as problem:
            warn(f"{problem} Its scores are not plotted.")
            continue
        was = {"data": record.data.fingerprint, **record.settings.flat()}
        now = {"data": stored.scored_on, **stored.settings.flat()}
        changed = (key for key, *_ in changes(was, now) if section_of(key) not in ("horizon", "planning"))
        if other := [key for key in changed if key not in UNCOMPARED]:
            warn(f"{path.parent} is not plotted: its {other[0]} is not the run's.")
        else:
            found[now["horizon"]] = path.parent
    return found
