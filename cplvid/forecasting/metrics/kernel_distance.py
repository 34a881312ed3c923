"""A kernel distance between true and forecast clips, on DINOv2's features. It is not FVD.

A frame costs about 12 GFLOP, which is far more than a small model's forecast of it does.
"""

import math
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.config.forecasting import EvaluationSettings
from cplvid.core.errors import UserError
from cplvid.data.clips import Context
from cplvid.forecasting.metrics.base import SetMetric
from cplvid.forecasting.metrics.weights import Pretrained, hash_of, require_pictures
from cplvid.nn.backbone import load_network

DINOV2 = Pretrained(
    "facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056", "evaluation.dinov2_weights"
)
DINOV2_HASH = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"  # of the download
SIDE, MEAN, DEVIATION = 224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FRAMES_AT_ONCE, CLIPS_AT_ONCE, KEPT_CLIPS = 16, 1024, 16_384  # these bound the memory
TRUE_TOKENS = WeakKeyDictionary[nn.Module, dict[tuple[torch.Size, bytes], Tensor]]()


class KernelDistance(SetMetric):
    label, higher_is_better = "Kernel distance", False
    may_be_blank = first_sample_only = deep = True
    fewest_videos = 2

    def __init__(self, settings: EvaluationSettings) -> None:
        super().__init__(settings)
        self.source = hash_of(settings.dinov2_weights) or DINOV2_HASH

    def __call__(self, forecast: Tensor, truth: Tensor, context: Context) -> Tensor:
        """Return the true clip's features, and then the forecast's."""
        require_pictures("kernel_distance", truth)
        network = dinov2(self.settings.dinov2_weights, forecast.device)
        known = torch.cat([context.frames[:, -1:], truth], dim=1)
        tokens = torch.stack([true_tokens(network, clip) for clip in known])
        last, real, generated = tokens[:, :1], tokens[:, 1:], embedded(network, forecast)
        return torch.cat([clip_features(last, real), clip_features(last, generated)], dim=1)

    def summarise_videos(self, features: Tensor, videos: Sequence[str]) -> float:
        real, generated = features.chunk(2, dim=1)
        return kernel_distance(real, generated, videos)


def clip_features(last: Tensor, frames: Tensor) -> Tensor:
    """Join the mean of the tokens (B, horizon, D) to their mean absolute change. Shape (B, 2D)."""
    return torch.cat([frames.mean(1), frames.diff(dim=1, prepend=last).abs().mean(1)], dim=1)


def kernel_distance(real: Tensor, generated: Tensor, videos: Sequence[str]) -> float:
    """Return the unbiased squared MMD. Clips of one video are alike, so only pairs across videos count."""
    numbers = {video: number for number, video in enumerate(dict.fromkeys(videos))}
    video, x, y = torch.tensor([numbers[one] for one in videos]), real.double(), generated.double()
    total, pairs = 0.0, 0
    for rows in torch.arange(len(x)).split(CLIPS_AT_ONCE):
        apart = video[rows, None] != video
        terms = kernel(x[rows], x) + kernel(y[rows], y) - kernel(x[rows], y) - kernel(y[rows], x)
        total, pairs = total + float(terms[apart].sum()), pairs + int(apart.sum())
    return total / pairs if pairs else math.nan


def kernel(a: Tensor, b: Tensor) -> Tensor:
    return (a @ b.T / a.shape[1] + 1) ** 3


def true_tokens(network: nn.Module, clip: Tensor) -> Tensor:
    """Every row of every method has the same true clips, so their tokens (T, D) are kept."""
    kept = TRUE_TOKENS.setdefault(network, {})
    if (key := (clip.shape, sha256(clip.cpu().numpy().tobytes()).digest())) in kept:
        return kept[key]
    tokens = embedded(network, clip[None])[0]
    if len(kept) < KEPT_CLIPS:
        kept[key] = tokens
    return tokens


def embedded(network: nn.Module, frames: Tensor) -> Tensor:
    """Return each frame's class token. Shape (B, T, C, H, W) to (B, T, D)."""
    mean, deviation = (frames.new_tensor(one).view(3, 1, 1) for one in (MEAN, DEVIATION))
    tokens = []
    for some in frames.flatten(0, 1).split(FRAMES_AT_ONCE):
        # DINOv2's own processor also crops, which would lose whatever happens at the edges.
        pixels = F.interpolate(some, (SIDE, SIDE), mode="bicubic", antialias=True).clamp(0, 1)
        tokens.append(network((pixels - mean) / deviation).pooler_output)
    return torch.cat(tokens).unflatten(0, frames.shape[:2])


@cache
def dinov2(weights: str | None, device: torch.device) -> nn.Module:
    folder = Path(weights).expanduser() if weights else DINOV2.download()
    network = load_network(folder, f"Correct {DINOV2.key}.")
    if network.config.model_type != "dinov2":
        raise UserError(f"{folder} holds a {network.config.model_type}, not DINOv2. Correct {DINOV2.key}.")
    return network.to(device)
