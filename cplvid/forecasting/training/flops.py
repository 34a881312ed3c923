"""Estimating a run's training FLOPs, from torch's count for a few small batches."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from cplvid.core.device import full_precision
from cplvid.data.clips import Clips
from cplvid.data.streams import TrainingTask, sample_clips
from cplvid.forecasting.strategies.base import Strategy
from cplvid.nn.convolution import direct_convolutions

CLIPS = 2  # BatchNorm can train on no fewer
STEPS = 12  # a whole number of turns for what a strategy does every 2, 3, 4 or 6 steps


@contextmanager
def countable() -> Iterator[None]:
    """A count must not depend on the device, and torch cannot see into oneDNN's and cuDNN's LSTMs."""
    with (
        direct_convolutions(),
        warnings.catch_warnings(action="ignore"),
        torch.backends.mkldnn.flags(enabled=False),
        torch.backends.cudnn.flags(enabled=False),
        full_precision(),  # which those flags turn off
    ):
        yield


def step_flops(strategy: Strategy, task: TrainingTask, steps: int, device: torch.device) -> float:
    """Return the mean cost of a step for each real clip, with all that the strategy adds to it."""
    real, total = sample_clips([task], CLIPS).to(device), 0.0
    passes: dict[tuple[type, torch.Size], float] = {}
    with countable():
        if type(strategy).after_step is not Strategy.after_step:
            fill_buffers(strategy, real)
        for step in range(counted := min(steps, STEPS)):
            with FlopCounterMode(display=False) as making:
                batches = list(strategy.train().batches(real, step))
            total += making.get_total_flops()
            for batch in batches:
                if (kind := (type(batch), batch.frames.shape)) not in passes:
                    passes[kind] = pass_flops(strategy, batch)
                total += passes[kind]
    return total / counted / CLIPS


def fill_buffers(strategy: Strategy, real: Clips) -> None:
    """Take a step that is not counted. A reservoir has nothing to replay in a run's very first step alone."""
    for batch in strategy.train().batches(real, 0):
        pass_flops(strategy, batch)
        with torch.no_grad():
            strategy.after_step(batch, 0.5)


def convolution_gradient_flops(
    output: torch.Size, maps: torch.Size, weight: torch.Size, *options: Any, **unused: Any
) -> int:
    """Each gradient costs what the convolution did. torch's own count forgets a kernel's groups."""
    *_, transposed, _, _, wanted = options
    places = maps if transposed else output
    return 2 * places[0] * math.prod(places[2:]) * math.prod(weight) * sum(wanted[:2])


def pass_flops(strategy: Strategy, clips: Clips) -> float:
    mended = {torch.ops.aten.convolution_backward: convolution_gradient_flops}
    with FlopCounterMode(display=False, custom_mapping=mended) as counter:
        torch.stack(list(strategy(clips, 0.5).values())).sum().backward()
        strategy.after_backward(clips, 0.5)
    return counter.get_total_flops()
