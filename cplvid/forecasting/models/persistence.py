"""The baseline that repeats the last context frame."""

from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.noise import Noise
from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.base import Forecaster, Progress, Rollout


class Persistence(Forecaster):
    def __init__(self, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__()

    def forward(
        self,
        frames: Tensor,
        actions: Tensor | None,
        task: Tensor,
        horizon: int,
        noise: Noise,
        targets: Tensor | None = None,
        progress: Progress = 1.0,
    ) -> Rollout:
        return Rollout(frames[:, -1:].expand(-1, horizon, -1, -1, -1))
