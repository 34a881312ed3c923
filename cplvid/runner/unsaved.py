"""Refusing a user's method that keeps data which no checkpoint holds and no cost counts.

It may hold constants, which have not changed since it was built, and caches, which a copy of it makes again
from a checkpoint. The contract check finds the caches, and the runner then lets no other data pass.
"""

import re
from collections.abc import Callable

import torch
from torch import Tensor, nn

from cplvid.core.errors import UserError
from cplvid.runner.holdings import Holdings, Search, place_of

# Single numbers at one place are taken for a log, until there are more than so many and so many a step.
LOGGED, LOGGED_A_STEP = 1000, 100
# The globals and class attributes that were seen to cache constants. They last as long as the process does.
SHARED_CACHES: set[str] = set()


class Unsaved:
    """The data that a method has gained outside its `state_dict` since this was made."""

    def __init__(self, state: nn.Module, method: str) -> None:
        self.state, self.method, self.start = state, method, Search(state, method)

    def gained(self, steps: int) -> tuple[dict[str, Tensor], set[str]]:
        """Return the instance's data by path, and the places of any that all instances share."""
        now = Search(self.state, self.method)
        shared = set(map(place_of, changed(self.start.shared, now.shared, steps)))
        return changed(self.start.own, now.own, steps), shared - SHARED_CACHES

    def beyond(self, caches: set[str], steps: int) -> set[str]:
        own, shared = self.gained(steps)
        return set(map(place_of, own)) - caches | shared

    def find_shared_caches(self, forecast: Callable[[], object]) -> None:
        """A cache of constants is filled by one call, and stays as it is on other random input."""
        filled = []
        for _ in range(2):
            since = Unsaved(self.state, self.method)
            forecast()
            filled.append(since.gained(0)[1])
        SHARED_CACHES.update(filled[0] - filled[1])

    def refuse_queues(self, copy: "Unsaved") -> None:
        """Compare with the copy after one step, before a short queue of batches has filled in both."""
        own, rebuilt = self.gained(0)[0], copy.gained(0)[0]
        self.refuse_lost({path: own[path] for path in own.keys() & rebuilt}, rebuilt)

    def caches_by(self, copy: "Unsaved", steps: int) -> set[str]:
        """Return the places of the caches, given a copy that loaded its checkpoint and then did as it did."""
        (own, shared), rebuilt = self.gained(steps), copy.gained(steps)[0]
        self.refuse(shared)
        self.refuse_lost(own, rebuilt)
        return set(map(place_of, rebuilt))

    def refuse_lost(self, own: dict[str, Tensor], rebuilt: dict[str, Tensor]) -> None:
        # A GPU adds numbers up in no fixed order, and a few steps magnify that.
        tolerance = 1e-4 if all(one.is_cpu for one in self.state.parameters()) else 0.1
        lost = {path for path in own if path not in rebuilt or not alike(own[path], rebuilt[path], tolerance)}
        # A module's frozen copy may hold a stale copy of what the module itself is seen to make again.
        whole = set(map(module_and_place, own)) - set(map(module_and_place, lost))
        self.refuse(set(map(place_of, lost)) - {place for _, place in whole})

    def hint(self) -> str:
        """Name what may be the cause, if a method does not go on alike from its checkpoint."""
        places = self.beyond(set(), 0)
        return f"No checkpoint holds {shortest(places)}. " if places else ""

    def refuse(self, places: set[str]) -> None:
        if places:
            raise UserError(
                f"{self.method} fails the contract check: {shortest(places)} holds data that is neither "
                "saved nor counted. Keep it in a buffer from `register_buffer`, or in control in an "
                "EpisodeBuffer that is an attribute. Drop what is not needed again, keep a task's `index` "
                "in place of the task, and log plain numbers, as `.tolist()` gives them."
            )


def shortest(places: set[str]) -> str:
    names = sorted(re.split(r"[\[<]", place.removeprefix("self."))[0] for place in places)
    return f"`{min(names, key=len)}`"


def module_and_place(path: str) -> tuple[str, str]:
    return path.rpartition("\n")[0], place_of(path)


def changed(before: Holdings, now: Holdings, steps: int) -> dict[str, Tensor]:
    arrays = {
        path: sample
        for path, sample in now.arrays.items()
        if len(sample) and not (path in before.arrays and alike(sample, before.arrays[path], 0))
    }
    more, most = now.numbers - before.numbers, LOGGED + LOGGED_A_STEP * steps
    return arrays | {place: torch.tensor([count]) for place, count in more.items() if count > most}


def alike(a: Tensor, b: Tensor, tolerance: float) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if not (a.is_floating_point() or a.is_complex()):
        return a.equal(b)
    scale = float(a.abs().nan_to_num(posinf=0).max())
    return a.allclose(b, tolerance, tolerance * scale, equal_nan=True)
