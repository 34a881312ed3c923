"""The reference implementation: the textbook equations that the tests and `bench` hold the models to."""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.core.noise import Noise
from cplvid.forecasting.models.base import Progress, Rollout
from cplvid.forecasting.models.layers.convolution import Pointwise
from cplvid.forecasting.models.layers.st_lstm import (
    FORGET_BIAS,
    CellState,
    Prepared,
    SlimSTLSTMCell,
    STLSTMCell,
)
from cplvid.forecasting.models.layers.warping import Enlarge
from cplvid.forecasting.models.losses import forcing_chance
from cplvid.forecasting.models.mixture.conditioning import TiledConditioning
from cplvid.forecasting.models.mixture.latent import LatentEncoder, LatentState
from cplvid.forecasting.models.mixture.model import MixtureWorldModel, SinglePrior
from cplvid.forecasting.strategies.base import Strategy
from cplvid.nn.gaussian import Gaussian, kl_divergence


class ReferenceCell(STLSTMCell):
    def prepare(self) -> Prepared:
        return ()

    def forward(
        self, x: Tensor, state: CellState, m: Tensor, layers: Prepared, h_gains: Tensor | None = None
    ) -> tuple[CellState, Tensor]:
        from_h = self.from_h(state.h) if h_gains is None else h_gains * self.from_h(state.h)
        x_for_c, x_for_m = self.from_x(x).split([4 * self.hidden, 3 * self.hidden], dim=1)
        i, f, g, o = (x_for_c + from_h).chunk(4, dim=1)
        c = update_memory(state.c, i, f, g)
        m = update_memory(m, *(x_for_m + self.from_m(m)).chunk(3, dim=1))
        memories = torch.cat([c, m], dim=1)
        return CellState((o + self.from_memories(memories)).sigmoid() * self.fuse(memories).tanh(), c), m


class ReferenceSlimCell(SlimSTLSTMCell):
    def prepare(self) -> Prepared:
        return ()

    def forward(self, x: Tensor, state: CellState, m: Tensor, layers: Prepared) -> tuple[CellState, Tensor]:
        i, f, g, o = self.from_x_and_h(torch.cat([x, state.h], dim=1)).chunk(4, dim=1)
        c = update_memory(state.c, i, f, g)
        m = update_memory(m, *self.from_x_and_m(torch.cat([x, m], dim=1)).chunk(3, dim=1))
        o_from_memories, fused = self.from_memories(torch.cat([c, m], dim=1)).chunk(2, dim=1)
        return CellState((o + o_from_memories).sigmoid() * tanh(fused), c), m


def update_memory(memory: Tensor, i: Tensor, f: Tensor, g: Tensor) -> Tensor:
    return torch.addcmul((f + FORGET_BIAS).sigmoid() * memory, i.sigmoid(), tanh(g))


def tanh(x: Tensor) -> Tensor:
    # On a CPU, the tanh of a slice of channels is several times slower than a copy and its tanh.
    return x.clone().tanh_()


class ReferenceConditioning(TiledConditioning):
    def forward(self, code: Tensor, task: Tensor) -> Tensor:
        from_code = self.convolution(code[..., None, None].expand(-1, -1, *self.grid))
        # A tiled one-hot label is a plane of ones, so the task adds its kernel's taps that fall on the grid.
        return self.norm(from_code + (self.task_kernels(task) @ self.taps).view_as(from_code))


class ReferenceEncoder(LatentEncoder):
    def forward(
        self, frames: Tensor, task_map: Tensor, state: LatentState = None
    ) -> tuple[Gaussian, LatentState]:
        """Read one frame of each clip (B, C, H, W)."""
        h, c = self.lstm(self.encode(torch.cat([self.shrink(frames), task_map], dim=1)), state)
        return Gaussian.from_halves(self.head(h)), (h, c)


class ReferenceMixture(MixtureWorldModel):
    """Each step calls each layer."""

    def forward(
        self,
        frames: Tensor,
        actions: Tensor | None,
        task: Tensor,
        horizon: int,
        noise: Noise,
        targets: Tensor | None = None,
        progress: Progress = 1.0,
        valid: Tensor | None = None,
    ) -> Rollout:
        context = frames.shape[1]
        steps = context + horizon - 1
        task = task if self.uses_task else torch.zeros_like(task)
        task_map = self.task_maps(task)
        known = frames if targets is None else torch.cat([frames, targets], dim=1)
        forcing = 0.0 if targets is None else forcing_chance(progress, self.settings.teacher_forcing)
        forced = noise.uniform("teacher", steps, 1, 1, 1) < forcing
        standard_normal = noise.normal("latent", steps, self.settings.latent_size)

        state, prior_state, posterior_state = self.transition.initial_state(frames), None, None
        predictions: list[Tensor] = []
        memories, priors, posteriors = [], [], []
        frame = frames[:, 0]
        for t in range(steps):
            previous, frame = frame, known[:, t] if t < context else predictions[-1]
            if t >= context and forcing:
                frame = torch.where(forced[:, t], known[:, t], frame)
            belief, prior_state = self.prior(frame, task_map, prior_state)
            if targets is not None:
                priors.append(belief)
                belief, posterior_state = self.posterior(known[:, t + 1], task_map, posterior_state)
                posteriors.append(belief)
            z = belief.sample(standard_normal[:, t])
            code = z if actions is None else torch.cat([z, actions[:, t]], dim=1)
            condition = self.transition.conditioning(code, task)
            features = self.head.encode(frame, previous)
            state = self.transition(features, condition, state, self.transition.cells.prepare())
            predictions.append(self.head(state.top, frame))
            memories.append(state.memory)

        predicted = torch.stack(predictions, dim=1)
        losses = {}
        if targets is not None:
            kl = kl_divergence(Gaussian.stack(posteriors), Gaussian.stack(priors))
            losses = self.losses(predicted, known, kl, context, valid)
        return Rollout(predicted[:, context - 1 :], losses, memories)


class ReferenceSinglePrior(ReferenceMixture):
    uses_task = False


class ReferencePointwise(Pointwise):
    def forward(self, maps: Tensor) -> Tensor:
        return F.linear(maps.movedim(1, -1), self.weight, self.bias).movedim(-1, 1)


class ReferenceEnlarge(Enlarge):
    def forward(self, maps: Tensor) -> Tensor:
        size = self.down.shape[1], self.across.shape[1]
        return F.interpolate(maps.flatten(0, -4), size, mode="bilinear").unflatten(0, maps.shape[:-3])


REFERENCES: dict[type, type[nn.Module]] = {
    STLSTMCell: ReferenceCell,
    SlimSTLSTMCell: ReferenceSlimCell,
    TiledConditioning: ReferenceConditioning,
    LatentEncoder: ReferenceEncoder,
    MixtureWorldModel: ReferenceMixture,
    SinglePrior: ReferenceSinglePrior,
    Pointwise: ReferencePointwise,
    Enlarge: ReferenceEnlarge,
}


def plain_twin(strategy: Strategy) -> Strategy:
    """Return a copy whose model is the reference implementation. Hooks on its layers see every call."""
    twin = deepcopy(strategy)
    for module in twin.model.modules():
        module.__class__ = REFERENCES.get(type(module), type(module))
    return twin
