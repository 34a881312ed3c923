"""Copies of finished runs, with the scores and costs that a test of the reports needs."""

import shutil

from cplvid.records.run import RunFolder
from cplvid.records.scores import read_table, write_table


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


def trained_on(folder, machines):
    folder.update(costs=folder.read().costs.model_copy(update={"machines": machines}))
    return folder
