"""The inner loop of the supervised problems."""

import math

import torch
from torch import Tensor, nn

from cplvid.config.supervised import OptimiserSettings
from cplvid.core.errors import Diverged
from cplvid.core.noise import stable_seed
from cplvid.nn.learning_rate import learning_rate
from cplvid.supervised.networks import augmented
from cplvid.supervised.problems import Points
from cplvid.supervised.solver import Solver


class AdamSteps:
    """Adam for the configured epochs over this many examples, up to `max_steps`."""

    def __init__(
        self, parameters: list[nn.Parameter], options: OptimiserSettings, examples: int, max_steps: int | None
    ) -> None:
        self.parameters, self.options = parameters, options
        self.optimiser: torch.optim.Optimizer = torch.optim.Adam(parameters, fused=True)
        self.steps_per_epoch = math.ceil(examples / options.batch_size)
        steps = options.epochs * self.steps_per_epoch
        self.steps = min(steps, max_steps or steps)

    def update(self, step: int, losses: dict[str, Tensor]) -> dict[str, float]:
        self.optimiser.param_groups[0]["lr"] = learning_rate(self.options, (step + 0.5) / self.steps)
        self.optimiser.zero_grad()
        (terms := torch.stack(list(losses.values()))).sum().backward()
        norm = nn.utils.clip_grad_norm_(self.parameters, self.options.max_grad_norm or math.inf)
        numbers = torch.cat([terms.detach(), norm[None]]).tolist()
        if not all(map(math.isfinite, numbers)):
            raise Diverged(
                f"Training diverged at step {step + 1}: the loss or its gradient is not a number. "
                "The last good checkpoint is kept. Lower the method's learning_rate."
            )
        self.optimiser.step()
        return dict(zip(losses, numbers, strict=False))


class TaskLoop(AdamSteps):
    """A step depends only on the seed, its number, the solver and the optimiser, so any can be resumed."""

    def __init__(self, solver: Solver, index: int, points: Points, seed: int) -> None:
        assert solver.options
        super().__init__(solver.trainable(), solver.options, len(points), solver.settings.training.max_steps)
        self.solver, self.index, self.points, self.seed = solver.train(), index, points, seed

    def step(self, step: int) -> list[dict[str, float]]:
        epoch, place = divmod(step, self.steps_per_epoch)
        generator = torch.Generator().manual_seed(stable_seed(self.seed, self.index, "epoch", epoch))
        order = torch.randperm(len(self.points), generator=generator)
        # Batches are of nearly one size, as BatchNorm learns little from a last few examples.
        batch = self.points[order[place :: self.steps_per_epoch]]
        torch.manual_seed(stable_seed(self.seed, self.index, step))
        if self.solver.settings.training.augment:
            batch = Points(augmented(batch.inputs), batch.targets)
        return [self.update(step, self.solver(batch, self.index, len(self.points)))]
