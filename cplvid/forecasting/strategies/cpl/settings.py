"""The settings of generative replay. Those of predictive replay default to the published ones."""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from cplvid.config.settings import GeneratorSettings, Section, Share


class ReplaySettings(Section):
    key = "replay"

    every: PositiveInt = 3  # real steps between extra steps on generated or rehearsed clips
    kept_actions: Share = 0.07  # the share of a task's action sequences that is kept; at least one is


class FirstFrameSettings(GeneratorSettings):
    key = "generator"  # For the first-frame generator of `replay`.


class InitialFrameSettings(Section):
    key = "openings"  # For `clip-replay`.

    frames: PositiveInt = 2  # that the generator draws, so that a clip starts in motion; with actions, 1
    clips: PositiveInt = 1024  # of a task, from whose initial frames its generator learns
    steps: PositiveInt = 600  # of that generator, with 32 examples each
    widths: list[PositiveInt] = Field(default=[24, 32, 48], min_length=1)
    latent_size: PositiveInt = 16
    components: PositiveInt = 48  # Gaussians in a task's prior
    replayed: PositiveFloat = 1.0  # generated clips for each real one
    noise: NonNegativeFloat = 1.0  # on their forecast frames, as a multiple of the model's real error
