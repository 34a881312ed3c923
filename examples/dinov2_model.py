import torch
from torch import nn
from torch.nn import functional as F

from cplvid.api import Backbone, LatentForecaster

REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PATCHES, WIDTH = 4, 16  # along a side of the frame, and channels


class DinoDrift(LatentForecaster):
    """Predicts each change from the last frame and change, the action, and DINOv2's view of the context."""

    def __init__(self, shape, settings):
        super().__init__()
        folder, c = settings.options.get("backbone"), shape.channels
        self.dino = Backbone(folder) if folder else Backbone("facebook/dinov2-small", revision=REVISION)
        self.scene = nn.Conv2d(self.dino.network.config.hidden_size, WIDTH, 1)
        self.motion = nn.Conv2d(2 * c, WIDTH, 5, padding=2)
        self.action = nn.Linear(shape.action_size, WIDTH) if shape.action_size else None
        self.change = nn.Sequential(nn.ReLU(), nn.Conv2d(WIDTH, c, 3, padding=1))

    def encode(self, frames, actions, task, noise):
        last, side = frames[:, -1], PATCHES * self.dino.network.config.patch_size
        mean, deviation = (last.new_tensor(one).view(3, 1, 1) for one in (MEAN, DEVIATION))
        pixels = (F.interpolate(last, (side, side), mode="bilinear") - mean) / deviation
        tokens = self.dino(pixels).last_hidden_state[:, -(PATCHES**2) :]
        scene = self.scene(tokens.transpose(1, 2).unflatten(2, (PATCHES, PATCHES)))
        before = frames[:, max(frames.shape[1] - 2, 0)]
        return last, last - before, F.interpolate(scene, last.shape[2:], mode="bilinear")

    def step(self, state, action):
        frame, change, scene = state
        hidden = self.motion(torch.cat([frame, change], dim=1)) + 0.1 * scene
        if action is not None:
            hidden = hidden + self.action(action)[..., None, None]
        change = 0.1 * self.change(hidden)
        return frame + change, change, scene

    def decode(self, state):
        return state[0]
