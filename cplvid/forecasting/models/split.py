"""The base of a model that is split into encoding, stepping and decoding."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from cplvid.core.noise import Noise
from cplvid.forecasting.models.base import Forecaster, Progress, Rollout


class LatentForecaster(Forecaster):
    """A model that is split into `encode`, `step` and `decode`, which makes planning faster.

    A rollout then reads its context once for all candidates, and decodes only the frames that it needs.
    It goes through `forward` or `predict` whenever the split might give other frames: if a subclass overrides
    `forward` and none of the three, if the model has a forward hook, or if the strategy overrides `predict`.
    On data without actions, `actions` and `action` are None.

    A state is a tensor, or tuples, lists and dicts of them. Each tensor has the clip as its first axis, and
    is never changed in place. A state may also hold a `Noise`, and other values that all clips share.
    """

    def encode(self, frames: Tensor, actions: Tensor | None, task: Tensor, noise: Noise) -> Any:
        """Return the state at the last of `frames` (B, T, C, H, W), for any T. `actions` is (B, T - 1, A)."""
        raise NotImplementedError

    def step(self, state: Any, action: Tensor | None) -> Any:
        """Return the state one frame later, after `action` (B, A)."""
        raise NotImplementedError

    def decode(self, state: Any) -> Tensor:
        """Return the frame (B, C, H, W) of a state that `step` gave."""
        raise NotImplementedError

    def unroll(self, state: Any, actions: Tensor | None, steps: int, last: int) -> Tensor:
        """Take `steps` under `actions` (B, steps, A), and return the `last` frames (B, last, C, H, W)."""
        frames = []
        for step in range(steps):
            state = self.step(state, None if actions is None else actions[:, step])
            if step >= steps - last:
                frames.append(self.decode(state))
        return torch.stack(frames, dim=1)

    def unroll_candidates(self, state: Any, candidates: Tensor, last: int) -> Tensor:
        """As `unroll`, from the state of one clip under each of `candidates` (N, steps, A)."""
        return self.unroll(repeated(state, len(candidates)), candidates, candidates.shape[1], last)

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
        """The loss is the forecast's mean squared error. Override this for another."""
        now = frames.shape[1] - 1
        past, ahead = (None, None) if actions is None else (actions[:, :now], actions[:, now:])
        forecast = self.unroll(self.encode(frames, past, task, noise), ahead, horizon, horizon)
        if targets is None:
            return Rollout(forecast)
        return Rollout(forecast, {"frames": (forecast - targets).square().flatten(1).mean(1)})


def repeated(state: Any, clips: int) -> Any:
    """Return the state of one clip as that of many, with no copy."""
    state = tree_map_only(Tensor, lambda one: one.expand(clips, *one.shape[1:]), state)
    return tree_map_only(Noise, lambda one: Noise(one.keys.expand(clips)), state)
