"""Reading a data set's metadata. `meta/info.json` has its version, rate, features and path templates."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath
from string import Formatter
from typing import Annotated, Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, Field, PositiveInt, ValidationError

from cplvid.core.errors import UserError

INFO = "meta/info.json"
Record = TypeVar("Record", bound=BaseModel)


class Feature(BaseModel):
    dtype: str = ""
    names: Any = None
    shape: Any = None
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None

    @property
    def grid(self) -> tuple[int, int] | None:
        """A camera's declared height and width. Its channels come first or last."""
        match self.shape:
            case [int(height), int(width), 1 | 3 | 4] | [1 | 3 | 4, int(height), int(width)]:
                return (height, width) if min(height, width) > 0 else None
        return None

    @property
    def is_camera(self) -> bool:
        facts = (self.info or {}) | (self.video_info or {})
        depth = facts.get("is_depth_map") or facts.get("video.is_depth_map")
        return self.dtype in ("video", "image") and not depth


class Info(BaseModel, coerce_numbers_to_str=True):
    codebase_version: str
    fps: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    features: dict[str, Feature]
    chunks_size: PositiveInt = 1000
    data_path: str
    video_path: str | None = None
    robot_type: str | None = None
    total_episodes: int | None = None

    @property
    def data_pattern(self) -> str:
        """Matches every table of rows."""
        return re.sub(r"(?:\{[^}]*\}|\*)+", "*", self.data_path)

    @property
    def shares_files(self) -> bool:
        """From version 3, one file holds many episodes."""
        return major(self.codebase_version) == "3"

    @property
    def cameras(self) -> list[str]:
        return [key for key, feature in self.features.items() if feature.is_camera]


def major(version: object) -> str:
    return str(version).removeprefix("v").partition(".")[0]


def absence(path: Path) -> str | None:
    """Say why there is no such file to read, as in "it is missing"."""
    if not path.is_file():
        return "is missing"
    with suppress(OSError), path.open("rb") as file:  # its reader names any other fault
        if file.read(64).startswith(b"version https://git-lfs"):
            return "is a Git LFS pointer in place of the file. Run `git lfs pull` in the data set's folder"
    return None


@contextmanager
def reading_metadata(path: Path) -> Iterator[None]:
    """Without its metadata no episode of a set can be found, so damage there stops the command."""
    advice = "Mend it, or download the data set again."
    if path.exists() and (problem := absence(path)):
        raise UserError(f"{path} cannot be read: it {problem}.")
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"])) or "its content"
        raise UserError(f"{path} is not as LeRobot writes it ({key}: {first['msg']}). {advice}") from error
    except FileNotFoundError as error:
        raise UserError(f"{path} is missing. Download the data set again.") from error
    except (OSError, ValueError, pa.ArrowException) as error:
        raise UserError(f"{path} cannot be read ({str(error).splitlines()[0]}). {advice}") from error


def read_records(path: Path, model: type[Record], camera: str = "") -> list[Record]:
    """Read a .jsonl or a .parquet file. The columns `videos/CAMERA/...` come without the camera."""
    with reading_metadata(path):
        if path.suffix == ".jsonl":
            return [model.model_validate_json(one) for one in path.read_bytes().splitlines() if one.strip()]
        with pq.ParquetFile(path) as file:
            columns = [name for name in file.schema_arrow.names if not name.startswith("stats/")]
            table = file.read(columns, use_threads=False)
        plain = [name.replace(f"videos/{camera}/", "videos/") for name in table.column_names]
        return [model.model_validate(row) for row in table.rename_columns(plain).to_pylist()]


def read_info(root: Path) -> Info:
    with reading_metadata(root / INFO):
        facts = json.loads((root / INFO).read_bytes())
        version = facts.get("codebase_version") if isinstance(facts, dict) else None
        if version and major(version) not in ("2", "3"):
            raise UserError(
                f"{root} is a LeRobot {version} data set, and only v2.0, v2.1 and v3.0 are read. "
                "Convert it with LeRobot's scripts."
            )
        return Info.model_validate(facts)


def fill(template: str, **fields: int | str) -> str:
    """Return a path within the data set. The text is judged, as the Hub's files are links that leave it."""
    for _, field, spec, conversion in Formatter().parse(template):
        if field is not None and (
            field not in fields or conversion or not re.fullmatch(r"[0-9]{0,2}[ds]?", spec or "")
        ):
            raise ValueError(f"the template {template} may hold only the plain fields {', '.join(fields)}")
    path = template.format(**fields)
    parsed = PureWindowsPath(path)  # which knows both kinds of slash, and drives
    if parsed.anchor or ".." in parsed.parts:
        raise ValueError(f"the path {path} leads out of the data set")
    return path
