"""Recordings that have been decoded, each in a tar of its own, so that a stopped `prepare` can go on."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cplvid.core.files import atomic
from cplvid.data.shards import StoredArray, index_shard
from cplvid.ingest.plan import FrameSequence, Plan, Recording
from cplvid.ingest.shard_writer import sample, writing_tar

LOSSES, HEAD = ".json", ".opening"  # the suffixes of what lies beside a tar


@dataclass(frozen=True)
class Decoded:
    plan: Plan
    kept: Path  # survives an interrupted command
    passing: Path  # for recordings with no stamp, whose changes cannot be detected

    def path(self, recording: Recording) -> Path:
        identity = (self.plan.name, self.plan.options, recording.task, recording.source + recording.part)
        key = hashlib.sha256(repr((identity, recording.stamp)).encode()).hexdigest()
        return (self.passing if recording.stamp is None else self.kept) / key

    def sequences(self, recording: Recording) -> Iterator[tuple[str, FrameSequence]]:
        for one in index_shard(self.path(recording)):
            stored = one.actions, one.states, one.views
            actions, states, views = (None if array is None else array.whole() for array in stored)
            joined = one.joined.whole() if one.joined is not None and self.plan.standardise else None
            frames, validation = one.frames.whole(), one.validation or recording.validation
            yield (
                one.source,
                FrameSequence(
                    frames, actions, one.first_frame, validation, joined=joined, states=states, views=views
                ),
            )

    def losses(self, recording: Recording) -> list[str]:
        path = self.path(recording).with_suffix(LOSSES)
        return json.loads(path.read_bytes()) if path.exists() else []

    def head(self, recording: Recording) -> StoredArray:
        [stored] = index_shard(self.path(recording).with_suffix(HEAD))
        return stored.frames


def store(recording: Recording, path: Path) -> None:
    """Runs in a worker, and holds one sequence at a time. If the last cannot be read, none is stored."""
    losses = []
    with atomic(path) as partial, writing_tar(partial) as tar:
        for key, sequence in enumerate(recording.read()):
            tar.write(sample(key, recording.source + sequence.view, sequence))
            losses.append(sequence.losses)
        # These come before the tar, whose presence says that the recording is done.
        if clauses := sorted({clause for each in losses for clause in each}):
            with atomic(path.with_suffix(LOSSES)) as beside:
                beside.write_text(json.dumps(clauses))
        if recording.head:
            with atomic(path.with_suffix(HEAD)) as beside, writing_tar(beside) as head:
                head.write(sample(0, recording.source, FrameSequence(recording.head.read())))
