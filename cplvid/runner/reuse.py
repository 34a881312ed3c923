"""Taking over another run's checkpoints, in place of training."""

import filecmp

from cplvid.config.settings import TEST_TIME_SECTIONS
from cplvid.core.errors import UserError
from cplvid.core.files import copy_whole
from cplvid.records.mixing import joined
from cplvid.records.run import RunFolder, RunRecord
from cplvid.runner.benchmark import Learner
from cplvid.runner.checkpoint import Checkpoint


def train_alike(first: RunRecord, second: RunRecord) -> bool:
    return all(one.startswith(TEST_TIME_SECTIONS) for one in first.differences(second, exact=True))


def reuse_training(
    donor: RunFolder, folder: RunFolder, record: RunRecord, trains_as: str | None, learner: Learner
) -> None:
    """Take the checkpoint of each row that is to be scored, if the donor was trained in the same way."""
    rows = [segment.seen for segment in learner.schedule if segment.scored]
    if not (donor.exists() and all(donor.checkpoint_after(seen).exists() for seen in rows)):
        return
    trained = donor.read(type(record.settings))
    if not trained.code_keys <= record.allowed_code:
        return
    if trained.name not in (record.name, trains_as):  # a folder may keep a name that has a new meaning
        return
    if train_alike(trained, record):
        learner.take_over(donor, folder)
        code = joined(folder.read().code, trained.code)
        folder.update(restarts=trained.restarts, start=trained.start, code=code)


def hand_over(earlier: RunFolder, folder: RunFolder, tasks: int) -> None:
    """Let a run go on from where an earlier one ended."""
    theirs, ours = earlier.checkpoint_after(tasks), folder.checkpoint_after(tasks)
    Checkpoint.read(theirs)
    if ours.exists() and not filecmp.cmp(theirs, ours, shallow=False):
        raise UserError(
            f"{folder.path} was begun from another run. Choose another --out, or add --overwrite."
        )
    copy_whole(earlier.training_sources, folder.training_sources)
    copy_whole(theirs, ours)
