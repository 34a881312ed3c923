"""Every setting of a control experiment. The defaults are the published ones for the walker."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from cplvid.config.options import Options
from cplvid.config.settings import CommonSettings, GeneratorSettings, Section, Share

EPISODE_STEPS = {"pushers": 24, "dmc": 1000, "metaworld": 500}  # unless a recipe or its budget says otherwise


class EnvironmentSettings(Section):
    action_repeat: PositiveInt = 1  # simulator steps to one step of the agent
    episode_steps: PositiveInt = 1000  # of the simulator; 24 for pushers, and 500, the most, for metaworld
    # MuJoCo's shadows, reflections and multisampling, which are slow with no GPU; without them, frames of up
    # to 32 pixels are drawn larger and averaged down.
    effects: bool = True
    coarse_shapes: bool = False  # draw MuJoCo's meshes and capsules with fewer triangles
    together: PositiveInt = 1  # episodes played in parallel between updates

    @property
    def agent_steps(self) -> int:
        return -(-self.episode_steps // self.action_repeat)


class ExperienceSettings(Section):
    # Of the agent on each task, the random ones included; rounded up to whole episodes.
    steps: PositiveInt = 200_000
    reward_scale: PositiveFloat = 1.0  # of the rewards in training, not of the scores
    discount: Share = 0.99


class Schedule(Section):
    """The keys that `dreamer` and `curl` share."""

    random_steps: PositiveInt = 2500  # played at random, before the first update on a task
    first_updates: NonNegativeInt = 100  # on those steps alone
    steps_per_update: PositiveFloat = 5  # agent steps for each later update
    batch_size: PositiveInt = 50  # sequences for Dreamer, and transitions for CURL
    buffer_frames: PositiveInt = 500_000  # for each task; beyond this, the oldest episodes are dropped
    max_grad_norm: PositiveFloat | None = 100.0  # of each network
    adam_epsilon: PositiveFloat = 1e-5
    cool_down: Share = 0.0  # the last share of a task's updates, over which learning rates fall to 0


class DreamerSettings(Schedule):
    length: Annotated[int, Field(ge=2)] = 50  # frames of a training sequence
    # `convolutions` needs 64x64 frames, and `patches` any multiple of 8.
    vision: Literal["convolutions", "patches"] = "convolutions"
    depth: PositiveInt = 32  # channels of the first layer that sees the frame
    memory_size: PositiveInt = 200  # of the GRU
    latent_size: PositiveInt = 50
    hidden: PositiveInt = 200  # units of the layers around the GRU
    min_std: PositiveFloat = 0.1  # the lowest deviation of z
    units: PositiveInt = 400  # of the heads
    reward_layers: PositiveInt = 2
    critic_layers: PositiveInt = 3
    actor_layers: PositiveInt = 4
    layer_norm: bool = False  # LayerNorm in the dense layers
    gru_norm: bool = False  # LayerNorm inside the GRU
    frame_weight: PositiveFloat = 1.0
    reward_weight: PositiveFloat = 1.0
    kl_weight: NonNegativeFloat = 1.0
    kl_balance: Share = 0.8  # the share of the KL's gradient that goes to the prior
    free_nats: NonNegativeFloat = 1.0  # the mean KL that is not penalised
    horizon: PositiveInt = 15  # imagined steps
    start_every: PositiveInt = 1  # imagination starts from every so many states of a batch
    td_lambda: Share = 0.95
    entropy_weight: NonNegativeFloat = 1e-4
    value_unit: PositiveFloat = 1.0  # the critic's output is multiplied by this
    target_every: PositiveInt = 100  # updates between copies of the critic to its target
    world_optimiser: Literal["adam", "muon"] = "adam"  # the generator's too
    world_learning_rate: PositiveFloat = 3e-4
    actor_learning_rate: PositiveFloat = 8e-5
    critic_learning_rate: PositiveFloat = 8e-5


class CPLSettings(Section):
    every: PositiveInt = 3  # real updates for each one on replay, and for each of the generator
    exploration: Share = 0.2  # the chance of a uniform action in a replayed step
    augmentation: NonNegativeFloat = 0.5  # the weight of the reward loss on shuffled actions
    conservative: bool = True  # on replay, cap the critic's target by the frozen critic's
    first_frames: Literal["generated", "kept"] = "generated"  # `kept` starts replay from real frames
    kept_frames: NonNegativeInt = 200  # real frames of each task; with 0, the generator rehearses its own
    opening_frames: PositiveInt | None = 25  # only so many first frames of an episode are generated and kept
    generator_learning_rate: PositiveFloat = 3e-4

    @model_validator(mode="after")
    def check_first_frames(self) -> Self:
        if self.first_frames == "kept" and not self.kept_frames:
            raise ValueError("cpl.first_frames cannot be kept while cpl.kept_frames is 0.")
        return self


class ImitationSettings(Section):
    kept_states: PositiveInt = 512  # the world model's, of each task, from which dreams start
    dreams: PositiveInt = 48  # in each update
    length: PositiveInt = 4  # steps of a dream
    noise: NonNegativeFloat = 0.02  # added to dreamed frames before they are encoded
    world_weight: NonNegativeFloat = 1.0  # of all the world model's imitation
    posterior_weight: NonNegativeFloat = 5.0  # within that, of the posterior's KL
    memory_weight: NonNegativeFloat = 10.0  # within that, of the memory's squared error
    actor_weight: NonNegativeFloat = 2.0  # of the actor's squared error


class EpisodeReplaySettings(Section):
    max_bytes: PositiveInt | None = None  # of all kept episodes; by default, a fifth of what one task plays
    share: PositiveFloat = 0.5  # replayed sequences that join a batch, for each real one


class CURLSettings(Schedule):
    random_steps: PositiveInt = 1000
    first_updates: NonNegativeInt = 1000
    steps_per_update: PositiveFloat = 1
    batch_size: PositiveInt = 128
    buffer_frames: PositiveInt = 100_000
    max_grad_norm: PositiveFloat | None = None
    adam_epsilon: PositiveFloat = 1e-8
    stack: PositiveInt = 3  # frames in an observation
    padding: NonNegativeInt = 4  # pixels on each side, before the random crop
    layers: PositiveInt = 4  # of the encoder
    channels: PositiveInt = 32
    code_size: Annotated[int, Field(ge=2)] = 50
    units: PositiveInt = 1024  # of the two layers of the actor and the critics
    learning_rate: PositiveFloat = 1e-3
    temperature: PositiveFloat = 0.1  # at first; it adapts towards an entropy of minus the action size
    temperature_learning_rate: PositiveFloat = 1e-4
    critic_target_rate: Share = 0.01  # how fast the target follows, at every second update
    encoder_target_rate: Share = 0.05


class AgentEWCSettings(Section):
    dreamer_weight: NonNegativeFloat = 1000.0  # of the penalty; this and the next are untuned at `paper`
    curl_weight: NonNegativeFloat = 1000.0
    normalise: bool = False  # scale each network's Fisher of each task to a mean of 1
    task_gains: bool = False  # Dreamer gets a scale and a shift of each channel for each task
    samples: PositiveInt = 256  # from which a task's Fisher is estimated


class RestartSettings(Section):
    below: float | None = None  # restart a continual method if its first task ends under this return
    limit: PositiveInt = 3  # the most restarts


class EpisodeEvaluationSettings(Section):
    episodes: PositiveInt = 10  # for each cell of the matrix
    choice_steps: PositiveInt = 8  # the frames of an episode from which cpl-plus chooses its expert


class GraphSettings(Section):
    cuda_graphs: bool = True  # one for each kind of update; never with a class of your own
    step_graphs: bool = True  # a graph holds the whole update, and not only its gradient
    # The most of the buffer on a GPU; by default an eighth of its free memory.
    resident_bytes: NonNegativeInt | None = None


class ControlSettings(CommonSettings, extra="forbid"):
    """All that decides a return, but for the suite, the method and the seed."""

    baseline = "random"
    budgets_folder = "budgets/control"
    step_name = "updates"  # its steps are those of the environment
    own_sections = ("dreamer", "cpl", "imitation", "er", "generator", "curl", "ewc", "options")
    protocol = ("frame_size", "environment", "experience.steps", "restart", "evaluation.episodes")

    kind: Literal["control"] = "control"
    frame_size: Annotated[int, Field(ge=8, le=256)] = 64
    environment: EnvironmentSettings = EnvironmentSettings()
    experience: ExperienceSettings = ExperienceSettings()
    dreamer: DreamerSettings = DreamerSettings()
    cpl: CPLSettings = CPLSettings()  # For CPL's replay.
    # For `cpl-imitate`. The defaults have been tried only at `fast`.
    imitation: ImitationSettings = ImitationSettings()
    er: EpisodeReplaySettings = EpisodeReplaySettings()  # For `dreamer-er`.
    generator: GeneratorSettings = GeneratorSettings()
    curl: CURLSettings = CURLSettings()
    ewc: AgentEWCSettings = AgentEWCSettings()
    options: Options = Field(default={}, validate_default=True)  # for your own classes
    restart: RestartSettings = RestartSettings()
    evaluation: EpisodeEvaluationSettings = EpisodeEvaluationSettings()
    speed: GraphSettings = Field(default=GraphSettings(), exclude=True)

    @classmethod
    def usual_recipe(cls, data: str) -> str:
        return data if data in ("dmc", "metaworld") else "control_quickstart"

    @classmethod
    def defaults_for(cls, data: str) -> dict[str, Any]:
        return {"environment.episode_steps": EPISODE_STEPS[data]} if data in EPISODE_STEPS else {}
