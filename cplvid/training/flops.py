"""Estimating a run's training FLOPs: torch's count for one clip of each kind of batch, times their number."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from cplvid.data.clips import Clips
from cplvid.data.streams import sample_clips
from cplvid.kernels.convolution import direct_convolutions
from cplvid.records.run import Costs
from cplvid.strategies.base import Strategy
from cplvid.training.forecasting import ForecastingLearner


@direct_convolutions()  # so that the figure does not depend on the device
def training_flops(learner: ForecastingLearner, costs: Costs) -> float:
    """Take a learner that has finished, and is not used again. What `end_task` computes is left out."""
    if not costs.real_steps:
        return 0.0
    training, tasks, final = learner.settings.training, learner.stream.training, learner.state.train()
    clip = sample_clips(tasks[-1:], 1).to(learner.device)
    # On the first task a strategy has nothing to protect, which can make its steps cheaper.
    new = learner.method.build(learner.stream.shape, learner.settings).to(learner.device)
    new.begin_task(tasks[0])
    first = training.steps * len(learner.periods[0])
    total = first * pass_flops(new, sample_clips(tasks[:1], 1).to(learner.device))
    if later := costs.real_steps - first:
        total += later * pass_flops(final, clip)
    if extra := costs.optimiser_steps - costs.real_steps:
        total += extra * extra_batch_flops(final, clip, training.steps)
    return float(total * training.batch_size)


def pass_flops(strategy: Strategy, clips: Clips) -> float:
    with FlopCounterMode(display=False) as counter:
        torch.stack(list(strategy(clips, 0.5).values())).sum().backward()
    return counter.get_total_flops()


def extra_batch_flops(strategy: Strategy, real: Clips, steps: int) -> float:
    """Return the cost of making a batch that the strategy adds, and of learning from it."""
    for step in range(steps):
        with FlopCounterMode(display=False) as making:
            batches = list(strategy.batches(real, step))
        if added := [batch for batch in batches if batch is not real]:
            return making.get_total_flops() / len(added) + pass_flops(strategy, added[0])
    return pass_flops(strategy, real)
