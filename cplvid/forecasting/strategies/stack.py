"""Several strategies as one, as in `cpl-base+ewc+rehearsal`.

The stack inherits from each of its parts, so they share one model and one `self`. Losses add up, because
each `forward` adds to its `super()`'s. The hooks of an event run for every part, from left to right.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import Any, ClassVar

from cplvid.core.errors import UserError
from cplvid.data.clips import Clips
from cplvid.forecasting.strategies.base import Strategy

EVENTS = ("add_task_modules", "begin_task", "after_backward", "after_step", "end_task")


class Stack(Strategy):
    parts: ClassVar[Sequence[type[Strategy]]]

    def batches(self, real: Clips, step: int) -> Iterable[Clips]:
        """A part's last batch is the real one, which it may have changed. The next part is handed that."""
        for part in self.parts:
            *extra, real = part.batches(self, real, step)
            yield from extra
        yield real


def stacked(parts: Sequence[type[Strategy]]) -> type[Strategy]:
    if len(parts) < 2:
        return parts[0] if parts else Strategy
    if alone := [part.__name__ for part in parts if not part.stacks]:
        raise UserError(f"{alone[0]} does not stack with other strategies. Name it alone.")
    for one, other in combinations(parts, 2):
        if (set(one.__mro__) & set(other.__mro__)) - set(Strategy.__mro__):
            raise UserError(f"{one.__name__} and {other.__name__} share a class, so they cannot stack.")
    # A fence follows each part, so that its `super()` hook does not run the next part's a second time.
    fence = {name: getattr(Strategy, name) for name in (*EVENTS, "batches")}
    bases = [base for part in parts for base in (part, type("Fence", (Strategy,), fence))]
    hooks = {name: for_each_part(name) for name in EVENTS}
    return type("+".join(part.__name__ for part in parts), (Stack, *bases), {"parts": parts, **hooks})


def for_each_part(event: str) -> Callable[..., None]:
    def hook(stack: Stack, *arguments: Any) -> None:
        for part in stack.parts:
            getattr(part, event)(stack, *arguments)

    return hook
