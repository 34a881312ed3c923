"""What every forecasting network offers."""

from dataclasses import dataclass, field
from typing import ClassVar

from torch import Tensor, nn

from cplvid.config.settings import Section, Space
from cplvid.core.noise import Noise

Progress = float | Tensor  # a tensor only for a `traceable` method, in a CUDA graph


@dataclass(frozen=True)
class Rollout:
    """What a model returns: its frames, and in training its losses."""

    frames: Tensor  # (B, horizon, C, H, W), not yet clamped to [0, 1]
    losses: dict[str, Tensor] = field(default_factory=dict)  # given targets: weighted terms, each (B,)
    memories: list[Tensor] = field(default_factory=list)  # the memory after each step, for LwF to distil


class Forecaster(nn.Module):
    """A model that forecasts frames. It is built as `Class(shape, settings)`, and overrides `forward`."""

    uses_task = False  # whether the task label changes the forecast
    stochastic = False  # whether the noise does
    cpu_bf16 = False  # whether its convolutions are so large that bf16 autocast speeds it up on a CPU too
    forecasts_in_training = True  # false if, given targets, it learns from them and forecasts nothing
    # Whether `forward` is tensor operations alone: it changes no state, draws only from `noise`, reads no
    # value back and treats each clip apart. That lets in passes of a few clips, vmap and all that
    # `traceable` does. Neither flag is inherited.
    pure: ClassVar[bool]
    # The same of training alone, where BatchNorm is allowed. That lets in bf16, CUDA graphs and compiling.
    traceable: ClassVar[bool]
    sections: ClassVar[tuple[type[Section], ...]]  # of the settings that a built-in model reads
    search: ClassVar[Space]  # what `cplvid tune` may try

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
        """Forecast the `horizon` frames after `frames` (B, T, C, H, W), for any T.

        `actions` is (B, T + horizon - 1, A) and `task` is (B,). Training passes the true future as `targets`,
        and the share of the task's steps that is done as `progress`.

        Missing pixels have been filled in. A model with a further parameter `valid` is then told which pixels
        of `frames` and `targets` are real, as (B, T + horizon, C, H, W). Any other has its own forecast as
        the target of the rest, which costs a pass.

        A model with a further parameter `states` gets the robot's state at each of `frames`, as (B, T, S).
        One with `views` gets the further cameras' frames, as (B, T, V, C, H, W). Neither has the future's.
        `FixedWindow.predict_window` and `LatentForecaster.encode` take neither.
        """
        raise NotImplementedError
