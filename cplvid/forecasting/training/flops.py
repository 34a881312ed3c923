"""Estimating a run's training FLOPs, from torch's count for a few small batches."""

import warnings

import torch
from torch.utils.flop_counter import FlopCounterMode

from cplvid.data.clips import Clips
from cplvid.data.streams import TrainingTask, sample_clips
from cplvid.nn.convolution import direct_convolutions
from cplvid.records.run import Costs
from cplvid.forecasting.strategies.base import Strategy
from cplvid.forecasting.learner import ForecastingLearner

CLIPS = 2  # BatchNorm can train on no fewer
STEPS = 12  # a whole number of turns for what a strategy does every 2, 3, 4 or 6 steps


def training_flops(learner: ForecastingLearner, costs: Costs) -> float:
    """Take a learner that has finished, and is not used again. What `end_task` computes is left out."""
    if not costs.real_steps:
        return 0.0
    training, tasks, device = learner.settings.training, learner.stream.training, learner.device
    # On the first task a strategy has nothing to protect, which can make its steps cheaper.
    new = learner.method.build(learner.stream.shape, learner.settings).to(device)
    new.begin_task(tasks[0])
    first = training.steps * len(learner.periods[0])
    total = first * step_flops(new, tasks[0], first, device)
    if later := costs.real_steps - first:
        total += later * step_flops(learner.state, tasks[-1], training.steps, device)
    return total * training.batch_size / CLIPS


def step_flops(strategy: Strategy, task: TrainingTask, steps: int, device: torch.device) -> float:
    """Return the mean cost of a step on CLIPS real clips, with all that the strategy adds to it."""
    real, total = sample_clips([task], CLIPS).to(device), 0.0
    passes: dict[tuple[type, torch.Size], float] = {}
    # The figure must not depend on the device, and the counter cannot see into oneDNN's and cuDNN's LSTMs.
    with (
        direct_convolutions(),
        warnings.catch_warnings(action="ignore"),
        torch.backends.mkldnn.flags(enabled=False),
        torch.backends.cudnn.flags(enabled=False),
    ):
        for step in range(counted := min(steps, STEPS)):
            with FlopCounterMode(display=False) as making:
                batches = list(strategy.train().batches(real, step))
            total += making.get_total_flops()
            for batch in batches:
                if (kind := (type(batch), batch.frames.shape)) not in passes:
                    passes[kind] = pass_flops(strategy, batch)
                total += passes[kind]
    return total / counted


def pass_flops(strategy: Strategy, clips: Clips) -> float:
    with FlopCounterMode(display=False) as counter:
        torch.stack(list(strategy(clips, 0.5).values())).sum().backward()
    return counter.get_total_flops()
