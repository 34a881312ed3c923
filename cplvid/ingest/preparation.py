"""From a source's plan to a folder of shards with its manifest."""

import hashlib
import shutil
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

from cplvid.core.console import Meter, say, warn
from cplvid.core.errors import UnusableFile, UserError
from cplvid.core.locks import taking_turns
from cplvid.data.manifest import FORMAT_VERSION, MANIFEST, Manifest, Skipped, TaskEntry, read_manifest
from cplvid.data.shards import action_scale
from cplvid.data.splits import Splits, index_side
from cplvid.ingest.decoded import Decoded, store
from cplvid.ingest.destination import STAGING, Destination
from cplvid.ingest.leaks import FullSearch, sentence
from cplvid.ingest.plan import FrameSequence, Plan, Recording, lasting_reasons
from cplvid.ingest.shard_writer import write_shards
from cplvid.ingest.values.statistics import ValueStatistics
from cplvid.ingest.wording import some
from cplvid.ingest.workers import default_workers, outcomes, within

LOCK = ".lock"
LEAKS_SHOWN, VIDEOS_SHOWN = 10, 8


def write_prepared(
    plan: Plan, out: Path, *, workers: int | None = None, overwrite: bool = False, strict: bool = False
) -> Manifest:
    """Write the plan's shards to `out`. A repeat goes on, or mends damage; other data needs `overwrite`.

    A second command on the same `out` waits for the first.
    """
    destination, staging = Destination(out, overwrite), out / STAGING / "shards"
    with taking_turns([out / LOCK]):
        kept = destination.kept(plan, settled=plan.without is None)
        shutil.rmtree(staging, ignore_errors=True)
        try:
            decoded, skips = Decoded(plan, out / STAGING / "decoded", staging / ".decoded"), Skips(strict)
            skips.add({name: why for name, why in plan.skipped.items() if name not in plan.misfits})
            with Meter(plan.name) as meter:
                plan = decode_usable(decoded, skips, workers or default_workers(), meter)
                destination.kept(plan)
                if kept and not kept.action_scales:  # runs have learned from its actions as they are
                    plan = replace(plan, standardise=False)
                manifest = build(replace(decoded, plan=plan), staging, skips, meter)
            if kept and (there := kept.fingerprint[:12]) != manifest.fingerprint[:12]:
                destination.refuse(f"fingerprint: {there} there, {manifest.fingerprint[:12]} now")
            publish(manifest, staging, out)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        shutil.rmtree(out / STAGING, ignore_errors=True)
    return manifest


class Skips:
    """The files that are left out, each named on screen once."""

    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self.files: set[tuple[str, str]] = set()  # each with its reason

    def add(self, reasons: Mapping[str, str], known_damage: bool = False) -> None:
        by_reason = defaultdict(list)
        for source, reason in reasons.items():
            if self.strict and not known_damage:
                raise UserError(f"{source} is unusable: {reason}. Mend or remove it, or leave out --strict.")
            if (source, reason) not in self.files:
                by_reason[reason].append(source)
        self.files.update(reasons.items())
        for reason, sources in by_reason.items():
            for names in [some(sources)] if len(sources) > 2 else sources:  # many episodes may share a video
                warn(f"Skipped {names}: {reason}.")

    def cause(self) -> str:
        """Return a sentence on the commonest reason to skip a file, if there was any."""
        for reason, _ in Counter(why for _, why in sorted(self.files)).most_common(1):
            example = min(source for source, why in self.files if why == reason)
            return f"Skipped: {len(self.files):,}, such as {example}: {reason}. "
        return ""


def in_order(plan: Plan) -> list[Recording]:
    places = {task: place for place, task in enumerate(plan.tasks)}
    return sorted(plan.recordings, key=lambda one: (places[one.task], one.side))


def decode_usable(decoded: Decoded, skips: Skips, workers: int, meter: Meter) -> Plan:
    """Decode every recording. Return the plan, made again without those that proved unusable."""
    while True:
        plan, failures = decoded.plan, {}
        waiting = [recording for recording in in_order(plan) if not decoded.path(recording).exists()]
        meter.show("prepare", "recordings", len(plan.recordings) - len(waiting), len(plan.recordings))
        with closing(decode_all(plan.deliver(waiting), decoded, workers)) as results:
            for recording, problem in meter.counting(results):
                if problem and plan.without:
                    failures[recording.source] = problem
                elif problem:
                    skips.add({recording.file or recording.source: str(problem)}, recording.known_damage)
        if not (failures and plan.without):
            skips.add(plan.skipped)
            return plan
        skips.add(unusable := lasting_reasons(failures))
        decoded = replace(decoded, plan=plan.without(unusable))


def decode_all(
    recordings: Iterable[Recording], decoded: Decoded, workers: int
) -> Generator[tuple[Recording, UnusableFile | None], None, None]:
    if decoded.plan.values:
        for recording in recordings:
            store(recording, decoded.path(recording))
            yield recording, None
        return
    started: deque[Recording] = deque()

    def job(recording: Recording) -> Callable[[], None]:
        started.append(recording)
        return partial(within, recording.seconds, partial(store, recording, decoded.path(recording)))

    for problem in outcomes(map(job, recordings), workers):
        yield started.popleft(), problem


