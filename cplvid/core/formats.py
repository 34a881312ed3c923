"""Reading stored JSON that carries a format version."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from cplvid.core.errors import UserError

Stored = TypeVar("Stored", bound=BaseModel)


class Versioned(BaseModel):
    format_version: int


def read_versioned(path: Path, schema: type[Stored], newest: int, mend: str) -> Stored:
    return parse_versioned(path.read_bytes(), path, schema, newest, mend)


def parse_versioned(json: bytes | str, path: Path, schema: type[Stored], newest: int, mend: str) -> Stored:
    try:
        version = Versioned.model_validate_json(json).format_version
        if version > newest:
            raise UserError(f"{path} has format {version}, and this cplvid reads up to {newest}. Upgrade it.")
        return schema.model_validate_json(json)
    except ValidationError as error:
        raise UserError(f"{path} is damaged. {mend}") from error
