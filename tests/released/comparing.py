"""Comparisons that let later code add fields and columns, and let another CPU round otherwise."""

import json
import re
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pandas as pd

from cplvid.experiment import SCHEMAS, find_method
from cplvid.records.migration import upgraded
from cplvid.records.revisions import revisions_of
from cplvid.records.run import RunFolder
from cplvid.runner.runner import Runner

from .stored import runs_in

KEYS = ["method", "other", "after_task", "task", "source", "first_frame", "episode", "step", "steps"]
OF_THE_MACHINE = {"train_seconds", "score_seconds", "train_flops", "hardware", "versions"}
OF_THE_MACHINE |= {"machines", "processor", "code"}
# Format 9 counts these otherwise. `assert_same_record` compares them, as they are migrated.
RECOUNTED = {"kept_bytes", "parameters", "train_flops", "score_flops"}
# Absolute, by column. A pixel may round to the next grey level, and one example of 40 may change sides.
SLACK = {"psnr": 0.02, "ssim": 5e-4, "^(tinfer|tgiven)": 2.6, "task_accuracy": 0.026, "return": 5e-3}


def tolerance(column, percent, looser):
    for pattern, slack in SLACK.items():
        if re.search(pattern, column) and (percent or "tinfer" not in pattern):
            return {"rtol": 0, "atol": slack * looser}
    return {"rtol": 2e-3 * looser, "atol": 1e-4 * looser}


def assert_same_table(new, old, exact=False, looser=1):
    """`exact` is for a table that is made of stored numbers, with no model run."""
    found, wanted = pd.read_csv(new), pd.read_csv(old)
    assert not set(wanted) - set(found), f"columns of {old} are gone"
    assert len(found) == len(wanted), old
    if "method" in wanted and not exact:  # near ties may change places
        keys = [key for key in KEYS if key in wanted]
        found, wanted = found.sort_values(keys), wanted.sort_values(keys)
    percent = "regression" not in old.parts  # whose scores are RMSEs
    for column in wanted.columns.difference([*RECOUNTED, *(() if exact else OF_THE_MACHINE)]):
        where = f"{column} of {old}"
        if wanted[column].dtype.kind == "f" and wanted[column].notna().any():
            within = {"rtol": 1e-9, "atol": 1e-12} if exact else tolerance(column, percent, looser)
            np.testing.assert_allclose(found[column].astype(float), wanted[column], err_msg=where, **within)
        else:
            assert texts(found[column]) == texts(wanted[column]), where


def texts(column):
    return ["" if pd.isna(value) else str(value) for value in column]


def assert_holds(found, wanted, where, unless=frozenset()):
    if not isinstance(wanted, dict):
        assert found == wanted, where
        return
    for key, value in wanted.items():
        assert key in found, f"{where}: {key} is gone"
        if key not in unless:
            assert_holds(found[key], value, f"{where}: {key}", unless)


def assert_same_record(new, old, unless=OF_THE_MACHINE):
    found, wanted = (json.loads(path.read_text()) for path in (new, old))
    assert found["format_version"] >= wanted["format_version"]
    if old.name == "run.json":
        found, wanted = upgraded(found), upgraded(wanted)
        unless = {
            *unless,
            "superseded",
            *(key for key in (*RECOUNTED, "forecast_weights") if wanted.get(key) is None),
        }
    assert_holds(found, wanted, old, {"format_version", "folder", *unless})


def assert_same_frames(found, wanted):
    assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
    difference = np.abs(found.astype(int) - wanted)
    assert difference.max() <= 1
    assert difference.mean() < 0.05


def assert_same_tables(new, old, looser=1):
    assert (old / "scores.csv").exists()
    for table in old.glob("*.csv"):
        assert_same_table(new / table.name, table, looser=looser)


def assert_same_run(new, old):
    """`log.csv` tells the most: its losses follow the optimiser's state and every frozen copy."""
    # The gradient of a bias before BatchNorm is rounding error alone, which Adam turns into whole steps.
    # So is that of meta-replay's regulariser at a task's first step, which is exactly 0 on some CPUs only.
    looser = {"video_paper/svg/*": 10, "regression/pr-explicit/*": 30}
    assert_same_tables(new, old, looser=max([1, *(looser[run] for run in looser if old.match(run))]))
    assert_same_record(new / "run.json", old / "run.json")
    for path in old.glob("*.npz"):
        assert set(np.load(new / path.name)) >= set(np.load(path)), path
    names = [sorted(path.name for path in run.glob("checkpoints/*.safetensors")) for run in (new, old)]
    assert names[0] == names[1]


def is_revised(run):
    record = RunFolder(run).read(*SCHEMAS)
    return revisions_of(record.kind, record.name, *find_method(record.name, record.settings).parts)


def unrevised(folder):
    """Return the runs whose results no later change was meant to move."""
    return [run for run in runs_in(folder) if not is_revised(run)]


@contextmanager
def resuming(runs):
    """Require that the runs go on from their last step. Beginning the task again gives the same scores."""
    learn, resumed = Runner.begin_or_resume, set()

    def noting(runner, segment):
        loop = learn(runner, segment)
        if runner.position.step:
            resumed.add(runner.folder.path.resolve())
        return loop

    with patch.object(Runner, "begin_or_resume", noting):
        yield
    assert resumed == {run.resolve() for run in runs}