def build(decoded: Decoded, folder: Path, skips: Skips, meter: Meter) -> Manifest:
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
    fingerprint = hashlib.sha256(repr(plan.tasks).encode())
    usable = [recording for recording in in_order(plan) if decoded.path(recording).exists()]
    statistics = ValueStatistics(decoded, usable, plan.values) if plan.values else None
    frame_shape, action_size = None, 0
    widths = defaultdict[str, set[int]](set)  # of each sensor

    def sequences(recordings: Iterable[Recording]) -> Iterator[tuple[str, FrameSequence]]:
        """Take note of each on its way to the shards."""
        nonlocal frame_shape, action_size
        for recording in recordings:
            for source, sequence in decoded.sequences(recording):
                sequence = statistics.cleaned(recording, sequence) if statistics else sequence
                frames, actions = sequence.frames, sequence.actions
                place = (recording.task, recording.side, sequence.validation, frames.shape)
                arrays = (one.tobytes() for one in (frames, actions, sequence.joined) if one is not None)
                dtype = frames.dtype.str if statistics else ""
                fingerprint.update(b"".join([repr(place).encode(), *arrays, dtype.encode()]))
                for name, rows in sequence.sensors.items():
                    fingerprint.update(repr((name, rows.shape, rows.dtype.str)).encode() + rows.tobytes())
                    widths[name].add(rows.shape[1])
                frame_shape = frames.shape[1:]
                action_size = action_size if actions is None else max(action_size, actions.shape[1])
                yield source, sequence

    meter.show("write", "shards", 0, len(usable))
    for (task, side), group in groupby(meter.counting(usable), key=lambda one: (one.task, one.side)):
        tasks[task].shards[side] = write_shards(folder / task / side, sequences(group))
    if frame_shape is None:
        wanted = f" for {', '.join(tasks)}" if tasks else ""  # a folder's tasks follow from its usable files
        raise UserError(f"No usable {plan.name} file was found{wanted}. {skips.cause()}Check --source.")
    if empty := [name for name, task in tasks.items() if not any(task.shards.values())]:
        warn(f"No usable file was found for {', '.join(empty)}. Check --source, or choose --tasks.")
    for task in tasks.values() if plan.standardise else ():
        training, held_out = index_side(folder, task, "train"), index_side(folder, task, "test")
        task.action_scale = action_scale(training, held_out, plan.action_names.get(task.name, []))
    if any(task.action_scale for task in tasks.values()):
        fingerprint.update(b"standardised")
    value_range, notes = None, plan.notes
    if statistics:
        value_range, notes = statistics.value_range(frame_shape[2]), [*notes, *statistics.notes()]
        fingerprint.update(repr((value_range.low, value_range.high)).encode())
        for task in tasks.values():
            statistics.describe(task)
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        name=plan.name,
        options=plan.options,
        fingerprint=fingerprint.hexdigest(),
        frame_shape=frame_shape,
        framing=plan.framing.fitted_to(frame_shape),
        by_person=plan.by_person,
        action_size=action_size,
        state_widths=tuple(sorted(widths["states"])),
        views=max(widths["views"], default=0),
        tasks=list(tasks.values()),
        skipped=[Skipped(source=source, reason=reason) for source, reason in sorted(skips.files)],
        value_range=value_range,
    )
    heads = {(one.task, one.source): (decoded.head(one), one.head.stride) for one in usable if one.head}
    search = FullSearch(Splits(folder, manifest), heads, meter)
    if (leaks := search.groups()) and skips.strict:
        raise UserError(f"{sentence(leaks[0], VIDEOS_SHOWN)} Keep one of them, or leave out --strict.")
    manifest.shared, manifest.notes = search.found, report(decoded, usable, notes, leaks)
    return manifest


def report(decoded: Decoded, usable: list[Recording], notes: list[str], leaks: list[list[str]]) -> list[str]:
    """Print what the user should know of the data. Return what the manifest keeps of it."""
    plan, losses = decoded.plan, defaultdict(list)
    for recording in usable:
        for clause in decoded.losses(recording):
            losses[clause].append(recording.file or recording.source)
    warnings = plan.warnings + [f"{some(names)}: {clause.rstrip('.')}." for clause, names in losses.items()]
    for remark in (*plan.remarks, *notes):
        say(remark)
    for warning in (*warnings, *(sentence(leak, VIDEOS_SHOWN) for leak in leaks[:LEAKS_SHOWN])):
        warn(warning)
    if len(leaks) > LEAKS_SHOWN:
        warn(f"{len(leaks) - LEAKS_SHOWN:,} more such groups are named in the notes of {MANIFEST}.")
    if leaks and not plan.scores_leaks:
        say("A run does not score the clips that share moving frames with its training.")
    return [*notes, *warnings, *map(sentence, leaks)]


def publish(manifest: Manifest, staging: Path, out: Path) -> None:
    """Move whole shards into place, and the manifest last: without one, a folder is not prepared data."""
    earlier = [Path(MANIFEST)]
    with suppress(UserError):  # there is none, or --overwrite replaces one that cannot be read
        earlier += read_manifest(out).shard_paths()
    for path in earlier:
        (out / path).unlink(missing_ok=True)
    for path in manifest.shard_paths():
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        (staging / path).replace(out / path)
    manifest.write(out)
