"""The action-flow model. Every frame is made of the last true one, so blur does not compound."""

import torch
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.noise import Noise
from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.action_flow.motion import MotionEncoder, summaries
from cplvid.forecasting.models.action_flow.renderer import Renderer
from cplvid.forecasting.models.action_flow.scene import PATCH, SceneEncoder
from cplvid.forecasting.models.base import Forecaster, Progress, Rollout
from cplvid.forecasting.models.heads import grid_size
from cplvid.forecasting.models.losses import log_error


class ActionFlow(Forecaster):
    pure = True

    def __init__(self, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__()
        grid_size(shape, 4 * PATCH)
        self.settings, self.span = settings.action_flow, shape.horizon
        self.scene = SceneEncoder(shape, self.settings)
        self.motion = MotionEncoder(shape, self.settings)
        self.render = Renderer(shape, self.settings)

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
        """Beyond the horizon that it was trained on, it goes on from its own last frames."""
        context, task = frames.shape[1], task if self.uses_task else torch.zeros_like(task)
        if actions is None:
            actions = frames.new_zeros(len(frames), context + horizon - 1, 0)
        if targets is not None:
            return self.training_rollout(frames, actions, task, noise, targets)
        while (made := frames.shape[1] - context) < horizon:
            change, before, ahead = recent(frames, actions, min(self.span, horizon - made))
            ways = summaries(before, ahead, self.span)
            frames = torch.cat([frames, self.frames_along(ways, frames[:, -1], change, task)], dim=1)
        return Rollout(frames[:, context:])

    def training_rollout(
        self, frames: Tensor, actions: Tensor, task: Tensor, noise: Noise, targets: Tensor
    ) -> Rollout:
        """Forecast a few of the frames, which teach almost as much as all. The others repeat the last."""
        last, horizon, settings = frames[:, -1], targets.shape[1], self.settings
        change, before, ahead = recent(frames, actions, horizon)
        # Replay and task inference start from one frame, so some clips must too.
        alone = noise.uniform("one frame", 1, 1) < settings.one_frame
        change, before = change * ~alone[..., None], torch.where(alone, ahead[:, :1], before)
        ways = summaries(before, ahead, self.span)

        steps = spread_steps(horizon, min(settings.frames_per_clip, horizon), noise)
        clips = torch.arange(len(frames), device=frames.device)[:, None]
        forecasts = self.frames_along(ways[clips, steps], last, change, task)
        loss = log_error((forecasts - targets[clips, steps]).square().mean(dim=(2, 3, 4))).mean(1)
        whole = last[:, None].expand_as(targets).index_put((clips, steps), forecasts.to(last.dtype))
        return Rollout(whole, {"frames": horizon * loss})

    def frames_along(self, ways: Tensor, last: Tensor, change: Tensor, task: Tensor) -> Tensor:
        scene = self.scene(last, change, task)
        return self.render(last, scene.maps, self.motion(ways, scene.summary, task), task)


class ActionFlowByTask(ActionFlow):
    """Each task has its own reading of the actions, its own map of places and its own backdrop."""

    uses_task = pure = True


def recent(frames: Tensor, actions: Tensor, steps: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the last frame's change, the action that led to it, and the next `steps` actions.

    A lone frame has not changed, and the first action stands in for the one before it.
    """
    now = frames.shape[1] - 1
    earlier = max(now - 1, 0)
    return frames[:, now] - frames[:, earlier], actions[:, earlier, None], actions[:, now : now + steps]


def spread_steps(horizon: int, count: int, noise: Noise) -> Tensor:
    """Draw `count` different steps for each clip, evenly apart, with each step as likely. (B, count)."""
    first = (noise.uniform("steps", 1) * horizon).long()
    return (first + torch.arange(count, device=first.device) * horizon // count) % horizon
