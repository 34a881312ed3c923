"""Copies of a network's weights, quantised to 8 bits in blocks."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BLOCK = 64  # weights that share a scale
LEVELS = 127  # on either side of zero


class PackedWeights(nn.Module):
    """A weight is a signed byte times its block's scale. No block spans two tensors."""

    codes: Tensor  # (copies, blocks, BLOCK)
    scales: Tensor  # (copies, blocks, 1)

    def __init__(self, shapes: Iterable[tuple[int, ...]]) -> None:
        super().__init__()
        self.sizes = [math.prod(shape) for shape in shapes]
        self.padded = [BLOCK * math.ceil(size / BLOCK) for size in self.sizes]
        blocks = sum(self.padded) // BLOCK
        self.register_buffer("codes", torch.empty(0, blocks, BLOCK, dtype=torch.int8))
        self.register_buffer("scales", torch.empty(0, blocks, 1))

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def bytes_per_copy(self) -> int:
        return self.codes.shape[1] * (BLOCK + self.scales.itemsize)

    def append(self, flat: Tensor) -> None:
        """Add a copy of the tensors that are concatenated in `flat`."""
        codes, scales = self.quantised(flat)
        self.codes, self.scales = torch.cat([self.codes, codes[None]]), torch.cat([self.scales, scales[None]])

    def replace(self, copy: int, flat: Tensor) -> None:
        self.codes[copy], self.scales[copy] = self.quantised(flat)

    def quantised(self, flat: Tensor) -> tuple[Tensor, Tensor]:
        tensors = [F.pad(one, (0, -len(one) % BLOCK)) for one in flat.split(self.sizes)]
        blocks = torch.cat(tensors).view(-1, BLOCK).to(self.scales.dtype)
        scales = blocks.abs().amax(1, keepdim=True) / LEVELS
        return torch.where(scales > 0, blocks / scales, 0).round().to(torch.int8), scales

    def unpacked(self, copy: int | Tensor) -> Tensor:
        tensors = (self.codes[copy] * self.scales[copy]).flatten().split(self.padded)
        return torch.cat([one[:size] for one, size in zip(tensors, self.sizes, strict=True)])
