"""Every setting of the supervised problems. Their recipes hold the published values, under `paper`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from cplvid.config.posterior import PosteriorSettings, Spread
from cplvid.config.settings import CommonSettings, Section

Criterion = Literal["entropy", "confidence", "agreement", "spread"]


class NetworkSettings(Section):
    """An MLP for points, and a ResNet for images."""

    widths: list[PositiveInt] = Field(default=[10, 10], min_length=1)  # of hidden layers, or of stages
    blocks: PositiveInt = 5  # in a stage
    stride: Literal[1, 2] = 1  # of the first convolution


class SharedTrainingSettings(Section):
    max_steps: PositiveInt | None = None  # a limit on each task, for every method
    augment: bool = False  # flip images, and shift them by up to 4 pixels
    likelihood_std: PositiveFloat = 0.05  # of a regression's Gaussian


class OptimiserSettings(Section):
    epochs: PositiveInt = 40  # a toy task fits in one batch, so its epochs are steps
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 1e-3  # of Adam, which starts afresh on each task
    schedule: Literal["constant", "one_cycle"] = "constant"
    max_grad_norm: PositiveFloat | None = None


class SampledOptimiserSettings(OptimiserSettings):
    samples: PositiveInt = 10  # of the weights, in a training step


class FamilySettings(PosteriorSettings, SampledOptimiserSettings):
    pass


class DiracSettings(FamilySettings):
    family: Literal["dirac"] = "dirac"


class ExplicitSettings(FamilySettings):
    family: Literal["explicit"] = "explicit"


class ImplicitSettings(FamilySettings):
    family: Literal["implicit"] = "implicit"


class CoresetSettings(SampledOptimiserSettings):
    examples: PositiveInt = 100  # held out of each task


class PriorFocusedSettings(SampledOptimiserSettings):
    kl_scale: NonNegativeFloat = 1.0  # the weight of the KL from the prior
    initial_std: Spread = PosteriorSettings().initial_std  # of each weight


class GrowingEWCSettings(OptimiserSettings):
    weight: NonNegativeFloat = 0.01  # of N / 2 times the Fisher quadratic, beside N times the mean NLL
    examples: PositiveInt = 1000  # from which a task's Fisher is estimated


class ExperienceReplaySettings(OptimiserSettings):
    examples: PositiveInt = 100  # kept of each task
    replayed: PositiveInt = 32  # kept inputs of each earlier task, in a step
    temperature: PositiveFloat = 2.0  # of the distillation
    weight: NonNegativeFloat = 100.0  # of the mean distillation loss, beside N times the mean NLL


class InferenceSettings(Section):
    criterion: Criterion = "entropy"  # the one that is ranked; the others are scored too
    samples: Annotated[int, Field(ge=2)] = 100  # of the weights
    together: PositiveInt = 100  # examples that share one inferred task, in a `-bw` method
    max_examples: PositiveInt | None = None  # score only this many of a task


class SupervisedSettings(CommonSettings, extra="forbid"):
    """All that decides a score on a supervised problem, but for the data, the method and the seed."""

    baseline = "chance"
    budgets_folder = "budgets/posterior"
    own_sections = ("dirac", "explicit", "implicit", "coreset", "prior_focused", "ewc", "replay")
    protocol = ("data_seed", "training.max_steps", "evaluation.together", "evaluation.max_examples")

    kind: Literal["posterior"] = "posterior"
    # Of a toy problem's training points; by default each run draws its own.
    data_seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    network: NetworkSettings = NetworkSettings()  # An MLP for points, and a ResNet for images.
    training: SharedTrainingSettings = SharedTrainingSettings()
    dirac: DiracSettings = DiracSettings()
    explicit: ExplicitSettings = ExplicitSettings()
    implicit: ImplicitSettings = ImplicitSettings()
    coreset: CoresetSettings = CoresetSettings()
    prior_focused: PriorFocusedSettings = PriorFocusedSettings()
    ewc: GrowingEWCSettings = GrowingEWCSettings()
    replay: ExperienceReplaySettings = ExperienceReplaySettings()
    evaluation: InferenceSettings = InferenceSettings()

    @classmethod
    def usual_recipe(cls, data: str) -> str:
        return "split_cifar10" if data == "cifar10" else f"posterior_{data}"
