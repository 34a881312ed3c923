"""Several strategies as one, as in `cpl-base+ewc+rehearsal`.

The stack inherits from each of its parts, so they share one model and one `self`. Losses add up, because
each `forward` adds to its `super()`'s. The hooks of an event run for every part, from left to right.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import Any, ClassVar

from cplvid.core.errors import UserError
from cplvid.data.clips import Clips
from cplvid.forecasting.strategies.base import Strategy, overrides

EVENTS = ("add_task_modules", "begin_task", "after_backward", "after_step", "end_task")


class Stack(Strategy):
    parts: ClassVar[Sequence[type[Strategy]]]

    def batches(self, real: Clips, step: int, first: int = 0) -> Iterable[Clips]:
        """Hand the real batch from part to part. If a part replaces it, its last batch is handed on."""
        if first == len(self.parts):
            yield real
            return
        made = list(self.parts[first].batches(self, real, step))
        stand_ins = [batch for batch in made if batch is real] or made[-1:]
        for batch in made:
            yield from Stack.batches(self, batch, step, first + 1) if batch is stand_ins[0] else [batch]


def stacked(parts: Sequence[type[Strategy]]) -> type[Strategy]:
    if len(parts) < 2:
        return parts[0] if parts else Strategy
    if alone := [one.__name__ for one in parts if one.takes_all_tasks or not getattr(one, "stacks", True)]:
        raise UserError(f"{alone[0]} does not stack with other strategies. Name it alone.")
    for one, other in combinations(parts, 2):
        if (set(one.__mro__) & set(other.__mro__)) - set(Strategy.__mro__):
            raise UserError(f"{one.__name__} and {other.__name__} share a class, so they cannot stack.")
        if all(overrides(part, "predict", "predict_under_each_task") for part in (one, other)):
            raise UserError(
                f"{one.__name__} and {other.__name__} both change `predict`, so they cannot stack."
            )
    # A fence class follows each part in the MRO, so that its `super()` hook stops before the next part.
    fence = {name: getattr(Strategy, name) for name in (*EVENTS, "batches")}
    bases = [base for part in parts for base in (part, type("Fence", (Strategy,), fence))]
    hooks = {name: for_each_part(name) for name in EVENTS}
    return type("+".join(part.__name__ for part in parts), (Stack, *bases), {"parts": parts, **hooks})


def for_each_part(event: str) -> Callable[..., None]:
    def hook(stack: Stack, *arguments: Any) -> None:
        for part in stack.parts:
            getattr(part, event)(stack, *arguments)

    return hook
