"""Taking over the checkpoints of a method that trains alike, and differs only at test time."""

import shutil
from collections.abc import Sequence

from cplvid.core.files import atomic
from cplvid.records.run import RunFolder, RunRecord
from cplvid.runner.checkpoint import Checkpoint


def reuse_training(donor: RunFolder, folder: RunFolder, record: RunRecord, rows: Sequence[int] = ()) -> None:
    """Copy the checkpoint of each row that is to be scored; by default, the last."""
    rows = rows or [len(record.data.tasks)]
    whole = donor.exists() and all(donor.checkpoint_after(tasks).exists() for tasks in rows)
    for tasks in rows if whole and not donor.read().differences(record) else ():
        Checkpoint.read(donor.checkpoint_after(tasks))  # so that damage is reported where it lies
        with atomic(folder.checkpoint_after(tasks)) as partial:
            shutil.copyfile(donor.checkpoint_after(tasks), partial)
