"""The U-Net model's two forms: one forecasts the mean frame, and the other samples a frame."""

from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.settings import Section
from cplvid.core.noise import Noise
from cplvid.data.clips import ClipShape
from cplvid.data.missing import frame_errors
from cplvid.forecasting.models.action_flow.direct import DirectForecaster, RolloutStart, Scene
from cplvid.forecasting.models.losses import log_error, structure_errors
from cplvid.forecasting.models.unet.painter import Draft, Drafter, Painter
from cplvid.forecasting.models.unet.settings import SamplerSettings, UNetSettings

DRAFT_WEIGHT = 0.25  # of the first warp's loss
CPU_PIXELS, GPU_PIXELS = 2**16, 2**20  # of the frames that are forecast at once


class MeanUNet(DirectForecaster):
    pure = cpu_bf16 = True
    sections: ClassVar[tuple[type[Section], ...]] = (UNetSettings,)
    settings: UNetSettings

    def __init__(self, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(shape, own := UNetSettings.of(settings))
        self.shape = shape
        self.drafter, self.painter = Drafter(shape, own), Painter(shape, own, denoises=self.stochastic)

    def draw(self, scene: Scene, features: Tensor) -> Tensor:
        pixels = CPU_PIXELS if features.is_cpu else GPU_PIXELS
        at_once, frames = max(1, pixels // scene.frame[:, 0].numel()), []
        for part in features.split(at_once, dim=1):
            codes, weights = self.motion(part, scene.summary, scene.task)
            draft = self.drafter(scene.frame, scene.change, scene.maps, codes, weights)
            frames.append(self.paint(draft, scene.noise).unflatten(0, part.shape[:2]))
        return torch.cat(frames, dim=1)

    def paint(self, draft: Draft, noise: Noise) -> Tensor:
        return self.painter(draft)

    def paint_in_training(self, draft: Draft, truth: Tensor, noise: Noise) -> Tensor:
        return self.painter(draft)

    def training_frames(
        self,
        start: RolloutStart,
        features: Tensor,
        truth: Tensor,
        valid: Tensor | None,
        task: Tensor,
        noise: Noise,
    ) -> tuple[Tensor, Tensor]:
        """The data is small for this network, so its brightness, its actions and its code are disturbed."""
        own = self.settings
        spread = 0.0 if self.shape.value_range else own.brightness  # other data has units
        gain = (spread * (2 * noise.uniform("brightness", 1, 1, 1) - 1)).exp()
        scene, truth = self.read(gain * start.frame, gain * start.change, task, noise), gain[:, None] * truth
        features = features + own.action_noise * noise.normal("actions", *features.shape[1:])
        codes, weights = self.motion(features, scene.summary, scene.task)
        codes = codes * (noise.uniform("dropout", *codes.shape[1:]) > own.dropout) / (1 - own.dropout)
        draft = self.drafter(scene.frame, scene.change, scene.maps, codes, weights)
        warped = draft.warped.view_as(truth)
        truth = truth if valid is None else torch.where(valid, truth, warped.detach())
        frames = self.paint_in_training(draft, truth, noise).view_as(truth)
        losses = (
            log_error(frame_errors(frames, truth, valid))
            + DRAFT_WEIGHT * log_error(frame_errors(warped, truth, valid))
            + own.structure_weight * structure_errors(frames, truth, valid)
        )
        return frames / gain[:, None], losses


class SamplingUNet(MeanUNet):
    """A rectified flow (Liu et al., 2023) whose network predicts the clean frame."""

    pure = cpu_bf16 = stochastic = True
    forecasts_in_training, sections = False, (UNetSettings, SamplerSettings)

    def __init__(self, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(shape, settings)
        self.sampler = SamplerSettings.of(settings)

    def paint(self, draft: Draft, noise: Noise) -> Tensor:
        """All of a clip's frames start from one noise, or they would flicker."""
        own, start = self.sampler, noise.normal("start", 1, *draft.last.shape[1:])
        x = own.temperature * start.expand(-1, len(draft.last) // len(start), -1, -1, -1).flatten(0, 1)
        # The steps are shorter in heavy noise, where the layout is decided.
        levels = [own.last_level * (step / (own.steps - 1)) ** 1.25 for step in range(own.steps)]
        for level, later in pairwise([*levels, 1.0]):
            estimate = self.painter(draft, x, x.new_full((len(x), 1, 1, 1), level))
            x = torch.lerp(x, 2 * self.shape.bounded(estimate) - 1, (later - level) / (1 - level))
        return estimate

    def paint_in_training(self, draft: Draft, truth: Tensor, noise: Noise) -> Tensor:
        """Most examples are very noisy, as a faint trace of the truth would spare it the forecasting."""
        level = noise.uniform("level", truth.shape[1], 1, 1, 1).square()
        noisy = torch.lerp(noise.normal("pixels", *truth.shape[1:]), 2 * truth - 1, level)
        return self.painter(draft, noisy.flatten(0, 1), level.flatten(0, 1))
