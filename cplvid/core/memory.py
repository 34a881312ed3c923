"""Saying what to lower when memory runs out."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from cplvid.core.errors import UserError
from cplvid.core.sizes import FrameSize, sides, spelled

LARGE_FRAME = 128  # pixels a side: twice the recipes' largest


class OutOfMemory(UserError):
    pass


def is_lack_of_memory(error: BaseException | None) -> bool:
    if isinstance(error, UserError):  # as one that explains a failure in a user's class
        return not isinstance(error, OutOfMemory) and is_lack_of_memory(error.__cause__)
    # The allocators of the CPU and of MPS raise a plain RuntimeError.
    says_so = "DefaultCPUAllocator" in str(error) or "out of memory" in str(error)
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or says_so


@contextmanager
def explaining_lack_of_memory(frame_size: FrameSize | None = None) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, UserError) as error:
        if not is_lack_of_memory(error):
            raise
        raise OutOfMemory(f"Out of memory. {advice(frame_size or 0)}") from error


def advice(frame_size: FrameSize) -> str:
    batches = (
        "While scoring, lower evaluation.batch_size with --set; while training, speed.clips_per_pass or "
        "speed.resident_bytes. The run then resumes. In a control recipe, lower the agent's buffer_frames "
        "or batch_size, and start again with --overwrite."
    )
    if (pixels := math.prod(sides(frame_size))) <= LARGE_FRAME**2:
        return batches
    return (
        f"Frames of {spelled(frame_size)} take {pixels / 64**2:,.0f} times the memory of 64x64. "
        "Lower frame_size with --set, or for arrays with `prepare --frame-size`, and start again with "
        f"--overwrite. If they must be so large: {batches}"
    )
