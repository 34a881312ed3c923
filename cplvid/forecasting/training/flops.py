"""Estimating a run's training FLOPs, from torch's count for a few small batches."""

import torch

from cplvid.data.clips import Clips
from cplvid.data.streams import TrainingTask, sample_clips
from cplvid.forecasting.strategies.base import Strategy
from cplvid.forecasting.training.flop_counter import counting_flops

CLIPS = 2  # BatchNorm can train on no fewer
STEPS = 12  # a multiple of the usual replay periods: 2, 3, 4 and 6 steps


def step_flops(strategy: Strategy, task: TrainingTask, steps: int, device: torch.device) -> float:
    """Return the mean cost of a step for each real clip, with all that the strategy adds to it."""
    real, total = sample_clips([task], CLIPS).to(device), 0.0
    passes: dict[tuple[type, torch.Size], float] = {}
    if type(strategy).after_step is not Strategy.after_step:
        fill_buffers(strategy, real)
    for step in range(counted := min(steps, STEPS)):
        with counting_flops() as making:
            batches = list(strategy.train().batches(real, step))
        total += making.get_total_flops()
        for batch in batches:
            if (kind := (type(batch), batch.frames.shape)) not in passes:
                passes[kind] = pass_flops(strategy, batch)
            total += passes[kind]
    return total / counted / CLIPS


def fill_buffers(strategy: Strategy, real: Clips) -> None:
    """Take one uncounted step, since a reservoir is empty only in a run's very first step."""
    for batch in strategy.train().batches(real, 0):
        pass_flops(strategy, batch)
        with torch.no_grad():
            strategy.after_step(batch, 0.5)


def pass_flops(strategy: Strategy, clips: Clips) -> float:
    with counting_flops() as counter:
        torch.stack(list(strategy(clips, 0.5).values())).sum().backward()
        strategy.after_backward(clips, 0.5)
    return counter.get_total_flops()
