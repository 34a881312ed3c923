"""`config.json`: all that an exported model is, beside its weights."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field, JsonValue, ValidationError, model_validator

from cplvid.core.backbones import BackboneRecord
from cplvid.core.errors import UserError
from cplvid.core.formats import Versioned, parse_versioned
from cplvid.core.sizes import sides
from cplvid.data.clips import ClipShape
from cplvid.data.manifest import Framing
from cplvid.data.scales import ActionScale
from cplvid.ingest import limits
from cplvid.records.scores import MetricRecord

FORMAT_VERSION = 1
CONFIG, WEIGHTS, CARD = "config.json", "model.safetensors", "README.md"
REDO = "Copy it again, or export the run again."
# The present name of each dotted key that a release has renamed, or None where it has gone.
RENAMED_KEYS: Mapping[str, str | None] = {}


class Origin(BaseModel):
    """What the card says of the run."""

    method: str
    data: str
    fingerprint: str
    hardware: str
    metrics: list[MetricRecord]
    scores: dict[str, dict[str, float]]  # by task, and then by column of `scores.csv`


class ModelConfig(BaseModel):
    format_version: int = FORMAT_VERSION
    cplvid_version: str
    parts: list[str] = Field(min_length=1)  # the model, and then the strategies that forecast with it
    adapts: bool
    seed: int
    visits: list[str] = Field(min_length=1)  # the tasks in the order of training
    labels: list[str] = Field(min_length=1, max_length=10_000)  # the task behind each of the method's
    shape: ClipShape
    framing: Framing
    action_scales: dict[str, ActionScale]
    settings: dict[str, JsonValue]  # by dotted key; one that a later release adds takes its default
    options: dict[str, JsonValue] = {}  # of a user's own classes
    withheld_options: list[str] = []  # which held a path, and so are left to whoever loads the model
    backbones: list[BackboneRecord] = []  # which a user's class loads itself
    origin: Origin
    sha256: dict[str, str] = {}  # of the weights and of the card

    @property
    def own_classes(self) -> list[str]:
        return [part for part in self.parts if ":" in part]

    @model_validator(mode="after")
    def check_sizes(self) -> Self:
        shape, side = self.shape, 2 * limits.FRAME_SIZE  # with room for padding
        if not all(0 < one <= side for one in (shape.height, shape.width, *sides(self.framing.size))):
            raise ValueError(f"a frame's side is from 1 to {side} pixels")
        if not all(0 < one <= limits.HORIZON for one in (shape.context, shape.horizon)):
            raise ValueError(f"the context and the horizon are from 1 to {limits.HORIZON:,} frames")
        return self

    def as_text(self) -> str:
        stored = self.model_dump(mode="json")
        return json.dumps(stored | {"checksum": digest(stored)}, indent=1) + "\n"


def digest(stored: dict[str, Any]) -> str:
    """It is of the values, so a file may change its indents or line ends. It finds mistakes, not forgery."""
    return hashlib.sha256(json.dumps(stored).encode()).hexdigest()


def read_config(path: Path) -> ModelConfig:
    try:
        stored = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError) as error:
        raise UserError(f"{path} is missing, cut short or not JSON. {REDO}") from error
    if not isinstance(stored, dict) or "cplvid_version" not in stored:
        raise UserError(f"{path} is not the config of a model that cplvid exported.")
    stated, text = stored.pop("checksum", None), json.dumps(stored)
    parse_versioned(text, path, Versioned, FORMAT_VERSION, REDO)
    if stated != digest(stored):
        raise UserError(f"{path} has been edited since it was exported. {REDO}")
    try:
        config = ModelConfig.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"{path} is damaged. {'.'.join(map(str, first['loc']))} {first['msg']}.") from error
    renamed = ((RENAMED_KEYS.get(key, key), value) for key, value in config.settings.items())
    config.settings = {key: value for key, value in renamed if key}
    return config
