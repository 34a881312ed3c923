"""The straightforward way to do each job: eager, in fp32, and a clip or a frame at a time."""

import torch
from skimage.metrics import structural_similarity
from torch import Tensor
from torch.nn import functional as F

from cplvid.config.forecasting import AdaptationSettings
from cplvid.core.noise import Noise
from cplvid.data.clips import Clips, Context, to_uint8
from cplvid.forecasting.prediction.adaptation import adapted
from cplvid.forecasting.strategies.base import Strategy


def backpropagate(strategy: Strategy, clips: Clips, progress: float) -> None:
    strategy.zero_grad()
    torch.stack(list(strategy(clips, progress).values())).sum().backward()


@torch.no_grad()
def infer_and_forecast(strategy: Strategy, clip: Clips, tasks: int) -> Tensor:
    """Each candidate is rolled out to the clip's end."""
    context, _ = clip.split(strategy.shape.context)
    first, second = context.frames.tensor_split([strategy.shape.context // 2], dim=1)
    rest = strategy.shape.length - first.shape[1]
    candidates = torch.arange(tasks, device=first.device)[:, None]
    errors = []
    for task in candidates:
        rollout = strategy.predict(Context(first, context.actions), rest, task, clip.noise.fork("inference"))
        errors.append(F.mse_loss(rollout.frames[:, : second.shape[1]], second))
    return forecast(strategy, context, candidates[torch.stack(errors).argmin()], clip.noise)


def adapt_and_forecast(strategy: Strategy, clip: Clips, settings: AdaptationSettings) -> Tensor:
    context, _ = clip.split(strategy.shape.context)
    copy = adapted(strategy, context, clip.task, clip.noise, settings)
    return forecast(copy, context, clip.task, clip.noise)


@torch.no_grad()
def forecast(strategy: Strategy, context: Context, task: Tensor, noise: Noise) -> Tensor:
    """Return a uint8 forecast (1, horizon, C, H, W)."""
    rollout = strategy.predict(context, strategy.shape.horizon, task, noise.fork("sample 0"))
    return to_uint8(rollout.frames).cpu()


def ssim(a: Tensor, b: Tensor) -> Tensor:
    """Score grey uint8 frames (N, H, W) with scikit-image."""
    pairs = zip(a.numpy(), b.numpy(), strict=True)
    return torch.tensor([structural_similarity(*pair, data_range=255) for pair in pairs], dtype=torch.float64)
