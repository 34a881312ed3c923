"""Choosing what an exported model says of its run. Whatever is not named here stays behind."""

import json
import math
import re
from importlib.metadata import version

from cplvid.config.forecasting import EvaluationSettings
from cplvid.config.settings import section_of
from cplvid.data.manifest import Framing
from cplvid.data.schedule import visit_names
from cplvid.forecasting.methods import Method
from cplvid.forecasting.metrics.choice import chosen_metrics
from cplvid.forecasting.settings import Settings
from cplvid.forecasting.sharing.building import NOT_SHARED, forecasting_parts
from cplvid.forecasting.sharing.config import ModelConfig, Origin
from cplvid.records.run import RunFolder, RunRecord
from cplvid.records.scores import MetricRecord, read_scores, scored_rows

TASK_ACCURACY = MetricRecord(name="task_accuracy", label="Task accuracy", digits=2)


def describe_run(
    run: RunFolder, record: RunRecord, method: Method, visits: int, labels: list[str], framing: Framing
) -> ModelConfig:
    assert isinstance(record.settings, Settings) and record.data.shape
    parts, settings = forecasting_parts(method), method.at_test_time(record.settings)
    unread = set()  # a user's class may read any section
    if not any(":" in name for name in parts):
        read = {section.key for one in parts.values() for section in getattr(one, "sections", ())}
        unread = {*settings.own_sections} - read
    keys = {key: value for key, value in settings.flat().items() if key not in NOT_SHARED}
    if "appearance" in unread:  # by which a shortlist is made
        keys["evaluation.shortlist"] = None
    options = {} if "options" in unread else settings.model_dump()["options"]
    paths = [key for key, value in options.items() if re.search(r"/|\\\\", json.dumps(value))]
    return ModelConfig(
        cplvid_version=version("cplvid"),
        parts=list(parts),
        adapts=method.adapts,
        seed=record.seed,
        visits=record.data.visits[:visits],
        labels=labels,
        shape=record.data.shape,
        framing=framing,
        action_scales=record.data.action_scales,
        settings={key: value for key, value in keys.items() if section_of(key) not in (*unread, "options")},
        options={key: value for key, value in options.items() if key not in paths},
        withheld_options=paths,
        origin=origin_of(run, record, visits),
    )


def origin_of(run: RunFolder, record: RunRecord, visits: int) -> Origin:
    always = chosen_metrics(EvaluationSettings()).values()
    metrics = [*(metric.record() for metric in always), *record.metrics, TASK_ACCURACY]
    order, rows = record.data.visits, []
    if record.finished or scored_rows(run.path):  # a run can stop between its checkpoint and its first scores
        table = read_scores(run.path)
        is_row = table["after_task"] == visit_names(order)[visits - 1]
        rows = table[is_row & table["task"].isin(order[:visits])].to_dict("records")
    columns = ["clips", "goals", *(metric.name for metric in metrics)]
    return Origin(
        method=record.method,
        data=record.data.name,
        fingerprint=record.data.fingerprint,
        hardware=record.hardware,
        metrics=metrics,
        scores={
            row["task"]: {name: row[name] for name in columns if math.isfinite(row.get(name, math.nan))}
            for row in rows
        },
    )
