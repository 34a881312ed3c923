"""`tuning.json`: what each method's search found. Commands that share a folder each add their methods."""

from itertools import combinations
from pathlib import Path
from typing import Self

import pandas as pd
from pydantic import BaseModel, JsonValue, model_validator

from cplvid.config.renaming import current_entry, current_keys
from cplvid.core.errors import UserError
from cplvid.core.files import atomic
from cplvid.core.formats import read_versioned
from cplvid.records.run import changes
from cplvid.records.scores import MetricRecord

FORMAT_VERSION = 2
FINDINGS = "tuning.json"
START_AGAIN = "Choose another --out, or add --overwrite to start again."


class Trial(BaseModel):
    values: dict[str, JsonValue]
    score: float | None  # the mean final score over seeds; none if training diverged
    learned: bool = True  # whether it beat the baseline on some task; if not, it ranks below all that did
    folder: str  # of its runs, within the output folder


class Finding(BaseModel):
    name: str  # of the method
    parts: tuple[str, str] = ("", "")  # its model and strategy, which format 1 did not record
    ours: bool | None = None
    base: dict[str, JsonValue]  # the keys that all of its trials set
    trials: list[Trial]
    best: int  # the place of the best trial
    edges: list[str]  # the keys whose best value was the highest or lowest tried, and could have gone on

    def is_idle(self, key: str) -> bool:
        """Whether trials that differ in this key alone always scored the same, to the last digit."""
        same = [
            one.score == other.score
            for one, other in combinations(self.trials, 2)
            if one.values | {key: other.values[key]} == other.values
        ]
        return bool(same) and all(same)

    @property
    def best_values(self) -> dict[str, JsonValue]:
        return {key: value for key, value in self.trials[self.best].values.items() if not self.is_idle(key)}

    @property
    def chosen(self) -> dict[str, JsonValue]:
        return self.base | self.best_values


class Findings(BaseModel):
    format_version: int = FORMAT_VERSION
    conditions: dict[str, JsonValue]  # all that the trials share
    tasks: list[str]  # those that were learned and scored
    seeds: list[int]
    metric: MetricRecord | None = None
    methods: dict[str, Finding] = {}  # by label

    @model_validator(mode="after")
    def migrate(self) -> Self:
        if self.format_version == 1 and self.conditions.get("kind") == "forecasting":
            earlier, self.methods = self.methods, {}
            for label, one in earlier.items():
                label, one.name, one.base = current_entry(label, one.name, one.base, self.conditions)
                self.methods[label] = one
            self.conditions = current_keys(self.conditions)
        self.format_version = FORMAT_VERSION
        return self

    def stored_in(self, out: Path) -> Self:
        """Return what `out` holds already, which must have been found under the same conditions."""
        if not (path := out / FINDINGS).exists():
            return self
        stored = read_versioned(path, type(self), FORMAT_VERSION, "Delete it, and repeat the command.")
        was, now = (
            one.conditions | {"the list of tasks": one.tasks, "the list of seeds": one.seeds}
            for one in (stored, self)
        )
        for key, old, new in changes(was, now):
            raise UserError(f"{out} holds another search: {key} was {old} and is now {new}. {START_AGAIN}")
        return stored

    def write(self, out: Path) -> None:
        with atomic(out / FINDINGS) as partial:
            partial.write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")

    def table(self) -> pd.DataFrame:
        assert self.metric
        return pd.DataFrame(
            {
                "method": label,
                "model": finding.parts[0],
                "strategy": finding.parts[1],
                "ours": finding.ours,
                "trial": place + 1,
                self.metric.name: trial.score,
                "learned": trial.learned,
                "best": place == finding.best and bool(finding.best_values),
                "at_edge": ", ".join(finding.edges) if place == finding.best else "",
                "tasks": ", ".join(self.tasks),
                "seeds": len(self.seeds),
                "folder": trial.folder,
                **trial.values,
            }
            for label, finding in self.methods.items()
            for place, trial in enumerate(finding.trials)
        )
