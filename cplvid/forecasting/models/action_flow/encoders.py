"""The two encoders: of the context, which is read once, and of the actions up to each forecast frame."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.action_flow.settings import DirectSettings
from cplvid.forecasting.models.layers.convolution import Pointwise
from cplvid.nn.task_table import TaskLinear, TaskTable

PATCH = 4
CHANGE_GAIN = 4.0  # brings the change between two frames to about the size of a frame
AFFINE_FIELDS = 6
# A number that hardly moved in training is huge, once standardised, when it does move.
ACTION_LIMIT = 6.0
WEIGHT_GAIN = 0.3


class SceneEncoder(nn.Module):
    """A small U-Net. A large move brings in what lay far away, so every place needs a wide view."""

    def __init__(self, shape: ClipShape, settings: DirectSettings) -> None:
        super().__init__()
        hidden, grid = settings.hidden, shape.grid(PATCH)
        middle, deep = 2 * hidden, 3 * hidden
        self.embed = Pointwise(2 * shape.channels * PATCH**2, hidden)
        self.places = TaskTable(*grid, hidden, std=0.3)
        self.norm = nn.GroupNorm(1, hidden)
        self.near = nn.Conv2d(hidden, hidden, 3, padding=1)
        self.to_middle = nn.Conv2d(hidden, middle, 3, stride=2, padding=1)
        self.to_deep = nn.Conv2d(middle, deep, 3, stride=2, padding=1)
        self.from_deep = Pointwise(deep, middle)
        self.from_middle = nn.Conv2d(middle, hidden, 3, padding=1)
        self.summarise = nn.Sequential(
            nn.Flatten(),
            nn.Linear(deep * math.prod(shape.grid(4 * PATCH)), settings.code_size),
            nn.LayerNorm(settings.code_size),
        )

    def forward(self, last: Tensor, change: Tensor, task: Tensor) -> tuple[Tensor, Tensor]:
        """Return maps (B, hidden, rows, columns), and their summary (B, code_size)."""
        pixels = torch.cat([2 * last - 1, CHANGE_GAIN * change], dim=1)
        # This is `pixel_unshuffle`, but it leaves the channels last, as the convolutions are fastest on.
        patches = pixels.unflatten(3, (-1, PATCH)).unflatten(2, (-1, PATCH)).permute(0, 1, 3, 5, 2, 4)
        patches = patches.movedim((4, 5), (1, 2)).flatten(3).movedim(-1, 1)
        maps = F.silu(self.norm(self.embed(patches) + self.places(task).movedim(-1, 1)))
        maps = maps + F.silu(self.near(maps))
        middle = F.silu(self.to_middle(maps))
        deep = F.silu(self.to_deep(middle))
        wide = F.silu(self.from_middle(middle + F.interpolate(self.from_deep(deep), scale_factor=2)))
        return maps + F.interpolate(wide, scale_factor=2), self.summarise(deep)


def action_features(before: Tensor, actions: Tensor, span: int, last: int = 0) -> Tensor:
    """Summarise the actions up to each frame, or the `last` few, whatever kind they are. (B, T, 3A + 2).

    The change since the action `before` (B, 1, A) suits position targets, and the running sum suits
    velocities. The action itself follows, and two encodings of time.
    """
    before, actions = (one.clamp(-ACTION_LIMIT, ACTION_LIMIT) for one in (before, actions))
    time = torch.arange(1, actions.shape[1] + 1, device=actions.device) / span
    time_codes = torch.stack([2 * time, 2 * (-5 * time).exp()], dim=1).expand(len(actions), -1, -1)
    features = torch.cat([actions - before, 2 * actions.cumsum(1) / span, actions, time_codes], dim=2)
    return 2 * (features[:, -last:] / 2).asinh()  # compress outliers, which would spoil the whole forecast


class MotionEncoder(nn.Module):
    """Near one pose, motion in the image is about linear in that of the joints. So the actions reach the
    weights by a linear path, by one whose gains the scene sets, and by an MLP.
    """

    def __init__(self, shape: ClipShape, settings: DirectSettings) -> None:
        super().__init__()
        inputs, self.moves = 3 * shape.action_size + 2, 2 * shape.action_size
        code, weights = settings.code_size, settings.fields + AFFINE_FIELDS
        # A column means another joint in another robot, so all that reads the actions belongs to a task.
        self.to_code = TaskLinear(inputs + 1, code)
        self.to_gained = TaskLinear(self.moves + 1, code)
        self.to_weights = TaskLinear(self.moves + 1 + 2 * code, weights, zero=True)
        self.mix, self.gains = nn.Linear(code, code), nn.Linear(code, code)

    def forward(self, features: Tensor, scene: Tensor, task: Tensor) -> tuple[Tensor, Tensor]:
        """From `action_features` to codes (B, N, code_size) and weights (B, N, fields + AFFINE_FIELDS)."""
        # The linear time code lets the scene move when there is no action.
        moves = torch.cat([features[..., : self.moves], features[..., -2:-1]], dim=2)
        codes = F.silu(self.to_code(F.pad(features, (0, 1), value=1), task) + scene[:, None] / 2)
        codes = F.layer_norm(codes + F.silu(self.mix(codes)), codes.shape[-1:]) / 2
        gained = self.to_gained(moves, task) * self.gains(scene)[:, None]
        weights = self.to_weights(torch.cat([moves, gained, codes], dim=2), task)
        return codes, WEIGHT_GAIN * weights
