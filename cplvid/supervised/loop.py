"""The inner loop of the supervised problems."""

import math

import torch
from torch import Tensor, nn

from cplvid.config.supervised import Schedule
from cplvid.core.errors import Diverged
from cplvid.core.noise import stable_seed
from cplvid.nn.learning_rate import learning_rate
from cplvid.supervised.networks import augmented
from cplvid.supervised.problems import Points
from cplvid.supervised.solver import Solver


class Descent:
    """Adam over a schedule's epochs of this many examples."""

    def __init__(
        self, parameters: list[nn.Parameter], schedule: Schedule, examples: int, max_steps: int | None
    ) -> None:
        self.parameters, self.schedule = parameters, schedule
        self.optimiser: torch.optim.Optimizer = torch.optim.Adam(parameters, fused=True)
        self.steps_per_epoch = math.ceil(examples / schedule.batch_size)
        self.steps = schedule.epochs * self.steps_per_epoch
        self.steps = min(self.steps, max_steps or self.steps)

    def take(self, step: int, losses: dict[str, Tensor]) -> dict[str, float]:
        self.optimiser.param_groups[0]["lr"] = learning_rate(self.schedule, (step + 0.5) / self.steps)
        self.optimiser.zero_grad()
        (terms := torch.stack(list(losses.values()))).sum().backward()
        norm = nn.utils.clip_grad_norm_(self.parameters, self.schedule.max_grad_norm or math.inf)
        numbers = torch.cat([terms.detach(), norm[None]]).tolist()
        if not all(map(math.isfinite, numbers)):
            raise Diverged(
                f"Training diverged at step {step + 1}: the loss or its gradient is not a number. "
                "The last good checkpoint is kept. Lower the method's learning_rate."
            )
        self.optimiser.step()
        return dict(zip(losses, numbers, strict=False))


class TaskLoop(Descent):
    """A step depends only on the seed, its number, the solver and the optimiser, so any can be resumed."""

    def __init__(self, solver: Solver, index: int, points: Points, seed: int) -> None:
        assert solver.schedule
        super().__init__(solver.trainable(), solver.schedule, len(points), solver.settings.training.max_steps)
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
        return [self.take(step, self.solver(batch, self.index, len(self.points)))]
