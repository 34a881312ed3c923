"""Recordings that have been decoded, each in a tar of its own, so that a stopped `prepare` can go on."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cplvid.core.files import atomic
from cplvid.data.plan import Plan, Recording, Stretch
from cplvid.data.shards import encode, index_shard, writing_tar


@dataclass(frozen=True)
class Decoded:
    plan: Plan
    kept: Path  # outlives a stop
    passing: Path  # for recordings with no stamp, of which nobody could tell whether they have changed

    def path(self, recording: Recording) -> Path:
        identity = (self.plan.name, self.plan.options, recording.task, recording.side, recording.source)
        key = hashlib.sha256(repr((identity, recording.stamp)).encode()).hexdigest()
        return (self.passing if recording.stamp is None else self.kept) / key

    def stretches(self, recording: Recording) -> Iterator[tuple[str, Stretch]]:
        for one in index_shard(self.path(recording)):
            actions = None if one.actions is None else one.actions.whole()
            joined = one.joined.whole() if one.joined is not None and self.plan.standardise else None
            stretch = Stretch(one.frames.whole(), actions, one.first_frame, one.validation, joined=joined)
            yield one.source, stretch


def store(read: Callable[[], Iterable[Stretch]], source: str, path: Path) -> list[Stretch]:
    """Runs in a worker, and holds one stretch at a time. If the last cannot be read, none is stored."""
    with atomic(path) as partial, writing_tar(partial) as tar:
        for key, stretch in enumerate(read()):
            tar.write({"__key__": f"{key:08d}", **encode(source + stretch.view, stretch)})
    return []
