"""The settings of the paper's world model. The defaults are the published ones."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from cplvid.config.forecasting import RecurrentSettings


class MixtureSettings(RecurrentSettings):
    key = "mixture"  # For the mixture world model, and for `cpl-base`.

    latent_size: PositiveInt = 128  # dimensions of z
    latent_input: Literal["patches", "thumbnail"] = "patches"  # what the prior and the posterior read
    latent_width: PositiveInt = 256  # channels of their encoders
    latent_hidden: PositiveInt = 256  # units of their LSTMs
    conditioning: Literal["tiled", "film"] = "tiled"  # how z, the action and the task reach the layers
    kl_weight: NonNegativeFloat = 1e-4
    free_nats: NonNegativeFloat = 10.0  # a clip's KL is dropped while it is this or less
    task_gain: PositiveFloat = 1.0  # how much faster per-task values learn than shared weights
