"""The packed experts, and which of them answers for each task."""

import torch
from torch import Tensor, nn

from cplvid.forecasting.strategies.experts.packed import PackedWeights
from cplvid.posterior.target import Target

LIVE = -1  # the slot of the expert that is the model itself


class ExpertStore:
    """Edits a strategy's packed weights, and the buffers that `target` keeps for each expert."""

    def __init__(self, model: nn.Module, target: Target, packed: PackedWeights, slots: list[int]) -> None:
        self.model, self.target, self.packed = model, target, packed
        self.slots = slots  # of each task

    def save(self) -> None:
        """Pack a copy of the model, and assign the live model's tasks to it."""
        self.reassign(LIVE, len(self.packed))
        self.packed.append(self.target.origin(self.model))
        self.target.add_task(self.model)

    def load(self, slot: int) -> None:
        """Unpack an expert into the model, and free its slot."""
        self.target.load(self.model, self.packed.unpacked(slot), slot)
        self.discard(slot, successor=LIVE)

    def merge_closest(self, separations: Tensor, average: bool) -> None:
        """The two experts whose tasks are most alike become one: the newer, or the mean of both."""
        member = (torch.arange(len(self.packed))[:, None] == torch.tensor(self.slots)).float()
        shares = member / (sizes := member.sum(1, keepdim=True))
        distances = (shares @ separations.cpu() @ shares.T).fill_diagonal_(torch.inf)
        older, newer = sorted(divmod(int(distances.argmin()), len(distances)))
        if average:
            weight = float(sizes[older] / (sizes[older] + sizes[newer]))
            self.packed.replace(newer, self.packed.unpacked(newer).lerp(self.packed.unpacked(older), weight))
        self.discard(older, successor=newer)

    def discard(self, slot: int, successor: int) -> None:
        self.reassign(slot, successor)
        self.slots = [one - (one > slot) for one in self.slots]
        for module in (self.packed, self.target):
            for name, table in list(module.named_buffers()):
                setattr(module, name, torch.cat([table[:slot], table[slot + 1 :]]))

    def reassign(self, old: int, new: int) -> None:
        self.slots = [new if one == old else one for one in self.slots]
