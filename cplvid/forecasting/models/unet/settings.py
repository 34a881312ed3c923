"""The settings of both forms of the U-Net model."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt

from cplvid.config.settings import Section
from cplvid.forecasting.models.action_flow.settings import DirectSettings


class UNetSettings(DirectSettings):
    key = "unet"

    patch: PositiveInt = 2  # the side of the patches that its first level reads
    widths: list[PositiveInt] = Field(default=[64, 128, 192, 256], min_length=1)  # of the U-Net's levels
    frames_per_clip: PositiveInt = 1
    structure_weight: NonNegativeFloat = 5.0  # of the loss on local contrast and structure
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1  # of the code that describes a frame
    action_noise: NonNegativeFloat = 0.05  # its deviation in training, on the summaries of the actions
    # The log of the largest factor by which training scales a video.
    brightness: Annotated[float, Field(ge=0, le=1)] = 0.1


class SamplerSettings(Section):
    key = "unet_sample"  # For the sampler of `unet-sample`, which also reads `unet`.

    steps: Annotated[int, Field(ge=2, le=100)] = 4
    last_level: Annotated[float, Field(gt=0, lt=1)] = 0.65  # the frame's share in what the last step reads
    temperature: NonNegativeFloat = 0.5  # the deviation of the noise that it starts from; training uses 1
