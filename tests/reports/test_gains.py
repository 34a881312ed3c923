"""The gain over `single`, and the row before the first task."""

import numpy as np
import pandas as pd
import pytest

from cplvid.config.validation import change_settings
from cplvid.data.schedule import START, scored_tasks
from cplvid.experiment import read_result
from cplvid.forecasting.settings import Settings
from cplvid.records.run import Costs, DataRecord, RunFolder, RunRecord, StartRecord
from cplvid.records.scores import SCORES, write_table
from cplvid.reports.analysis.leaderboard import leaderboard
from cplvid.reports.analysis.results import by_method
from cplvid.reports.analysis.statistics import comparisons
from cplvid.reports.export.events import points
from cplvid.reports.figures.gains import gains_along_the_stream
from cplvid.reports.figures.heatmaps import Heat

ROLES = {"persistence": "baseline", "single": "single", "joint": "joint"}
TASKS = [f"lab{number}" for number in range(20)]


def result(out, method, seed, learned, start=None, tasks=TASKS, cells="diagonal", **keys):
    """Each task scores `learned` just after it is learned, and 1 dB less at any other time."""
    settings = change_settings(Settings(context=2, horizon=1), {"evaluation.cells": cells, **keys})
    record = RunRecord(
        recipe="r",
        method=method,
        role=ROLES.get(method, ""),
        seed=seed,
        settings=settings,
        data=DataRecord(name="d", folder="", fingerprint="f", tasks=tasks),
        start=StartRecord() if start else None,
        hardware="",
        costs=Costs(real_steps=int(method != "persistence")),
    )
    level = dict(zip(tasks, np.broadcast_to(learned, len(tasks)), strict=True))
    lines = [(START, task, start) for task in tasks if start]
    for done in range(len(tasks) if method == "joint" else 1, len(tasks) + 1):
        after = tasks[done - 1]
        lines += [
            (after, one, level[one] - (one != after)) for one in scored_tasks(tasks, tasks, done, cells)
        ]
    table = pd.DataFrame(lines, columns=["after_task", "task", "psnr"])
    (folder := RunFolder.of(out, method, seed)).write(record)
    others = dict.fromkeys(("clips", "ssim", "psnr_best", "ssim_best", "task_accuracy"), 1)
    write_table(table.assign(**others), folder.path / SCORES)
    return read_result(folder)


def test_the_gain_is_paired_by_seed_and_split_into_halves(tmp_path):
    rising = np.arange(20) / 10
    results = by_method(
        [
            result(tmp_path, "persistence", 0, 15),
            *(result(tmp_path, "single", seed, 20 + 5 * seed) for seed in (0, 1)),
            *(result(tmp_path, "er", seed, 20 + 6 * seed + rising, start=99) for seed in (0, 1, 2)),
            result(tmp_path, "joint", 0, 30),
            result(tmp_path, "si", 0, 30, context=3),
        ]
    )
    board = leaderboard(results, comparisons(results)).set_index("method")
    gains = board.loc["er", ["gain_psnr", "gain_psnr_first_half", "gain_psnr_second_half", "gain_psnr_ci95"]]
    assert list(gains) == pytest.approx([1.45, 0.95, 1.95, 6.353], abs=1e-3)
    assert board.loc[["joint", "si"], "gain_psnr"].isna().all()
    assert gains_along_the_stream(results).axes[0].lines[1].get_ydata() == pytest.approx(0.5 + rising)


def test_the_start_is_shown_and_changes_no_measure(tmp_path):
    keys = {"tasks": TASKS[:3], "cells": "all"}
    baseline = result(tmp_path, "persistence", 0, 15, **keys)
    started, plain = (result(tmp_path, *one, **keys) for one in (("er", 0, 20, 99), ("si", 0, 20)))
    results = by_method([baseline, started, plain])
    assert started.measures(results) == pytest.approx(plain.measures(results), nan_ok=True)
    heat = Heat.of(results, "psnr")
    assert list(heat.gains["er"].loc[START]) == [85, 85, 84] and heat.own == [-1, 0, 1, 2]
    assert ("psnr by tasks learned/lab0", 99, 0) in points(started)
