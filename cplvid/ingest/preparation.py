"""From a source's plan to a folder of shards with its manifest."""

import hashlib
import shutil
from collections import Counter, defaultdict, deque
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path

from cplvid.core.console import Meter, say, warn
from cplvid.core.errors import UnusableFile, UserError
from cplvid.core.locks import taking_turns
from cplvid.data.manifest import FORMAT_VERSION, MANIFEST, Manifest, Skipped, TaskEntry, read_manifest
from cplvid.data.shards import action_scale
from cplvid.data.splits import Splits, index_side
from cplvid.ingest.decoded import Decoded, store
from cplvid.ingest.leaks import FullSearch, sentence
from cplvid.ingest.plan import FrameSequence, Plan, Recording, lasting_reasons
from cplvid.ingest.shard_writer import write_shards
from cplvid.ingest.values.statistics import ValueStatistics
from cplvid.ingest.wording import some
from cplvid.ingest.workers import Outcome, default_workers, read_all

STAGING = ".partial"
LOCK = ".lock"
SETTLED_LATE = ("fps", "actions")  # options that can change when a file proves unusable
LEAKS_SHOWN, VIDEOS_SHOWN = 10, 8


def write_prepared(
    plan: Plan, out: Path, *, workers: int | None = None, overwrite: bool = False, strict: bool = False
) -> Manifest:
    """Write the plan's shards to `out`. A repeat goes on, or mends damage; other data needs `overwrite`."""
    with taking_turns([out / LOCK]):
        earlier = earlier_manifest(out, overwrite)
        kept = None if overwrite else earlier
        if kept:
            require_same_plan(out, kept, plan, settled=plan.without is None)
        staging = out / STAGING / "shards"
        shutil.rmtree(staging, ignore_errors=True)
        try:
            decoded, tally = (
                Decoded(plan, out / STAGING / "decoded", staging / ".decoded"),
                Tally(plan, strict),
            )
            with Meter(plan.name) as meter:
                plan = decode_usable(decoded, tally, workers or default_workers(), meter)
                if kept:
                    require_same_plan(out, kept, plan, settled=True)
                    if not kept.action_scales:  # runs have learned from its actions as they are
                        plan = replace(plan, standardise=False)
                manifest = build(replace(decoded, plan=plan), staging, tally, meter)
            if kept:
                require_same(out, "fingerprint", kept.fingerprint[:12], manifest.fingerprint[:12])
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
        raise other_data(out, f"{what}: {there} there, {asked} now")


def other_data(out: Path, what: str) -> UserError:
    return UserError(
        f"{out} holds other data ({what}). Choose another --out, or add --overwrite to replace it."
    )


def require_same_plan(out: Path, earlier: Manifest, plan: Plan, settled: bool) -> None:
    """Before decoding, only what no unusable file can change is compared."""
    require_same(out, "data set", earlier.name, plan.name)
    tasks = [task.name for task in earlier.tasks]
    if settled or not {*tasks} <= {*plan.tasks}:
        require_same(out, "tasks", tasks, list(plan.tasks))
    open_still = {key: earlier.options[key] for key in SETTLED_LATE if key in earlier.options and not settled}
    if earlier.options != plan.options | open_still:
        require_same(out, "options", earlier.options, plan.options)


def in_order(plan: Plan) -> list[Recording]:
    places = {task: place for place, task in enumerate(plan.tasks)}
    return sorted(plan.recordings, key=lambda one: (places[one.task], one.side))


def decode_usable(decoded: Decoded, tally: "Tally", workers: int, meter: Meter) -> Plan:
    """Decode every recording. Return the plan, made again without those that proved unusable."""
    while True:
        plan, failures = decoded.plan, {}
        waiting = [recording for recording in in_order(plan) if not decoded.path(recording).exists()]
        meter.show("prepare", "recordings", len(plan.recordings) - len(waiting), len(plan.recordings))
        with closing(decode_all(plan.deliver(waiting), decoded, workers)) as outcomes:
            for recording, outcome in meter.counting(outcomes):
                if isinstance(outcome, UnusableFile) and plan.without:
                    failures[recording.source] = outcome
                elif isinstance(outcome, UnusableFile):
                    tally.skip(recording.file or recording.source, str(outcome), recording.known_damage)
        if not (failures and plan.without):
            tally.skip_all(plan.skipped)
            return plan
        tally.skip_all(unusable := lasting_reasons(failures))
        decoded = replace(decoded, plan=plan.without(unusable))


