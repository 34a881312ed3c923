"""The base of the models that make every frame from the last true one, so that blur does not compound."""

from typing import NamedTuple

import torch
from torch import Tensor

from cplvid.core.noise import Noise
from cplvid.data.clips import ClipShape
from cplvid.data.missing import frame_errors
from cplvid.forecasting.models.action_flow.encoders import PATCH, MotionEncoder, SceneEncoder, action_features
from cplvid.forecasting.models.action_flow.settings import DirectSettings
from cplvid.forecasting.models.base import Progress, Rollout
from cplvid.forecasting.models.losses import log_error
from cplvid.forecasting.models.split import LatentForecaster
from cplvid.nn.compiling import compilable


class RolloutStart(NamedTuple):
    frame: Tensor  # (B, C, H, W)
    change: Tensor  # from the frame before it
    before: Tensor  # (B, 1, A): the action that led to it
    ahead: Tensor  # (B, steps, A)


class Scene(NamedTuple):
    """What is read once from a context, however many frames or candidates follow."""

    frame: Tensor  # which the next `span` frames are made from
    change: Tensor
    maps: Tensor
    summary: Tensor
    task: Tensor
    noise: Noise


class DirectState(NamedTuple):
    scene: Scene
    before: Tensor | None  # (B, 1, A): the action that led to the scene's frame
    since: tuple[Tensor, ...] = ()  # each (B, A)


class DirectForecaster(LatentForecaster):
    """A frame depends on the scene and on a summary of the actions up to it, and on no other forecast."""

    def __init__(self, shape: ClipShape, settings: DirectSettings) -> None:
        super().__init__()
        shape.grid(4 * PATCH)
        self.settings, self.span = settings, shape.horizon
        self.scene = SceneEncoder(shape, settings)
        self.motion = MotionEncoder(shape, settings)

    def draw(self, scene: Scene, features: Tensor) -> Tensor:
        """Return a frame for each of N rows of `action_features`. Shape (B, N, C, H, W)."""
        raise NotImplementedError

    def training_frames(
        self,
        start: RolloutStart,
        features: Tensor,
        truth: Tensor,
        valid: Tensor | None,
        task: Tensor,
        noise: Noise,
    ) -> tuple[Tensor, Tensor]:
        """Return the N frames that training has picked, and their losses (B, N)."""
        frames = self.draw(self.read(start.frame, start.change, task, noise), features)
        return frames, log_error(frame_errors(frames, truth, valid))

    def read(self, frame: Tensor, change: Tensor, task: Tensor, noise: Noise) -> Scene:
        task = task if self.uses_task else torch.zeros_like(task)
        maps, summary = self.scene(frame, change, task)
        return Scene(frame, change, maps, summary, task, noise)

    def encode(self, frames: Tensor, actions: Tensor | None, task: Tensor, noise: Noise) -> DirectState:
        before = None if actions is None or not actions.shape[1] else actions[:, -1:]
        return DirectState(
            self.read(frames[:, -1], frames[:, -1] - frames[:, -2:][:, 0], task, noise), before
        )

    def step(self, state: DirectState, action: Tensor | None) -> DirectState:
        """Only note the action, unless it leads beyond the horizon of training."""
        if len(state.since) == self.span:
            scene, last, earlier = state.scene, self.decode(state), state._replace(since=state.since[:-1])
            change = last - (self.decode(earlier) if earlier.since else scene.frame)
            task, noise = scene.task.expand(len(last)), Noise(scene.noise.keys.expand(len(last)))
            state = DirectState(self.read(last, change, task, noise), state.since[-1][:, None])
        action = state.scene.frame.new_zeros(len(state.scene.frame), 0) if action is None else action
        return state._replace(since=(*state.since, action))

    def decode(self, state: DirectState) -> Tensor:
        ahead, clips = torch.stack(state.since, dim=1), len(state.scene.frame)
        before = ahead[:, :1] if state.before is None else state.before
        features = action_features(before, ahead, self.span, 1)
        return self.draw(state.scene, features.view(clips, -1, features.shape[2])).flatten(0, 1)

    def unroll_candidates(self, state: DirectState, candidates: Tensor, last: int) -> Tensor:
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
        context = frames.shape[1]
        if actions is None:
            actions = frames.new_zeros(len(frames), context + horizon - 1, 0)
        if targets is not None:
            return self.training_rollout(frames, actions, task, noise, targets, valid)
        while (made := frames.shape[1] - context) < horizon:
            start = start_from(frames, actions, min(self.span, horizon - made))
            features = action_features(start.before, start.ahead, self.span)
            scene = self.read(start.frame, start.change, task, noise)
            frames = torch.cat([frames, self.draw(scene, features)], dim=1)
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
        places = steps + torch.where(alone, 1, context)
        truth = where_by_clip(
            places < context,
            frames[clips, places.clamp(max=context - 1)],
            targets[clips, (places - context).clamp(min=0)],
        )
        real = None if valid is None else valid[clips, places]
        forecasts, losses = self.training_frames(start, features[clips, steps], truth, real, task, noise)
        last = frames[:, -1:]
        whole = last.expand_as(targets)
        if self.forecasts_in_training:
            whole = whole.index_put((clips, steps), where_by_clip(alone, last, forecasts))
        return Rollout(whole, {"frames": horizon * losses.mean(1)})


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
