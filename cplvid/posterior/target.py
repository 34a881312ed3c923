"""Running a network with weights from a flat vector."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call


def named_views(flat: Tensor, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Tensor]:
    parts = flat.split([math.prod(shape) for shape in shapes.values()])
    return {name: part.view(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}


def slots_of(network: nn.Module) -> dict[str, str]:
    """Map each name of a tensor, tied ones included, to its first. A module used twice counts once."""
    first = {id(one): name for name, one in (*network.named_parameters(), *network.named_buffers())}
    return {
        slot: first[id(one)]
        for prefix, module in network.named_modules()
        for named in (module.named_parameters, module.named_buffers)
        for slot, one in named(prefix, recurse=False, remove_duplicate=False)
    }


class Target(nn.Module):
    """The vector holds every weight that requires a gradient. Buffers, as BatchNorm's, are kept by task.

    As with `torch.func`, the network is an argument of each call, so that it is not saved twice.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.shapes = {
            name: tuple(one.shape) for name, one in network.named_parameters() if one.requires_grad
        }
        if not self.shapes:
            raise ValueError("The network has no weight that requires a gradient.")
        self.slots, saved = slots_of(network), network.state_dict()
        self.kept = [name for name, _ in network.named_buffers() if name in saved]
        for name in self.kept:
            self.register_buffer(name.replace(".", "/"), saved[name].new_empty(0, *saved[name].shape))

    def origin(self, network: nn.Module) -> Tensor:
        """Return the network's current weights as a vector."""
        return torch.cat([network.get_parameter(name).detach().flatten() for name in self.shapes])

    def weights(self, network: nn.Module, flat: Tensor) -> dict[str, Tensor]:
        parts, own = named_views(flat, self.shapes), dict(network.named_parameters(remove_duplicate=False))
        return {name: part.to(own[name].dtype) for name, part in parts.items()}

    def add_task(self, network: nn.Module) -> None:
        for name, (key, table) in zip(self.kept, list(self.named_buffers()), strict=True):
            setattr(self, key, torch.cat([table, network.get_buffer(name)[None]]))

    @torch.no_grad()
    def load(self, network: nn.Module, flat: Tensor, task: int) -> None:
        """Copy the vector and that task's buffers into the network."""
        for name, weight in self.weights(network, flat).items():
            network.get_parameter(name).copy_(weight)
        for name, table in zip(self.kept, self.buffers(), strict=True):
            network.get_buffer(name).copy_(table[task])

    def tensors(self, network: nn.Module, flat: Tensor, task: int) -> dict[str, Tensor]:
        """Return the vector's weights and that task's buffers, by name."""
        buffers = {name: table[task] for name, table in zip(self.kept, self.buffers(), strict=True)}
        return self.weights(network, flat) | buffers

    def forward(self, network: nn.Module, flat: Tensor, task: int, *inputs: Any, **named: Any) -> Any:
        tensors = self.tensors(network, flat, task)
        # torch's own tying would leave these tensors in a module that is used twice.
        placed = {slot: tensors[name] for slot, name in self.slots.items() if name in tensors}
        output = functional_call(network, placed, inputs, named, tie_weights=False)
        for name in self.kept:
            if placed[name] is not tensors[name]:  # the network assigned to it
                tensors[name].copy_(placed[name].detach())
        return output


class LowRankTarget(Target):
    """The vector holds changes to the network's own weights: low-rank factors, where those are smaller."""

    def __init__(self, network: nn.Module, rank: int) -> None:
        super().__init__(network)
        self.parts: dict[str, tuple[int, ...]] = {}
        for name, shape in self.shapes.items():
            rows, columns = math.prod(shape[:1]), math.prod(shape[1:])
            if rank * (rows + columns) < rows * columns:
                self.parts |= {f"{name} left": (rows, rank), f"{name} right": (rank, columns)}
            else:
                self.parts[name] = shape

    def origin(self, network: nn.Module) -> Tensor:
        """Return a change of zero. One factor is random, or neither would have a gradient."""
        parts = [
            torch.randn(shape) / math.sqrt(shape[1]) if name.endswith(" right") else torch.zeros(shape)
            for name, shape in self.parts.items()
        ]
        return torch.cat([part.flatten() for part in parts]).to(next(network.parameters()))

    def weights(self, network: nn.Module, flat: Tensor) -> dict[str, Tensor]:
        parts, weights = named_views(flat, self.parts), {}
        for name, shape in self.shapes.items():
            change = parts[name] if name in parts else parts[f"{name} left"] @ parts[f"{name} right"]
            weights[name] = network.get_parameter(name) + change.view(shape)
        return weights
