"""Averaged gradient episodic memory, A-GEM (Chaudhry et al., 2019)."""

import math
from collections.abc import Sequence

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.settings import Section
from cplvid.core import ranks
from cplvid.core.noise import Noise
from cplvid.data.clips import Clips, ClipShape
from cplvid.data.streams import TrainingTask, read_clips
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.strategies.base import Strategy
from cplvid.forecasting.strategies.replay.kept_clips import KeptClips


class AGEMSettings(Section):
    key = "agem"

    bytes: PositiveInt = 128_000_000  # for the kept clips of all tasks together
    reference: PositiveFloat = 1.0  # clips of the reference batch, for each clip of the step's own


class AGEM(Strategy):
    pure, sections = True, (AGEMSettings,)
    recordable_hooks = True

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        self.agem, self.clips_per_pass = AGEMSettings.of(settings), settings.speed.clips_per_pass
        self.episodes = KeptClips(self.shape, settings, AGEMSettings.key)

    def after_backward(self, clips: Clips, progress: float) -> None:
        if not len(self.episodes):
            return
        old = self.episodes.sample(math.ceil(self.agem.reference * len(clips)))
        size = self.clips_per_pass or len(clips)  # what fits in memory for the step's own batch
        parts = (old.part(range(start, start + size)) for start in range(0, len(old), size))
        reference = sum(len(part) / len(old) * flat(self.gradient_on(part, progress)) for part in parts)
        assert isinstance(reference, Tensor)
        ranks.copy_from_leader(reference)  # a GPU sums in no fixed order, and the weights must stay alike
        project(self.trainable(), reference)

    def end_task(self, task: TrainingTask) -> None:
        """Share the slots equally. Those that are left over go to the earliest tasks."""
        kept, tasks = self.episodes, task.index + 1
        shares = [len(range(one, kept.slots, tasks)) for one in range(tasks)]
        slots = [(kept.task == one).nonzero()[:share, 0] for one, share in enumerate(shares)]
        kept.keep_only(torch.cat(slots))
        if windows := [task.window(number) for number in torch.randperm(len(task))[: shares[-1]].tolist()]:
            new = read_clips(windows, self.shape, Noise.fresh(len(windows))).to(kept.frames.device)
            kept.grow(len(kept) + len(new))
            kept.put(torch.arange(len(kept) - len(new), len(kept), device=new.task.device), new)


def project(weights: Sequence[nn.Parameter], reference: Tensor) -> None:
    """Project the whole gradient so that its dot product with `reference` is not negative."""
    gradient = flat([torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights])
    along = gradient @ reference
    gradient -= torch.where(along < 0, along / (reference @ reference), 0) * reference
    for weight, part in zip(weights, gradient.split([weight.numel() for weight in weights]), strict=True):
        weight.grad = torch.empty_like(weight).copy_(part.view(weight.shape))  # fused Adam needs its layout


def flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])
