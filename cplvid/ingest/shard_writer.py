"""Writing shards with webdataset, so that the same input gives the same bytes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cplvid.data.manifest import Shard, checksum
from cplvid.ingest.plan import FrameSequence

if TYPE_CHECKING:
    from webdataset import TarWriter

SHARD_BYTES = 128 * 2**20


def write_shards(folder: Path, sequences: Iterable[tuple[str, FrameSequence]]) -> list[Shard]:
    """Write (source, sequence) pairs as they come, starting a new tar whenever one is full."""
    shards: list[Shard] = []
    sequences, keys = iter(sequences), count()
    for first in sequences:
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"shard-{len(shards):05d}.tar"
        samples = frames = size = 0
        with writing_tar(path) as tar:
            for source, sequence in chain([first], sequences):
                size += tar.write(sample(next(keys), source, sequence))
                samples += 1
                frames += len(sequence.frames)
                if size >= SHARD_BYTES:
                    break
        shards.append(Shard(file=path.name, samples=samples, frames=frames, sha256=checksum(path)))
    return shards


@contextmanager
def writing_tar(path: Path) -> Iterator["TarWriter"]:
    from webdataset import TarWriter  # here, as it imports torch

    # It is given an open file, since it would run a name that starts with `pipe:`.
    with path.open("wb") as file, TarWriter(file, user="", group="", mtime=0) as tar:
        yield tar


def sample(number: int, source: str, sequence: FrameSequence) -> dict[str, object]:
    arrays = {"frames.npy": sequence.frames, "actions.npy": sequence.actions, "joined.npy": sequence.joined}
    arrays |= {f"{name}.npy": one for name, one in sequence.sensors.items()}
    return {
        "__key__": f"{number:08d}",  # not the source, because a dot in a key would merge samples
        "json": {"source": source, "first_frame": sequence.first_frame, "validation": sequence.validation},
        **{name: np.ascontiguousarray(array) for name, array in arrays.items() if array is not None},
    }
