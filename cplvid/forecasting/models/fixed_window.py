"""The base of a model that reads a fixed number of frames, and the code of the actions in its window."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.errors import UserError
from cplvid.core.noise import Noise
from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.base import Forecaster, Progress, Rollout


class FixedWindow(Forecaster):
    """A model that reads exactly `window` frames, by default the recipe's context, in `predict_window`.

    Replay and task inference forecast from shorter contexts, and to other horizons, than the recipe's.
    A short context is padded with copies of its first frame, and a long horizon is reached by feeding the
    forecasts back. Actions that do not exist are zeros.
    """

    def __init__(self, shape: ClipShape, settings: ForecastingSettings, window: int | None = None) -> None:
        super().__init__()
        self.window = window or shape.context
        self.action_rows = self.window + shape.horizon - 1

    def predict_window(self, frames: Tensor, actions: Tensor | None, task: Tensor, noise: Noise) -> Tensor:
        """Return one or more frames (B, *, C, H, W) that follow `frames` (B, window, C, H, W).

        `actions` is (B, window + the recipe's horizon - 1, A), from the window's first frame on.
        """
        raise NotImplementedError

    def losses(self, forecast: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Return named terms, each (B,). Override it to learn by another loss than mean squared error."""
        return {"frames": (forecast - targets).square().flatten(1).mean(1)}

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
        known, padded = padded_for(self, frames, actions)
        first, latest = known.shape[1] - self.window, known[:, -self.window :]
        blocks: list[Tensor] = []
        while (done := sum(block.shape[1] for block in blocks)) < horizon:
            start = first + done
            rows = None if padded is None else padded[:, start : start + self.action_rows]
            made = self.predict_window(latest, rows, task, noise.fork(f"window {start}"))
            if not made.numel() or made[:, :1].shape != frames[:, :1].shape:
                raise UserError(
                    f"{type(self).__name__}.predict_window returns shape {tuple(made.shape)}. It must be "
                    f"(B, frames, C, H, W) with one frame or more, as in {tuple(frames[:, :1].shape)}."
                )
            blocks.append(made)
            latest = torch.cat([latest[:, made.shape[1] :], made[:, -self.window :]], dim=1)
        forecast = torch.cat(blocks, dim=1)[:, :horizon]
        if targets is None:
            return Rollout(forecast)
        # The target stands in for the forecast of a missing pixel, so that no loss has a gradient there.
        scored = forecast if valid is None else torch.where(valid[:, -horizon:], forecast, targets)
        return Rollout(forecast, self.losses(scored, targets))


def padded_for(model: FixedWindow, frames: Tensor, actions: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Fill a short context up to the model's window, and add zeros for the actions that do not exist."""
    missing = max(0, model.window - frames.shape[1])
    known = torch.cat([*[frames[:, :1]] * missing, frames], dim=1)
    return known, None if actions is None else F.pad(actions, (0, 0, missing, model.action_rows))


class ActionCode(nn.Module):
    """A linear map of the actions, which suits velocities, and of their changes, which suits positions."""

    CHANGE_GAIN = 4.0  # a robot's targets move little from one frame to the next

    def __init__(self, rows: int, action_size: int, code_size: int) -> None:
        super().__init__()
        self.linear = nn.Linear((2 * rows - 1) * action_size, code_size)

    def forward(self, actions: Tensor) -> Tensor:
        """Shape (B, rows, A) to (B, code_size)."""
        # A row of zeros stands for an action that does not exist, so nothing changes to it or from it.
        exists = actions.abs().sum(2, keepdim=True) > 0
        changes = self.CHANGE_GAIN * actions.diff(dim=1) * (exists[:, 1:] & exists[:, :-1])
        return self.linear(torch.cat([actions, changes], dim=1).flatten(1).asinh())
