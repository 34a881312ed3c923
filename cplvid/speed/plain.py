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
def infer_and_forecast(strategy: Strategy, clips: Clips, tasks: int) -> Tensor:
    """Return uint8 forecasts (B, horizon, C, H, W). Each candidate is rolled out to the clip's end."""
    shape, forecasts = strategy.shape, []
    for context, noise in one_by_one(clips, shape.context):
        first, second = context.frames.tensor_split([shape.context // 2], dim=1)
        candidates = torch.arange(tasks, device=first.device)[:, None]
        errors = []
        for task in candidates:
            rest = shape.length - first.shape[1]
            rollout = strategy.predict(Context(first, context.actions), rest, task, noise.fork("inference"))
            errors.append(F.mse_loss(rollout.frames[:, : second.shape[1]], second))
        forecasts.append(forecast(strategy, context, candidates[torch.stack(errors).argmin()], noise))
    return torch.cat(forecasts)


def adapt_and_forecast(strategy: Strategy, clips: Clips, settings: AdaptationSettings) -> Tensor:
    """Return uint8 forecasts (B, horizon, C, H, W), each from a copy that has adapted to its clip."""
    forecasts = []
    for (context, noise), task in zip(one_by_one(clips, strategy.shape.context), clips.task, strict=True):
        copy = adapted(strategy, context, task[None], noise, settings)
        forecasts.append(forecast(copy, context, task[None], noise))
    return torch.cat(forecasts)


def one_by_one(clips: Clips, context: int) -> list[tuple[Context, Noise]]:
    alone = [clips.part(range(clip, clip + 1)) for clip in range(len(clips))]
    return [(clip.split(context)[0], clip.noise) for clip in alone]


@torch.no_grad()
def forecast(strategy: Strategy, context: Context, task: Tensor, noise: Noise) -> Tensor:
    rollout = strategy.predict(context, strategy.shape.horizon, task, noise.fork("sample 0"))
    return to_uint8(rollout.frames).cpu()


def ssim(a: Tensor, b: Tensor) -> Tensor:
    """Score grey uint8 frames (N, H, W) with scikit-image."""
    pairs = zip(a.numpy(), b.numpy(), strict=True)
    return torch.tensor([structural_similarity(*pair, data_range=255) for pair in pairs], dtype=torch.float64)
