"""From a source's plan to a folder of shards with its manifest."""

import hashlib
import shutil
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from cplvid.core.console import Meter, warn
from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.decoded import Decoded, store
from cplvid.data.manifest import FORMAT_VERSION, MANIFEST, Manifest, Skipped, TaskEntry, read_manifest
from cplvid.data.plan import Plan, Recording, Side, Stretch
from cplvid.data.shards import StoredStretch, action_scale, index_shard, write_shards
from cplvid.data.workers import Outcome, default_workers, read_all

STAGING = ".partial"


def write_prepared(
    plan: Plan, out: Path, *, workers: int | None = None, overwrite: bool = False, strict: bool = False
) -> Manifest:
    """Write the plan's shards to `out`. A repeat goes on, or mends damage; other data needs `overwrite`."""
    earlier = earlier_manifest(out, overwrite)
    if earlier and not overwrite:
        require_same(out, "data set", earlier.name, plan.name)
        require_same(out, "tasks", [task.name for task in earlier.tasks], list(plan.tasks))
        require_same(out, "options", earlier.options, plan.options)
        if not earlier.action_scales:  # runs have learned from its actions as they are
            plan = replace(plan, standardise=False)
    staging = out / STAGING / "shards"
    shutil.rmtree(staging, ignore_errors=True)
    try:
        decoded = Decoded(plan, out / STAGING / "decoded", staging / ".decoded")
        manifest = build(plan, staging, workers or default_workers(), decoded, strict)
        if earlier and not overwrite:
            require_same(out, "fingerprint", earlier.fingerprint[:12], manifest.fingerprint[:12])
        publish(manifest, earlier, staging, out)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    shutil.rmtree(out / STAGING, ignore_errors=True)
    return manifest


def earlier_manifest(out: Path, overwrite: bool) -> Manifest | None:
    try:
        return read_manifest(out) if (out / MANIFEST).exists() else None
    except UserError:
        if overwrite:
            return None
        raise


def require_same(out: Path, what: str, there: object, asked: object) -> None:
    if there != asked:
        raise UserError(
            f"{out} holds other data ({what}: {there} there, {asked} now). "
            "Choose another --out, or add --overwrite to replace it."
        )


def build(
    plan: Plan, folder: Path, workers: int, decoded: Decoded | None = None, strict: bool = False
) -> Manifest:
    decoded = decoded or Decoded(plan, folder / ".decoded", folder / ".decoded")
    tasks = {
        name: TaskEntry(name=name, test_stride=stride, shards={"train": [], "test": []})
        for name, stride in plan.tasks.items()
    }
    recordings = sorted(plan.recordings, key=lambda one: (list(tasks).index(one.task), one.side))
    tally = Tally(plan, strict)
    with Meter(plan.name) as meter:
        waiting = [recording for recording in recordings if not decoded.path(recording).exists()]
        meter.show("prepare", "recordings", len(recordings) - len(waiting), len(recordings))
        with closing(decode_all(plan.deliver(waiting), decoded, workers)) as outcomes:
            for recording, outcome in meter.counting(outcomes):
                if isinstance(outcome, UnusableFile):
                    tally.skip(recording.file or recording.source, str(outcome), recording.known_damage)
        usable = [recording for recording in recordings if decoded.path(recording).exists()]
        meter.show("write", "shards", 0, len(usable))
        for (task, side), group in groupby(meter.counting(usable), key=lambda one: (one.task, one.side)):
            stretches = chain.from_iterable(tally.counted(one, decoded.stretches(one)) for one in group)
            tasks[task].shards[side] = write_shards(folder / task / side, stretches)
    if tally.last is None:
        raise UserError(f"No usable {plan.name} file was found for {', '.join(tasks)}. Check --source.")
    if empty := [name for name, task in tasks.items() if not any(task.shards.values())]:
        warn(f"No usable file was found for {', '.join(empty)}. Check --source, or choose --tasks.")
    for task in tasks.values() if plan.standardise else ():
        task.action_scale = action_scale(*(stored(folder, task, side) for side in ("train", "test")))
    if scaled := any(task.action_scale for task in tasks.values()):
        tally.fingerprint.update(b"standardised")
    return Manifest(
        format_version=FORMAT_VERSION if scaled else 1,
        name=plan.name,
        options=plan.options,
        fingerprint=tally.fingerprint.hexdigest(),
        frame_shape=tally.last.frames.shape[1:],
        action_size=tally.action_size,
        tasks=list(tasks.values()),
        skipped=sorted(tally.skipped, key=lambda one: one.source),
        notes=plan.notes,
    )


def stored(folder: Path, task: TaskEntry, side: Side) -> list[StoredStretch]:
    return [one for shard in task.shards[side] for one in index_shard(folder / task.name / side / shard.file)]


def decode_all(
    recordings: Iterable[Recording], decoded: Decoded, workers: int
) -> Generator[tuple[Recording, Outcome], None, None]:
    started: deque[Recording] = deque()

    def storing(recording: Recording) -> Recording:
        started.append(recording)
        return replace(
            recording, read=partial(store, recording.read, recording.source, decoded.path(recording))
        )

    for outcome in read_all(map(storing, recordings), workers):
        yield started.popleft(), outcome


class Tally:
    """What the manifest needs to know about the stretches that pass on their way to the shards."""

    def __init__(self, plan: Plan, strict: bool = False) -> None:
        self.strict = strict
        self.fingerprint = hashlib.sha256(repr(plan.tasks).encode())
        self.last: Stretch | None = None
        self.action_size = 0
        self.skipped: list[Skipped] = []
        for source, reason in plan.skipped.items():
            self.skip(source, reason)

    def skip(self, source: str, reason: str, known_damage: bool = False) -> None:
        if self.strict and not known_damage:
            raise UserError(f"{source} is unusable: {reason}. Mend or remove it, or leave out --strict.")
        warn(f"Skipped {source}: {reason}.")
        self.skipped.append(Skipped(source=source, reason=reason))

    def counted(
        self, recording: Recording, stretches: Iterable[tuple[str, Stretch]]
    ) -> Iterator[tuple[str, Stretch]]:
        for source, stretch in stretches:
            place = (recording.task, recording.side, stretch.validation, stretch.frames.shape)
            self.fingerprint.update(repr(place).encode() + stretch.frames.tobytes())
            if stretch.actions is not None:
                self.fingerprint.update(stretch.actions.tobytes())
                self.action_size = max(self.action_size, stretch.actions.shape[1])
            if stretch.joined is not None:
                self.fingerprint.update(stretch.joined.tobytes())
            self.last = stretch
            yield source, stretch


def publish(manifest: Manifest, earlier: Manifest | None, staging: Path, out: Path) -> None:
    """Move whole shards into place, and the manifest last: without one, a folder is not prepared data."""
    (out / MANIFEST).unlink(missing_ok=True)
    for path in earlier.shard_paths() if earlier else ():
        (out / path).unlink(missing_ok=True)
    for path in manifest.shard_paths():
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        (staging / path).replace(out / path)
    manifest.write(out)
