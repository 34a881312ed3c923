"""The action-flow model. Every frame is warped from the last true one, so blur does not compound."""

from typing import NamedTuple

import torch
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.noise import Noise
from cplvid.data.clips import ClipShape
from cplvid.data.missing import frame_errors
from cplvid.forecasting.models.action_flow.encoders import PATCH, MotionEncoder, SceneEncoder, action_features
from cplvid.forecasting.models.action_flow.renderer import Renderer
from cplvid.forecasting.models.action_flow.settings import ActionFlowSettings
from cplvid.forecasting.models.base import Progress, Rollout
from cplvid.forecasting.models.losses import log_error
from cplvid.forecasting.models.split import LatentForecaster
from cplvid.nn.compiling import compilable


class RolloutStart(NamedTuple):
    frame: Tensor  # (B, C, H, W)
    change: Tensor  # from the frame before it
    before: Tensor  # (B, 1, A): the action that led to it
    ahead: Tensor  # (B, steps, A)


class FlowState(NamedTuple):
    """Many candidates' actions can share the frame and the scene of one clip."""

    frame: Tensor  # which the next `span` frames are warped from
    scene: tuple[Tensor, Tensor]
    task: Tensor
    before: Tensor | None  # (B, 1, A): the action that led to the frame
    since: tuple[Tensor, ...] = ()  # each (B, A)


class ActionFlow(LatentForecaster):
    pure, sections = True, (ActionFlowSettings,)

    def __init__(self, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__()
        shape.grid(4 * PATCH)
        self.settings, self.span = ActionFlowSettings.of(settings), shape.horizon
        self.scene = SceneEncoder(shape, self.settings)
        self.motion = MotionEncoder(shape, self.settings)
        self.render = Renderer(shape, self.settings)

    def encode(self, frames: Tensor, actions: Tensor | None, task: Tensor, noise: Noise) -> FlowState:
        before = None if actions is None or not actions.shape[1] else actions[:, -1:]
        return self.state_at(frames, before, task if self.uses_task else torch.zeros_like(task))

    def state_at(self, frames: Tensor, before: Tensor | None, task: Tensor) -> FlowState:
        last, change = frames[:, -1], frames[:, -1] - frames[:, -2:][:, 0]
        return FlowState(last, self.scene(last, change, task), task, before)

    def step(self, state: FlowState, action: Tensor | None) -> FlowState:
        """Only note the action, unless it leads beyond the horizon of training."""
        if len(state.since) == self.span:
            last, earlier = self.decode(state), state._replace(since=state.since[:-1])
            frames = [self.decode(earlier) if earlier.since else state.frame.expand_as(last), last]
            state = self.state_at(
                torch.stack(frames, 1), state.since[-1][:, None], state.task.expand(len(last))
            )
        action = state.frame.new_zeros(len(state.frame), 0) if action is None else action
        return state._replace(since=(*state.since, action))

    def decode(self, state: FlowState) -> Tensor:
        ahead, (maps, summary) = torch.stack(state.since, dim=1), state.scene
        features = action_features(
            ahead[:, :1] if state.before is None else state.before, ahead, self.span, 1
        )
        codes, weights = self.motion(features.view(len(maps), -1, features.shape[2]), summary, state.task)
        return self.render(state.frame, maps, codes, weights, state.task).flatten(0, 1)

    def unroll_candidates(self, state: FlowState, candidates: Tensor, last: int) -> Tensor:
        return self.unroll(state, candidates, candidates.shape[1], last)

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
        """Beyond the horizon that it was trained on, it goes on from its own last frames."""
        context, task = frames.shape[1], task if self.uses_task else torch.zeros_like(task)
        if actions is None:
            actions = frames.new_zeros(len(frames), context + horizon - 1, 0)
        if targets is not None:
            return self.training_rollout(frames, actions, task, noise, targets, valid)
        while (made := frames.shape[1] - context) < horizon:
            start = start_from(frames, actions, min(self.span, horizon - made))
            features = action_features(start.before, start.ahead, self.span)
            frames = torch.cat([frames, self.forecast_frames(features, start, task)], dim=1)
        return Rollout(frames[:, context:])

    @compilable
    def training_rollout(
        self,
        frames: Tensor,
        actions: Tensor,
        task: Tensor,
        noise: Noise,
        targets: Tensor,
        valid: Tensor | None,
    ) -> Rollout:
        """Train on a few sampled frames, which is almost as good as all. The others repeat the last."""
        context, horizon = frames.shape[1], targets.shape[1]
        # Replay and task inference start from a lone frame, so some clips do too, and score its next frame.
        alone = noise.uniform("one frame", 1) < self.settings.one_frame
        lone, usual = start_from(frames[:, :1], actions, horizon), start_from(frames, actions, horizon)
        start = RolloutStart(*(where_by_clip(alone, *pair) for pair in zip(lone, usual, strict=True)))
        steps = spread_steps(horizon, min(self.settings.frames_per_clip, horizon), noise)
        steps = torch.where(alone & (steps == steps.amin(1, keepdim=True)), 0, steps)

        clips = torch.arange(len(frames), device=frames.device)[:, None]
        features = action_features(start.before, start.ahead, self.span)
        forecasts = self.forecast_frames(features[clips, steps], start, task)
        places = steps + torch.where(alone, 1, context)
        truth = where_by_clip(
            places < context,
            frames[clips, places.clamp(max=context - 1)],
            targets[clips, (places - context).clamp(min=0)],
        )
        errors = frame_errors(forecasts, truth, None if valid is None else valid[clips, places])
        last = frames[:, -1:]
        whole = last.expand_as(targets).index_put((clips, steps), where_by_clip(alone, last, forecasts))
        return Rollout(whole, {"frames": horizon * log_error(errors).mean(1)})

    def forecast_frames(self, features: Tensor, start: RolloutStart, task: Tensor) -> Tensor:
        maps, summary = self.scene(start.frame, start.change, task)
        codes, weights = self.motion(features, summary, task)
        return self.render(start.frame, maps, codes, weights, task)


class ActionFlowByTask(ActionFlow):
    """Each task has its own layers at the two ends, and shares the convolutions between them."""

    uses_task = pure = True


def start_from(frames: Tensor, actions: Tensor, steps: int) -> RolloutStart:
    """A lone frame has not changed, and the first action stands in for the one before it."""
    now = frames.shape[1] - 1
    earlier = max(now - 1, 0)
    change = frames[:, now] - frames[:, earlier]
    return RolloutStart(frames[:, now], change, actions[:, earlier, None], actions[:, now : now + steps])


def where_by_clip(condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    """As `torch.where`, with a condition on the first two axes."""
    return torch.where(condition.view(*condition.shape, *[1] * (yes.ndim - 2)), yes, no)


def spread_steps(horizon: int, count: int, noise: Noise) -> Tensor:
    """Draw `count` different steps for each clip, evenly apart, with each step as likely. (B, count)."""
    first = (noise.uniform("steps", 1) * horizon).long()
    return (first + torch.arange(count, device=first.device) * horizon // count) % horizon
