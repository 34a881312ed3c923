"""Longer examples for docs/extending.md. From this folder, try:

cplvid run quickstart --budget smoke --methods more_methods:Stacked+replay,more_methods:Tints
"""

import torch
from torch import nn

from cplvid.api import (
    Clips,
    FixedWindow,
    Forecaster,
    LatentForecaster,
    Noise,
    Rollout,
    SetMetric,
    Strategy,
    sample_clips,
    to_uint8,
)


class Stacked(FixedWindow):
    """Stacks the context's frames as channels, and predicts the changes of all future frames at once."""

    def __init__(self, shape, settings):
        super().__init__(shape, settings)
        inputs = shape.context * shape.channels + (shape.length - 1) * shape.action_size
        outputs = shape.horizon * shape.channels
        self.net = nn.Sequential(nn.Conv2d(inputs, 32, 5, padding=2), nn.ReLU(), nn.Conv2d(32, outputs, 1))

    def predict_window(self, frames, actions, task, noise):
        planes = frames.flatten(1, 2)
        if actions is not None:  # each number becomes a constant plane
            planes = torch.cat(
                [planes, actions.flatten(1)[..., None, None].expand(-1, -1, *planes.shape[2:])], 1
            )
        changes = self.net(planes).unflatten(1, (-1, frames.shape[2]))
        return frames[:, -1:] + 0.1 * changes


class Latent(LatentForecaster):
    """Moves a small feature map by each action, and decodes it only when a frame is needed."""

    def __init__(self, shape, settings):
        super().__init__()
        self.down = nn.Conv2d(shape.channels, 16, 4, stride=4)
        self.move = nn.Linear(shape.action_size, 16)
        self.up = nn.ConvTranspose2d(16, shape.channels, 4, stride=4)

    def encode(self, frames, actions, task, noise):  # (B, T, C, H, W), and the T - 1 actions between them
        return frames[:, -1], self.down(frames[:, -1])

    def step(self, state, action):  # (B, A)
        frame, maps = state
        return frame, (maps + self.move(action)[..., None, None]).tanh()

    def decode(self, state):  # to (B, C, H, W)
        frame, maps = state
        return frame + 0.1 * self.up(maps)


class Sensing(Forecaster):
    """Predicts each change from the last frame, the further cameras, the robot's state and the action.

    It needs data with actions that was prepared with --states and --views.
    """

    def __init__(self, shape, settings):
        super().__init__()
        self.see = nn.Conv2d((2 + shape.views) * shape.channels, 16, 5, padding=2)
        self.feel = nn.Linear(shape.state_size + shape.action_size, 16)
        self.draw = nn.Conv2d(16, shape.channels, 1)

    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=1.0, *, states, views):
        now, made = frames.shape[1] - 1, [frames[:, -1]]
        seen = torch.cat([frames[:, -1], views[:, -1].flatten(1, 2)], dim=1)
        for step in range(horizon):
            felt = self.feel(torch.cat([states[:, -1].asinh(), actions[:, now + step]], dim=1))
            maps = self.see(torch.cat([made[-1], seen], dim=1)) + felt[..., None, None]
            made.append(made[-1] + 0.01 * self.draw(maps.tanh()))
        forecast = torch.stack(made[1:], dim=1)
        losses = {} if targets is None else {"frames": (forecast - targets).square().flatten(1).mean(1)}
        return Rollout(forecast, losses)


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


class SI(Strategy):
    """Synaptic Intelligence (Zenke et al., 2017), for a model whose number of weights is fixed.

    It adds up how much each weight's moves lowered the loss, and then holds the weights that mattered.
    """

    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        self.strength = settings.options.get("strength", 1.0)
        weights = flat(model.parameters())
        for name in ("anchor", "before"):
            self.register_buffer(name, weights.clone())
        for name in ("gradient", "credit", "importance"):
            self.register_buffer(name, torch.zeros_like(weights))

    def after_backward(self, clips, progress):
        weights = list(self.model.parameters())
        self.before = flat(weights)
        self.gradient = flat(torch.zeros_like(w) if w.grad is None else w.grad for w in weights)
        pull = 2 * self.strength * self.importance * (self.before - self.anchor)
        for weight, part in zip(
            weights, (self.gradient + pull).split([w.numel() for w in weights]), strict=True
        ):
            weight.grad = part.view_as(weight)

    def after_step(self, clips, progress):
        self.credit -= self.gradient * (flat(self.model.parameters()) - self.before)

    def end_task(self, task):
        weights = flat(self.model.parameters())
        gained = self.credit / ((weights - self.anchor).square() + 0.001)
        self.importance, self.anchor = (self.importance + gained).clamp(min=0), weights
        self.credit.zero_()


class AGEM(Strategy):
    """A-GEM (Chaudhry et al., 2019). Its buffers start empty, and grow with each task."""

    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        frames = torch.empty(0, shape.length, *shape.frame, dtype=torch.uint8)
        self.register_buffer("kept_frames", frames)
        self.register_buffer("kept_moves", torch.empty(0, shape.length - 1, shape.action_size))
        self.register_buffer("kept_tasks", torch.empty(0, dtype=torch.long))

    def end_task(self, task):
        new = sample_clips([task], 16).to(self.kept_frames.device)
        self.kept_frames = torch.cat([self.kept_frames, to_uint8(new.frames)])
        self.kept_tasks = torch.cat([self.kept_tasks, new.task])
        if new.actions is not None:
            self.kept_moves = torch.cat([self.kept_moves, new.actions])

    def after_backward(self, clips, progress):
        if not len(self.kept_frames):
            return
        drawn, noise = torch.randint(len(self.kept_frames), (len(clips),)), Noise.fresh(len(clips))
        actions = self.kept_moves[drawn] if self.shape.action_size else None
        old = Clips(self.kept_frames[drawn] / 255, actions, self.kept_tasks[drawn], noise).to(
            clips.frames.device
        )
        pairs = [
            (w.grad, r)
            for w, r in zip(self.trainable(), self.gradient_on(old, progress), strict=True)
            if w.grad is not None
        ]
        if (dot := sum((g * r).sum() for g, r in pairs)) < 0:
            scale = dot / sum(r.square().sum() for _, r in pairs)
            for g, r in pairs:
                g -= scale * r


class Tints(Strategy):
    """Learns a colour correction for each task."""

    weights_by_task = True  # `predict` reads the task label, so that is inferred at test time

    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        self.tints = nn.ParameterList()

    def add_task_modules(self, task):
        self.tints.append(torch.zeros(1, self.shape.channels, 1, 1))

    def tinted(self, rollout, task):
        return type(rollout)(rollout.frames + torch.stack(list(self.tints))[task])

    def forward(self, clips, progress):
        context, future = clips.split(self.shape.context)
        forecast = self.predict(context, future.shape[1], clips.task, clips.noise).frames
        return super().forward(clips, progress) | {"tinted": (forecast - future).square().mean()}

    def predict(self, context, horizon, task, noise):
        return self.tinted(super().predict(context, horizon, task, noise), task)


class ContrastGap(SetMetric):
    """How far the forecasts' mean contrast is from the truth's, over all of a task's clips."""

    higher_is_better = False

    def __call__(self, forecast, truth, context):
        return torch.stack([forecast.flatten(1).std(1), truth.flatten(1).std(1)], dim=1)

    def summarise(self, features):
        return (features[:, 0].mean() - features[:, 1].mean()).abs().item()
