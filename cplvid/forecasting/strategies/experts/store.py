"""The packed experts, and which of them answers for each task."""

import torch
from torch import Tensor, nn

from cplvid.forecasting.strategies.packed import PackedWeights
from cplvid.posterior.target import Target

LIVE = -1  # the slot of the expert that is the model itself


class Shelf:
    """It rearranges its owner's packed weights, and the buffers that `target` keeps beside each."""

    def __init__(self, model: nn.Module, target: Target, packed: PackedWeights, slots: list[int]) -> None:
        self.model, self.target, self.packed = model, target, packed
        self.slots = slots  # of each task

    def put_away(self) -> None:
        """Pack a copy of the model, for the tasks that it answers for."""
        self.move(LIVE, len(self.packed))
        self.packed.append(self.target.origin(self.model))
        self.target.add_task(self.model)

    def take_out(self, slot: int) -> None:
        self.target.load(self.model, self.packed.unpacked(slot), slot)
        self.discard(slot, heir=LIVE)

    def join_closest(self, separations: Tensor, average: bool) -> None:
        """The two experts whose tasks are most alike become one: the newer, or the mean of both."""
        member = (torch.arange(len(self.packed))[:, None] == torch.tensor(self.slots)).float()
        shares = member / (sizes := member.sum(1, keepdim=True))
        apart = (shares @ separations.cpu() @ shares.T).fill_diagonal_(torch.inf)
        older, newer = sorted(divmod(int(apart.argmin()), len(apart)))
        if average:
            weight = float(sizes[older] / (sizes[older] + sizes[newer]))
            self.packed.replace(newer, self.packed.unpacked(newer).lerp(self.packed.unpacked(older), weight))
        self.discard(older, heir=newer)

    def discard(self, slot: int, heir: int) -> None:
        self.move(slot, heir)
        self.slots = [one - (one > slot) for one in self.slots]
        for module in (self.packed, self.target):
            for name, table in list(module.named_buffers()):
                setattr(module, name, torch.cat([table[:slot], table[slot + 1 :]]))

    def move(self, old: int, new: int) -> None:
        self.slots = [new if one == old else one for one in self.slots]
