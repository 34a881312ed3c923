"""Random draws that are seeded for each clip, so that a forecast does not depend on its batch."""

import hashlib
from dataclasses import dataclass

import torch
from torch import Tensor

from cplvid.core.device import to_device
from cplvid.core.tape import drawn

WORD = 2**32 - 1


def stable_seed(*parts: object) -> int:
    """Return a 32-bit number that depends on the parts alone, in every process."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


def seed_step(seed: int, device: torch.device) -> None:
    """`torch.manual_seed` also seeds each kind of GPU that is absent, and formats a traceback for each."""
    torch.default_generator.manual_seed(seed)
    if device.type in ("cuda", "mps"):
        getattr(torch, device.type).manual_seed(seed)


def scramble(words: Tensor) -> Tensor:
    """Hash 32-bit words that are held as int64, which the products cannot overflow."""
    for _ in range(2):
        words = ((words >> 16) ^ words) * 0x45D9F3B & WORD
    return (words >> 16) ^ words


@dataclass(frozen=True)
class Noise:
    """Named draws for each clip. A key and a name fix the numbers; a longer draw extends a shorter."""

    keys: Tensor  # (B,) int64

    @classmethod
    def fresh(cls, clips: int) -> "Noise":
        """Draw keys from torch's global generator, which every training step seeds."""
        return cls(torch.randint(WORD, (clips,)))

    @classmethod
    def fresh_on(cls, clips: int, device: torch.device) -> "Noise":
        """Draw the same keys for the device, and anew for each replay of a step's graph."""
        return cls(drawn(lambda: cls.fresh(clips).keys, device))

    def __getitem__(self, clips: slice | Tensor) -> "Noise":
        return Noise(self.keys[clips])

    def to(self, device: torch.device) -> "Noise":
        return Noise(to_device(self.keys, device))

    def fork(self, name: str) -> "Noise":
        """Return noise for the same clips that is independent of this."""
        return Noise(scramble(self.keys ^ stable_seed(name)))

    def uniform(self, name: str, *shape: int, row: int = 0) -> Tensor:
        """Return numbers strictly between 0 and 1. Shape (B, *shape), as that `row` of a longer draw."""
        count = torch.Size(shape).numel()
        places = torch.arange(row * count, (row + 1) * count, device=self.keys.device)
        words = scramble(self.fork(name).keys[:, None] ^ scramble(places))
        return (((words >> 9) + 0.5) / 2**23).reshape(len(self.keys), *shape)

    def normal(self, name: str, *shape: int, row: int = 0) -> Tensor:
        return 2**0.5 * torch.erfinv(2 * self.uniform(name, *shape, row=row) - 1)
