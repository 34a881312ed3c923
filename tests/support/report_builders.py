"""Copies of finished runs, with the scores and costs that a test of the reports needs."""

import shutil

import numpy as np

from cplvid.config.validation import change_settings
from cplvid.forecasting.settings import Settings
from cplvid.records.examples import Examples, Plans
from cplvid.records.run import Costs, RunFolder
from cplvid.records.scores import MetricRecord, read_table, write_table


def copied(finished, out, method, seed, psnr=None, **changes):
    """Copy a run as if another machine had made it with this seed and these settings."""
    folder = RunFolder.of(out, method, seed)
    source = RunFolder.of(finished, method, 0).path
    shutil.copytree(source, folder.path, ignore=shutil.ignore_patterns("checkpoints"))
    record = folder.read()
    folder.write(
        record.model_copy(update={"seed": seed, "settings": record.settings.model_copy(update=changes)})
    )
    if psnr is not None:
        write_table(read_table(folder.path / "scores.csv").assign(psnr=psnr), folder.path / "scores.csv")
    return folder


def planned(finished, out, method, seed, success, psnr=20.0, like="cpl-base", reference=False):
    """Copy the run of `like` as if it had also planned. `success` is one share, or one for each seen cell."""
    folder, source = RunFolder.of(out, method, seed), RunFolder.of(finished, like, 0)
    record, scores = source.read(Settings), read_table(source.path / "scores.csv")
    place = record.data.tasks.index
    scores = scores[scores["task"].map(place) <= scores["after_task"].map(place)].assign(psnr=psnr)
    names = ("plan_success", "distance_closed")
    facts = {"method": method, "seed": seed, "table_lines": {}}
    facts["metrics"] = [MetricRecord(name=name, label=name, digits=2) for name in names]
    facts["settings"] = change_settings(record.settings, {"evaluation.cells": "seen", "planning.goals": 8})
    folder.path.mkdir(parents=True)
    if reference:
        scores[list(scores)[2:]], scores["clips"] = np.nan, 0
        facts |= {"role": "reference", "costs": Costs(), "train_flops": None, "forecast_weights": None}
    else:
        shutil.copy(source.examples, folder.examples)
    folder.write(record.model_copy(update=facts))
    scores = scores.assign(goals=8, plan_success=success, distance_closed=0.5)
    write_table(scores, folder.path / "scores.csv")
    truth = Examples.read(source.examples).truth
    reached = scores["plan_success"].to_numpy()[-len(truth) :] > 0.5
    plans = Plans(record.data.tasks, truth[:, -1], truth, reached, None if reference else truth // 2)
    plans.write(folder.plans)
    return folder


def trained_on(folder, machines):
    folder.update(costs=folder.read().costs.model_copy(update={"machines": machines}))
    return folder
