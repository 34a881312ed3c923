"""Posterior meta-replay for forecasting: a hypernetwork holds a posterior over weights for each task.

The model's loss on a clip replaces N times the NLL, so `kl_scale` and `beta` are relative to that loss. The
weights move at about gain x hidden / sqrt(chunks) times the learning rate. At `fast`, that factor works from
0.3 to 1.
"""

from functools import partial
from typing import ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.posterior import Activation, PosteriorSettings, Spread
from cplvid.core.noise import Noise, scramble, stable_seed
from cplvid.data.clips import Clips, ClipShape, Context
from cplvid.data.streams import TrainingTask
from cplvid.forecasting.models.base import Forecaster, Progress, Rollout
from cplvid.forecasting.strategies.base import Strategy
from cplvid.forecasting.strategies.experts.strategy import require_real_weights
from cplvid.posterior.families import Draws
from cplvid.posterior.meta import MetaPosterior
from cplvid.posterior.target import LowRankTarget, Target

DRAWN_ON_THE_HOST = ("cpu", "mps")


class MetaReplaySettings(PosteriorSettings):
    key = "meta_replay"

    rank: PositiveInt | None = 8  # of the changes to the model's weights; with none, it emits the weights
    samples: PositiveInt = 1  # of the weights, in a training step
    chunk: PositiveInt | None = 4096
    hidden: list[PositiveInt] = Field(default=[240])
    activation: Activation = "tanh"
    gain: PositiveFloat = 0.04
    kl_scale: NonNegativeFloat = 1e-5
    initial_std: Spread = 0.002
    warm_start: bool = True
    settle: bool = True


class MetaReplay(Strategy):
    """The model's own weights stay as they were made, or with `rank` as the first task left them.

    A forecast sorts clips by task on the host, so it is not `pure`. It runs other weights than the model's
    own, which another strategy could not protect, so it does not stack.
    """

    weights_by_task = one_label = traceable = True
    stacks, sections = False, (MetaReplaySettings,)
    search: ClassVar = {"meta_replay.gain": (0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32)}
    seed: Tensor

    def __init__(self, model: Forecaster, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(model, shape, settings)
        require_real_weights(model)
        self.settings = own = MetaReplaySettings.of(settings)
        self.target = LowRankTarget(model, own.rank) if own.rank else Target(model)
        self.posterior = MetaPosterior(self.target.origin(model), own)
        self.register_buffer("seed", torch.randint(2**31, ()))
        self.set_model_trainable()
        self.register_load_state_dict_post_hook(lambda strategy, _: strategy.set_model_trainable())

    @property
    def samples_weights(self) -> bool:
        return self.posterior.family.stochastic

    def forecast_weights(self) -> int:
        """The hypernetwork's output is added to as many weights as the model has, with `rank` or without."""
        return super().forecast_weights() + sum(weight.numel() for weight in self.posterior.parameters())

    def set_model_trainable(self) -> None:
        """With `rank`, the first task also trains the base weights that the low-rank changes apply to."""
        trainable = bool(self.settings.rank) and self.posterior.tasks < 2
        for name in self.target.shapes:
            self.model.get_parameter(name).requires_grad = trainable

    def after_init(self, afresh: list[str]) -> None:
        if not self.settings.rank:
            self.posterior.family.origin = self.target.origin(self.model)

    def begin_task(self, task: TrainingTask) -> None:
        self.posterior.begin_task()
        self.target.add_task(self.model)
        self.set_model_trainable()

    def end_task(self, task: TrainingTask) -> None:
        self.posterior.end_task()

    def generator(self, *purpose: object) -> torch.Generator:
        """The same weights are drawn for every clip, pass and process, so that no batch changes a result."""
        return torch.Generator().manual_seed(stable_seed(int(self.seed), *purpose))

    def draws(self, progress: Progress) -> Draws:
        """A CUDA graph cannot seed a generator on the host, so there the seed and the step make a key."""
        if self.seed.device.type in DRAWN_ON_THE_HOST:
            return self.generator(self.posterior.tasks, float(progress))
        step = ((self.seed.new_zeros(1, dtype=torch.float32) + progress) * 2**24).long()
        return Noise(self.seed ^ scramble(step)).fork(f"task {self.posterior.tasks}")

    def forward(self, clips: Clips, progress: Progress) -> dict[str, Tensor]:
        # The regulariser compares outputs that differ by less than bf16 can hold.
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            samples, penalties = self.posterior.training_terms(self.settings.samples, self.draws(progress))
        models = (partial(self.target, self.model, weights, -1) for weights in samples)
        losses = [self.training_rollout(model, clips, progress).losses for model in models]
        return {name: torch.stack([one[name] for one in losses]).mean() for name in losses[0]} | penalties

    def predict(self, context: Context, horizon: int, task: Tensor, noise: Noise) -> Rollout:
        """Forecast with the centre of each clip's posterior."""
        return Rollout(self.predict_with_samples(context, horizon, task, noise, 0)[0])

    def replaced_weights(self, task: int) -> dict[str, Tensor]:
        return self.target.tensors(self.model, self.posterior.family.centre(self.posterior.raw(task)), task)

    def predict_with_samples(
        self, context: Context, horizon: int, task: Tensor, noise: Noise, samples: int
    ) -> Tensor:
        """With 0 samples, use the posterior's centre."""
        family = self.posterior.family
        forecasts = context.frames.new_empty(samples or 1, len(context), horizon, *context.frames.shape[2:])
        for one in task.unique().tolist():
            raw, clips = self.posterior.raw(one), task == one
            drawn = family.sample(raw, samples, self.generator()) if samples else family.centre(raw)[None]
            inputs = context[clips], torch.zeros_like(task[clips]), horizon, noise[clips]
            models = (partial(self.target, self.model, weights, one) for weights in drawn)
            forecasts[:, clips] = torch.stack([self.run_model(model, *inputs).frames for model in models])
        return forecasts
