"""Storing a long video as several sequences, so that it is never all in memory."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from cplvid.data.manifest import Framing
from cplvid.ingest.actions.files import between, joined
from cplvid.ingest.plan import FrameSequence

SEQUENCE_BYTES = 32 * 2**20


def in_pieces(
    frames: Iterable[tuple[int, NDArray[np.uint8]]],
    actions: NDArray[np.float32] | None,
    stride: float,
    framing: Framing,
    clip_length: int,
    losses: Collection[str],
) -> Iterator[FrameSequence]:
    """Take the kept frames with their numbers in the source. With a `stride`, the actions are also joined.

    The pieces overlap so that each clip lies in exactly one.
    """
    longest = max(SEQUENCE_BYTES // framing.rgb_bytes, 2 * clip_length)
    held: dict[int, NDArray[np.uint8]] = {}
    first = 0

    def piece() -> FrameSequence:
        leading = None if actions is None else between(actions, [*held])
        both = joined(actions, [*held], stride) if actions is not None and stride else None
        return FrameSequence(np.stack([*held.values()]), leading, first, joined=both, losses=losses)

    for number, frame in frames:
        held[number] = frame
        if len(held) == longest:
            yield piece()
            first, held = first + longest + 1 - clip_length, dict([*held.items()][1 - clip_length :])
    if len(held) >= clip_length:
        yield piece()
