"""One optimiser for all of an agent's networks: Adam, or for chosen matrices Muon (Jordan et al., 2024).

torch's own Muon works in bf16, which is very slow on most CPUs, and cannot share a checkpoint with Adam.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from cplvid.control.agent import Network

MOMENTUM = 0.9
WEIGHT_DECAY = 0.05  # of Muon's matrices, whose steps do not shrink as they converge
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.775, 2.0315), 5
ADAM_STEP = 0.2  # about the root mean square of Adam's steps, so that one learning rate suits both
NARROWEST = 8  # an output layer with fewer rows is left to Adam


def orthogonalised(matrix: Tensor) -> Tensor:
    """Bring the singular values near 1, and keep the singular vectors."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    (a, b, c), matrix = NEWTON_SCHULZ, matrix / (matrix.norm() + 1e-12)

    def factor_for(gram: Tensor) -> Tensor:
        factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal().add_(a)
        return factor

    if matrix.shape[1] < 2 * matrix.shape[0]:
        for _ in range(ITERATIONS):
            matrix = factor_for(matrix @ matrix.T) @ matrix
        return matrix
    # The same steps, taken on a wide matrix's small Gram matrix.
    product = factor = factor_for(gram := matrix @ matrix.T)
    for _ in range(ITERATIONS - 1):
        factor = factor_for(gram := factor @ gram @ factor)
        product = factor @ product
    return product @ matrix


def matrices(network: nn.Module) -> list[nn.Parameter]:
    kinds = nn.Linear, nn.GRUCell, nn.Conv2d, nn.ConvTranspose2d
    layers = [layer for layer in network.modules() if isinstance(layer, kinds)]
    weights = [weight for layer in layers for weight in layer.parameters() if weight.dim() > 1]
    return [weight for weight in weights if min(weight.flatten(1).shape) >= NARROWEST]


class AgentOptimiser(torch.optim.Optimizer):
    def __init__(self, networks: Iterable[Network], epsilon: float) -> None:
        groups = []
        for network in networks:
            chosen = matrices(network.module) if network.muon else []
            rest = [weight for weight in network.weights() if not any(weight is one for one in chosen)]
            groups.append({"params": chosen, "lr": network.learning_rate, "muon": True})
            groups.append({"params": rest, "lr": network.learning_rate, "muon": False})
        super().__init__(groups, {"eps": epsilon, "fused": True})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                (self.muon_step if group["muon"] else self.adam_step)(weights, group)

    def state_of(self, weight: Tensor, name: str) -> Tensor:
        if name not in self.state[weight]:
            self.state[weight][name] = weight.new_zeros(() if name == "step" else weight.shape)
        return self.state[weight][name]

    def muon_step(self, weights: list[Any], group: dict[str, Any]) -> None:
        for weight in weights:
            momentum = self.state_of(weight, "momentum").lerp_(weight.grad, 1 - MOMENTUM)
            direction = orthogonalised(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
            weight.mul_(1 - group["lr"] * WEIGHT_DECAY)
            step_size = group["lr"] * ADAM_STEP * max(direction.shape) ** 0.5
            if isinstance(step_size, Tensor):  # as an `alpha`, it would be read back
                weight.addcmul_(direction.view_as(weight), step_size, value=-1)
            else:
                weight.sub_(direction.view_as(weight), alpha=step_size)

    def adam_step(self, weights: list[Any], group: dict[str, Any]) -> None:
        means, squares, steps = (
            [self.state_of(one, name) for one in weights] for name in ("mean", "square", "step")
        )
        options: dict[str, Any] = {"beta1": MOMENTUM, "beta2": 0.999, "weight_decay": 0}
        options |= {"amsgrad": False, "maximize": False, "fused": True}
        gradients = [weight.grad for weight in weights]
        adam(weights, gradients, means, squares, [], steps, lr=group["lr"], eps=group["eps"], **options)
