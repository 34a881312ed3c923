"""A robot's states, of which row t was recorded with frame t."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

STATE_WORDS = ("state", "states")


def as_states(table: ArrayLike) -> NDArray[np.float32]:
    """Shape (frames, S). Raise `ValueError` with a clause on any fault."""
    array = np.asanyarray(table)
    if array.dtype.kind not in "fiub" or array.ndim not in (1, 2) or not array.size:
        raise ValueError(f"they should be frames x numbers, and are {array.dtype} of shape {array.shape}")
    with np.errstate(over="ignore"):
        states = np.ma.filled(array.astype(np.float32), np.nan).reshape(len(array), -1)
    if not (finite := np.isfinite(states).all(1)).all():
        raise ValueError(f"the state of frame {finite.argmin()} is not a number")
    return states
