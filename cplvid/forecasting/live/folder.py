"""A live learner's folder: `learner.json`, which never changes, and one checkpoint."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, JsonValue

from cplvid.config.settings import TEST_TIME_SECTIONS, section_of
from cplvid.config.validation import validate
from cplvid.core.errors import UserError
from cplvid.core.files import atomic
from cplvid.core.formats import read_versioned
from cplvid.core.locks import holding
from cplvid.forecasting.live.inputs import Bounds, Inputs, scale_of
from cplvid.forecasting.live.setup import LiveOptions, Setup
from cplvid.forecasting.live.training import LiveTraining
from cplvid.forecasting.settings import Settings
from cplvid.runner.checkpoint import Checkpoint

FORMAT_VERSION = 1
RECORD, STATE, LOCK = "learner.json", "learner.safetensors", ".learner.lock"
MEND = "Copy the folder again, or choose a new one to start afresh."


class LiveRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    method: str  # MODEL+STRATEGY, however it was spelled
    options: LiveOptions
    inputs: Inputs
    settings: dict[str, JsonValue]

    @classmethod
    def of(cls, setup: Setup, inputs: Inputs) -> Self:
        method, settings = "+".join(setup.method.parts), setup.settings.model_dump(mode="json")
        return cls(method=method, options=setup.options, inputs=inputs, settings=settings)

    def deciding(self, setup: Setup) -> dict[str, Any]:
        """Return all that decides what the method learns. A key that came later takes its default."""
        settings = validate(Settings, self.settings, RECORD)
        keys = {
            key: value
            for key, value in settings.flat().items()
            if section_of(key) not in TEST_TIME_SECTIONS and setup.method.reads(key, settings)
        }
        return {"the method": self.method, **dict(self.options), **keys}


class LiveFolder:
    """It is locked until it is closed, or the process ends."""

    def __init__(self, path: Path) -> None:
        self.path, self.lock = path.absolute(), ExitStack()
        busy = UserError(f"Another learner has {path} open. Close that one first, or choose another folder.")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.lock.enter_context(holding({self.path / LOCK: busy}))
        except OSError as error:
            raise UserError(f"{path} cannot be a learner's folder: {error.strerror}.") from error
        for killed in self.path.glob(".learner.*.partial"):
            killed.unlink()

    def read(self, setup: Setup, bounds: Bounds | None) -> tuple[Inputs, Checkpoint] | None:
        """Return what is saved, unless nothing is. It must have been learned as is now asked."""
        if not (self.path / RECORD).exists():
            if (self.path / STATE).exists():
                raise UserError(f"{self.path / RECORD} is missing. {MEND}")
            return None
        saved = read_versioned(self.path / RECORD, LiveRecord, FORMAT_VERSION, MEND)
        was, now = saved.deciding(setup), LiveRecord.of(setup, saved.inputs).deciding(setup)
        changed = [key for key in {**was, **now} if was.get(key) != now.get(key)]
        changes = [f"{key} was {was.get(key)} and is now {now.get(key)}" for key in changed[:3]]
        if scale_of(bounds, saved.inputs.shape.action_size) != saved.inputs.scale:
            changes.append("action_bounds has changed")
        if changes:
            raise UserError(
                f"{self.path} holds a learner with other settings: {'; '.join(changes)}. "
                "Open it as it was begun, or choose a new folder."
            )
        return saved.inputs, Checkpoint.read(self.path / STATE, MEND)

    def write(self, inputs: Inputs, training: LiveTraining) -> None:
        with ExitStack() as writing:
            if not (self.path / RECORD).exists():  # it lands just after the first checkpoint
                text = LiveRecord.of(training.setup, inputs).model_dump_json(indent=1)
                writing.enter_context(atomic(self.path / RECORD)).write_text(text, encoding="utf-8")
            training.save(self.path / STATE)

    def close(self) -> None:
        self.lock.close()
