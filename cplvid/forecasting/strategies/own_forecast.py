"""A strategy's forecast of training clips, made as at test time."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from cplvid.data.clips import Clips
from cplvid.forecasting.strategies.base import Strategy, model_label


def own_forecast(strategy: Strategy, clips: Clips) -> Tensor:
    """Forecast with no teacher forcing. Shape (B, horizon, C, H, W)."""
    (context, future), task = clips.split(strategy.shape.context), model_label(strategy, clips.task)
    with evaluating(strategy.model):
        return strategy.model(context.frames, context.actions, task, future.shape[1], clips.noise).frames


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Turn off dropout and batch statistics. cuDNN's LSTM has a gradient only in training, so it stays."""
    modes = {module: module.training for module in network.modules() if not isinstance(module, nn.RNNBase)}
    for module in modes:
        module.training = False
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
