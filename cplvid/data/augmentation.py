"""Random changes to training clips. A clip's noise decides them, and all of its frames get the same."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cplvid.config.forecasting import TrainingSettings
from cplvid.core.noise import Noise
from cplvid.data.clips import Clips

# At a jitter of 1: the logs of the largest factors, and the largest offsets as shares of the whole range.
CONTRAST, ZOOM, BRIGHTNESS, SHIFT = 0.5, 0.3, 0.15, 0.125


@dataclass(frozen=True)
class JitteredClips(Clips):
    plain: Tensor  # the frames as they were, for a strategy that keeps clips


def augmented(clips: Clips, settings: TrainingSettings) -> Clips:
    clips = clips.randomly_mirrored() if settings.mirror else clips
    if not settings.jitter:
        return clips
    frames = jittered(clips.frames, clips.noise, settings.jitter)
    return JitteredClips(frames, clips.actions, clips.task, clips.noise, clips.frames)


def before_jitter(clips: Clips) -> Tensor:
    return clips.plain if isinstance(clips, JitteredClips) else clips.frames


def jittered(frames: Tensor, noise: Noise, strength: float) -> Tensor:
    """Change the contrast, brightness, zoom and place of `frames` (B, T, C, H, W)."""
    draws = strength * (2 * noise.uniform("jitter", 5, 1, 1, 1, 1) - 1)
    contrast, brightness, zoom, down, right = draws.unbind(1)
    mean = frames.nanmean((1, 2, 3, 4), keepdim=True)
    frames = (mean + (frames - mean) * (CONTRAST * contrast).exp() + BRIGHTNESS * brightness).clamp(0, 1)
    # The nearest pixel, since interpolating would blur what the model must learn to keep sharp.
    for axis, shift in ((-2, down), (-1, right)):
        size = frames.shape[axis]
        from_centre = torch.arange(size, device=frames.device) + 0.5 - size / 2
        places = from_centre[:, None] if axis == -2 else from_centre
        sources = places * (ZOOM * zoom).exp() + size * (0.5 + SHIFT * shift)
        frames = frames.gather(axis, sources.floor().clamp(0, size - 1).long().expand_as(frames))
    return frames
