"""The settings of the sprite model."""

from pydantic import PositiveInt

from cplvid.config.settings import Section


class SpriteSettings(Section):
    key = "sprites"

    objects: PositiveInt = 6  # that it can find; give it about twice as many as the scene has
    frequencies: PositiveInt = 8  # at which a frame's colours are summed into the scene's code
    hidden: PositiveInt = 48  # units that draw what changes shape, such as an arm
    substeps: PositiveInt = 3  # of the physics, in each frame
    unrolled: PositiveInt = 3  # frames for which the physics runs in training, from every frame of a clip