def build(decoded: Decoded, folder: Path, tally: "Tally", meter: Meter) -> Manifest:
    plan = decoded.plan
    tasks = {
        name: TaskEntry(
            name=name,
            test_stride=stride,
            train_stride=stride if stride and plan.strided_training else 1,
            robot=plan.robots.get(name),
            shards={"train": [], "test": []},
        )
        for name, stride in plan.tasks.items()
    }
    tally.fingerprint.update(repr(plan.tasks).encode())
    usable = [recording for recording in in_order(plan) if decoded.path(recording).exists()]
    statistics = ValueStatistics(decoded, usable, plan.values) if plan.values else None
    meter.show("write", "shards", 0, len(usable))
    for (task, side), group in groupby(meter.counting(usable), key=lambda one: (one.task, one.side)):
        sequences = chain.from_iterable(
            tally.counted(one, decoded.sequences(one), statistics) for one in group
        )
        tasks[task].shards[side] = write_shards(folder / task / side, sequences)
    if tally.last is None:
        wanted = f" for {', '.join(tasks)}" if tasks else ""  # a folder's tasks follow from its usable files
        raise UserError(f"No usable {plan.name} file was found{wanted}. {tally.cause()}Check --source.")
    if empty := [name for name, task in tasks.items() if not any(task.shards.values())]:
        warn(f"No usable file was found for {', '.join(empty)}. Check --source, or choose --tasks.")
    for task in tasks.values() if plan.standardise else ():
        task.action_scale = action_scale(*(index_side(folder, task, side) for side in ("train", "test")))
        if task.action_scale and task.name in plan.action_names:
            task.action_scale = task.action_scale.model_copy(update={"names": plan.action_names[task.name]})
    if any(task.action_scale for task in tasks.values()):
        tally.fingerprint.update(b"standardised")
    value_range = None
    if statistics:
        value_range = statistics.value_range(tally.last.frames.shape[3])
        tally.fingerprint.update(repr((value_range.low, value_range.high)).encode())
        for task in tasks.values():
            statistics.describe(task)
        decoded = replace(decoded, plan=replace(plan, notes=[*plan.notes, *statistics.notes()]))
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        name=plan.name,
        options=plan.options,
        fingerprint=tally.fingerprint.hexdigest(),
        frame_shape=tally.last.frames.shape[1:],
        framing=plan.framing.fitted_to(tally.last.frames.shape[1:]),
        by_person=plan.by_person,
        action_size=tally.action_size,
        tasks=list(tasks.values()),
        skipped=[Skipped(source=source, reason=reason) for source, reason in sorted(tally.skipped)],
        value_range=value_range,
    )
    heads = {(one.task, one.source): (decoded.head(one), one.head.stride) for one in usable if one.head}
    search = FullSearch(Splits(folder, manifest), heads, meter)
    manifest.shared, manifest.notes = search.found, report(decoded, usable, search.groups(), tally.strict)
    return manifest


def report(decoded: Decoded, usable: list[Recording], leaks: list[list[str]], strict: bool) -> list[str]:
    """Print what the user should know of the data. Return what the manifest keeps of it."""
    plan, losses = decoded.plan, defaultdict(list)
    for recording in usable:
        for clause in decoded.losses(recording):
            losses[clause].append(recording.file or recording.source)
    warnings = [
        *plan.warnings,
        *(f"{some(names)}: {clause.rstrip('.')}." for clause, names in losses.items()),
    ]
    if leaks and strict:
        raise UserError(f"{sentence(leaks[0], VIDEOS_SHOWN)} Keep one of them, or leave out --strict.")
    for remark in (*plan.remarks, *plan.notes):
        say(remark)
    for warning in (*warnings, *(sentence(leak, VIDEOS_SHOWN) for leak in leaks[:LEAKS_SHOWN])):
        warn(warning)
    if len(leaks) > LEAKS_SHOWN:
        warn(f"{len(leaks) - LEAKS_SHOWN:,} more such groups are named in the notes of {MANIFEST}.")
    if leaks and not plan.scores_leaks:
        say("A run does not score the clips that share moving frames with its training.")
    return [*plan.notes, *warnings, *map(sentence, leaks)]


