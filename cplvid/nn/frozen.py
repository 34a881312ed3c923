"""A copy of a network that no longer learns."""

from copy import deepcopy
from typing import Any, Generic, Self, TypeVar

from torch import nn

Network = TypeVar("Network", bound=nn.Module)


class Frozen(nn.Module, Generic[Network]):
    """A copy, as `.network`, that takes no gradient and stays in evaluation mode when its owner trains."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = deepcopy(network).requires_grad_(False).eval()

    def forward(self, *inputs: Any, **options: Any) -> Any:
        return self.network(*inputs, **options)

    def train(self, mode: bool = True) -> Self:
        return self
