"""The settings of the action-flow model, and those that the U-Net shares with it."""

from pydantic import PositiveInt

from cplvid.config.settings import Section, Share


class DirectSettings(Section):
    hidden: PositiveInt = 24  # channels of the scene's maps
    fields: PositiveInt = 6  # learned flow fields, beside the six affine ones
    code_size: PositiveInt = 128  # units that describe a forecast frame
    frames_per_clip: PositiveInt = 2  # forecast frames of a training clip, drawn at random
    one_frame: Share = 0.15  # the share of training clips that are forecast from their first frame alone


class ActionFlowSettings(DirectSettings):
    key = "action_flow"

    refiner: PositiveInt = 16  # channels of the convolutions on each forecast frame
