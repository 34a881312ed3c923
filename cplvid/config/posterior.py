"""The settings of posterior meta-replay, for any network."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from cplvid.config.settings import Section

Spread = Annotated[float, Field(gt=0, le=10)]
Activation = Literal["relu", "sigmoid", "tanh"]


class PosteriorSettings(Section):
    family: Literal["dirac", "explicit", "implicit"] = "explicit"
    chunk: PositiveInt | None = None  # outputs that the hypernetwork makes at a time; with null, all
    hidden: list[PositiveInt] = Field(default=[100, 100])  # the hypernetwork's layers
    activation: Activation = "relu"
    task_embedding: PositiveInt = 16
    chunk_embedding: PositiveInt = 16
    embedding_std: PositiveFloat = 1.0  # the embeddings' initial deviation
    gain: PositiveFloat = 1.0  # a factor on the outputs, and so on the pace at which Adam moves them
    # The regulariser that holds earlier posteriors in place.
    divergence: Literal["l2", "forward_kl", "reverse_kl", "wasserstein"] = "l2"
    beta: NonNegativeFloat = 1.0  # that regulariser's weight
    kl_scale: NonNegativeFloat = 1.0  # the weight of the KL from the prior
    initial_std: Spread = math.log1p(math.exp(-2.5))  # of each weight; approximate for `implicit`
    warm_start: bool = False  # a new task starts from the last one's posterior
    settle: bool = False  # after a task, undo the drift of the earlier posteriors by least squares
    generator_chunk: PositiveInt | None = None  # as `chunk`, for the implicit posterior's generator
    generator_hidden: list[PositiveInt] = Field(default=[10, 10])  # that generator's layers
    latent_size: PositiveInt = 8  # of its input z
    output_noise: PositiveFloat = 2e-4  # added to its output
    stein_samples: Annotated[int, Field(ge=2)] = 5  # of the Stein estimator
    stein_width: PositiveFloat | None = None  # of its kernel; by default, the median distance between samples
    stein_share: Annotated[float, Field(gt=0, le=1)] = 0.99  # of the eigenvalues' sum that it keeps

    @model_validator(mode="after")
    def check_divergence(self) -> Self:
        if self.divergence != "l2" and self.family != "explicit":
            raise ValueError(f"{self.divergence} compares Gaussians. Set the {self.family} divergence to l2.")
        return self
