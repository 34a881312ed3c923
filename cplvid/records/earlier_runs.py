"""Going on with runs from before shared frames were left out, and before a robot's tasks shared a scale."""

from contextlib import suppress
from pathlib import Path

from cplvid.core import ranks
from cplvid.core.console import warn
from cplvid.core.errors import UserError
from cplvid.data.scales import ActionScale
from cplvid.records.run import RunFolder, RunRecord
from cplvid.records.scores import SCORES

FORMER_SCORES = "scores_with_shared_frames.csv"


def keep_recorded_statistics(out: Path, records: list[RunRecord]) -> None:
    """If runs in `out` learned with each task's own action statistics, all that join them do."""
    if scales := ranks.on_leader(lambda: recorded_statistics(out, records)):
        warn(
            "These runs go on with each task's own action statistics, which tell the tasks of one robot "
            "apart. For the robot's, choose another --out."
        )
        for record in records:
            own = {task: scales.get(task, scale) for task, scale in record.data.action_scales.items()}
            record.data = record.data.model_copy(update={"action_scales": own, "robots": {}})


def recorded_statistics(out: Path, records: list[RunRecord]) -> dict[str, ActionScale]:
    for record in (record for record in records if record.data.shared_statistics):
        with suppress(UserError):  # there is no run, or whatever needs it will name its fault
            stored = RunFolder.of(out, record.home, record.seed).read().data
            if stored.fingerprint == record.data.fingerprint and stored.action_scales and not stored.robots:
                return stored.action_scales
    return {}


def as_scored_again(stored: RunRecord, asked: RunRecord) -> RunRecord:
    """Return the run as it is on the clips that are scored now. No checkpoint can give its probes again."""
    if stored.data.left_out == asked.data.left_out or stored.settings.flat().get("probes.points"):
        return stored
    data = stored.data.model_copy(update=asked.data.model_dump(include={"left_out", "seen_before"}))
    return stored.model_copy(update={"data": data, "finished": False, "table_lines": {}})


def score_again_if_leaked(folder: RunFolder, asked: RunRecord) -> None:
    """Put the scores aside. The runner then scores each checkpoint, as it does any that lacks its row."""
    stored = folder.read()
    if (record := as_scored_again(stored, asked)) is not stored:
        warn(f"{asked.title} was scored on clips that share frames with training, so it is scored again.")
        folder.update(finished=False)
        with suppress(FileNotFoundError):
            (folder.path / SCORES).replace(folder.path / FORMER_SCORES)
        folder.write(record)