def decode_all(
    recordings: Iterable[Recording], decoded: Decoded, workers: int
) -> Generator[tuple[Recording, Outcome], None, None]:
    if decoded.plan.values:
        yield from ((one, store(one, decoded.path(one))) for one in recordings)
        return
    started: deque[Recording] = deque()

    def storing(recording: Recording) -> Recording:
        started.append(recording)
        return replace(recording, read=partial(store, recording, decoded.path(recording)))

    for outcome in read_all(map(storing, recordings), workers):
        yield started.popleft(), outcome


class Tally:
    """What the manifest needs to know about the sequences that pass on their way to the shards."""

    def __init__(self, plan: Plan, strict: bool = False) -> None:
        self.strict = strict
        self.fingerprint = hashlib.sha256()
        self.last: FrameSequence | None = None
        self.action_size = 0
        self.skipped: set[tuple[str, str]] = set()
        self.skip_all({name: why for name, why in plan.skipped.items() if name not in plan.misfits})

    def skip_all(self, reasons: Mapping[str, str]) -> None:
        by_reason = defaultdict(list)
        for source, reason in reasons.items():
            if (source, reason) not in self.skipped:
                by_reason[reason].append(source)
        for reason, sources in by_reason.items():
            if len(sources) > 2 and not self.strict:  # as when many episodes share one video
                warn(f"Skipped {some(sources)}: {reason}.")
                self.skipped.update((source, reason) for source in sources)
            else:
                for source in sources:
                    self.skip(source, reason)

    def cause(self) -> str:
        """Return a sentence on the commonest reason to skip a file, if there was any."""
        for reason, _ in Counter(why for _, why in sorted(self.skipped)).most_common(1):
            example = min(source for source, why in self.skipped if why == reason)
            return f"Skipped: {len(self.skipped):,}, such as {example}: {reason}. "
        return ""

    def skip(self, source: str, reason: str, known_damage: bool = False) -> None:
        if self.strict and not known_damage:
            raise UserError(f"{source} is unusable: {reason}. Mend or remove it, or leave out --strict.")
        warn(f"Skipped {source}: {reason}.")
        self.skipped.add((source, reason))

    def counted(
        self,
        recording: Recording,
        sequences: Iterable[tuple[str, FrameSequence]],
        statistics: ValueStatistics | None,
    ) -> Iterator[tuple[str, FrameSequence]]:
        for source, sequence in sequences:
            sequence = statistics.cleaned(recording, sequence) if statistics else sequence
            place = (recording.task, recording.side, sequence.validation, sequence.frames.shape)
            self.fingerprint.update(repr(place).encode() + sequence.frames.tobytes())
            if sequence.actions is not None:
                self.fingerprint.update(sequence.actions.tobytes())
                self.action_size = max(self.action_size, sequence.actions.shape[1])
            if sequence.joined is not None:
                self.fingerprint.update(sequence.joined.tobytes())
            if statistics:
                self.fingerprint.update(sequence.frames.dtype.str.encode())
            self.last = sequence
            yield source, sequence


def publish(manifest: Manifest, earlier: Manifest | None, staging: Path, out: Path) -> None:
    """Move whole shards into place, and the manifest last: without one, a folder is not prepared data."""
    (out / MANIFEST).unlink(missing_ok=True)
    for path in earlier.shard_paths() if earlier else ():
        (out / path).unlink(missing_ok=True)
    for path in manifest.shard_paths():
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        (staging / path).replace(out / path)
    manifest.write(out)
