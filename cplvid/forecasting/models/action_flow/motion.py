"""From the actions to each forecast frame's code, and to its weights of the flow fields."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.action_flow.settings import ActionFlowSettings
from cplvid.nn.task_table import TaskLinear

AFFINE_FIELDS = 6
# A number that hardly moved in training is huge, once standardised, when it does move.
ACTION_LIMIT = 6.0
WEIGHT_GAIN = 0.3


class Motion(NamedTuple):
    codes: Tensor  # (B, N, code_size)
    weights: Tensor  # (B, N, fields + AFFINE_FIELDS)


def action_features(before: Tensor, actions: Tensor, span: int) -> Tensor:
    """Summarise the actions up to each frame, whatever kind they are. Shape (B, T, 3A + 2).

    The change since the action `before` (B, 1, A) suits position targets, and the running sum suits
    velocities. The action itself follows, and two encodings of time.
    """
    before, actions = (one.clamp(-ACTION_LIMIT, ACTION_LIMIT) for one in (before, actions))
    time = torch.arange(1, actions.shape[1] + 1, device=actions.device) / span
    time_codes = torch.stack([2 * time, 2 * (-5 * time).exp()], dim=1).expand(len(actions), -1, -1)
    features = torch.cat([actions - before, 2 * actions.cumsum(1) / span, actions, time_codes], dim=2)
    return 2 * (features / 2).asinh()  # compress outliers, which would spoil the whole forecast


class MotionEncoder(nn.Module):
    """Near one pose, motion in the image is about linear in that of the joints. So the actions reach the
    weights by a linear path, by one whose gains the scene sets, and by an MLP.
    """

    def __init__(self, shape: ClipShape, settings: ActionFlowSettings) -> None:
        super().__init__()
        inputs, self.moves = 3 * shape.action_size + 2, 2 * shape.action_size
        code, weights = settings.code_size, settings.fields + AFFINE_FIELDS
        # A column means another joint in another robot, so all that reads the actions belongs to a task.
        self.to_code = TaskLinear(inputs + 1, code)
        self.to_gained = TaskLinear(self.moves + 1, code)
        self.to_weights = TaskLinear(self.moves + 1 + 2 * code, weights, zero=True)
        self.mix, self.gains = nn.Linear(code, code), nn.Linear(code, code)

    def forward(self, features: Tensor, scene: Tensor, task: Tensor) -> Motion:
        """`features` (B, N, 3A + 2) are from `action_features`, and `scene` is (B, code_size)."""
        # The linear time code lets the scene move when there is no action.
        moves = torch.cat([features[..., : self.moves], features[..., -2:-1]], dim=2)
        codes = F.silu(self.to_code(F.pad(features, (0, 1), value=1), task) + scene[:, None] / 2)
        codes = F.layer_norm(codes + F.silu(self.mix(codes)), codes.shape[-1:]) / 2
        gained = self.to_gained(moves, task) * self.gains(scene)[:, None]
        weights = self.to_weights(torch.cat([moves, gained, codes], dim=2), task)
        return Motion(codes, WEIGHT_GAIN * weights)
