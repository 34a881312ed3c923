import torch
from torch import nn

from cplvid import api


class Drift(api.Forecaster):
    """Predicts each change from the last frame and the last change."""

    def __init__(self, shape, settings):
        super().__init__()
        c = shape.channels
        self.net = nn.Sequential(nn.Conv2d(2 * c, 16, 5, padding=2), nn.ReLU(), nn.Conv2d(16, c, 1))

    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=1.0):
        made = [frames[:, max(frames.shape[1] - 2, 0)], frames[:, -1]]
        for _ in range(horizon):
            made.append(made[-1] + 0.1 * self.net(torch.cat([made[-1], made[-1] - made[-2]], dim=1)))
        forecast = torch.stack(made[2:], dim=1)
        losses = {} if targets is None else {"frames": (forecast - targets).square().flatten(1).mean(1)}
        return api.Rollout(forecast, losses)


class StayClose(api.Strategy):
    """Pulls the weights towards where they were when the task began."""

    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        self.old, self.pull = api.Frozen(model), settings.options.get("pull", 0.001)

    def begin_task(self, task):
        super().begin_task(task)
        self.old = api.Frozen(self.model)

    def forward(self, clips, progress):
        pairs = zip(self.model.parameters(), self.old.parameters(), strict=True)
        distance = sum((new - old).square().sum() for new, old in pairs)
        return super().forward(clips, progress) | {"pull": self.pull * distance}
