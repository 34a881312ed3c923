"""The forecasting settings that methods share. The defaults are the published ones.

A model or a strategy with settings of its own declares that section in its own file.
"""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from cplvid.config.options import Options
from cplvid.config.planning import PlanningSettings
from cplvid.config.settings import CommonSettings, Section, Share
from cplvid.config.streams import DetectorSettings, ProbeSettings, ScheduleSettings
from cplvid.core.sizes import FrameSize, sides, size_of


class HeadSettings(Section):
    patch: PositiveInt = 4  # the side of patches folded into channels
    head: Literal["pixels", "flow"] = "pixels"  # draw the next frame, or warp and correct the last
    loss: Literal["mse", "log_mse"] = "mse"  # on each frame, summed over the steps


class ModelSettings(HeadSettings):
    hidden: PositiveInt = 64  # channels of the maps that the head reads
    context_weight: NonNegativeFloat = 1.0  # of the loss on context frames, beside 1 for forecast frames
    teacher_forcing: Share = 2 / 3  # the share of a task over which it falls from 1 to 0


class RecurrentSettings(ModelSettings):
    layers: PositiveInt = 4  # ST-LSTM cells
    kernel: Literal[1, 3, 5, 7] = 5
    cell: Literal["full", "slim"] = "full"  # slim has no LayerNorm, and 1x1 kernels on the memories


class TrainingSettings(Section):
    steps: PositiveInt = 30_000  # on real clips, for each task
    batch_size: PositiveInt = 32  # clips in a step
    optimiser: Literal["adam", "adamw", "sgd"] = "adam"  # it starts afresh on each task
    learning_rate: PositiveFloat = 5e-4
    weight_decay: NonNegativeFloat = 0.0  # decoupled under AdamW, and otherwise added to the gradient
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9  # only `sgd` uses it
    adam_beta2: Annotated[float, Field(ge=0, lt=1)] = 0.999
    schedule: Literal["constant", "one_cycle"] = "constant"  # a cycle peaks at a tenth of a task
    max_grad_norm: PositiveFloat | None = None  # clips the model and the generator separately
    mirror: bool = False  # flip half of the training clips left to right
    # The strength of random changes of contrast, zoom, brightness and place, also to replayed clips; at 1, up
    # to 1.6 times, 1.35 times, 0.15 and an eighth of the frame; not with actions.
    jitter: Annotated[float, Field(ge=0, le=4)] = 0.0


class PretrainSettings(Section):
    tasks: list[str] = Field(default=[])  # learned jointly before the stream, which then lacks them
    steps: NonNegativeInt | None = None  # for each of them; by default, the recipe's `training.steps`


class EvaluationSettings(Section):
    # A task that is not yet learned is inferred even with `given`.
    task_label: Literal["inferred", "given", "random"] = "inferred"
    # Take the task that best explains the context, weigh all tasks by that, or take the least uncertain.
    inference: Literal["context", "weighted", "uncertainty"] = "context"
    backtests: Annotated[int, Field(ge=1, le=100)] = 3  # for `weighted`: cuts of the context
    backtest_frames: Annotated[int, Field(ge=2)] | None = None  # instead, one backtest on so many last frames
    # A task's weight falls as this power of its error.
    sharpness: Annotated[float, Field(ge=0, le=1e6)] = 10.0
    shortlist: PositiveInt | None = None  # backtest only so many experts, chosen by appearance
    least_weight: Share = 0.0  # a task with less has no part in a forecast, unless it is the best
    weight_samples: Annotated[int, Field(ge=2)] = 4  # their spread is a forecast's uncertainty
    samples: PositiveInt = 10  # forecasts scored for each clip
    batch_size: PositiveInt = 16  # 128 on CUDA unless set; it changes speed and memory, not scores
    max_clips: PositiveInt | None = None  # scored of a task, evenly spaced
    cells: Literal["all", "seen", "diagonal"] = "all"  # scored beside the matrix's last row
    shuffle_actions: bool = False  # give each clip another's actions
    metrics: list[str] = Field(default=[])  # beside PSNR and SSIM: built-in names, or module:Class
    # By task, the action columns (from 1) that are position targets; by default the training data decides.
    position_columns: dict[str, list[PositiveInt]] = Field(default={})
    # Score LPIPS, the kernel distance, and action ranking and recovery only at the end, on so many clips.
    deep_clips: PositiveInt | None = None
    lpips: Literal["alex", "vgg"] | None = None  # also score LPIPS, with this trunk
    lpips_weights: str | None = None  # a file or a folder of the trunk's weights, in place of the download
    dinov2_weights: str | None = None  # a folder of the weights for the kernel distance


class AdaptationSettings(Section):
    steps: NonNegativeInt = 5  # of test-time adaptation on each clip
    learning_rate: PositiveFloat = 5e-4


class SpeedSettings(Section):
    # Accumulate gradients over passes of so many clips; by default 8 on a CPU if the method is `pure`.
    clips_per_pass: PositiveInt | None = None
    bf16: bool = True  # in training, on a GPU that has it, or a CPU and a model that gain from it
    cuda_graphs: bool = True
    step_graphs: bool = True  # a CUDA graph holds the whole step, and not only its gradient
    # The most training data on the device; by default an eighth of a GPU's free memory, or else 500 MB.
    resident_bytes: NonNegativeInt | None = None
    compile: bool | Literal["auto"] = "auto"  # `auto` compiles on CUDA, where that saves time


class ForecastingSettings(CommonSettings, extra="forbid"):
    """All that decides a forecasting score, but for the data, the method and the seed."""

    baseline = "persistence"
    budgets_folder = "budgets"
    protocol = (
        *("context", "horizon", "actions", "standardise_actions", "frame_size", "hold_out"),
        *(
            "evaluation.task_label",
            "evaluation.samples",
            "evaluation.max_clips",
            "evaluation.shuffle_actions",
        ),
        *("evaluation.metrics", "evaluation.lpips", "evaluation.lpips_weights", "evaluation.dinov2_weights"),
        *("schedule", "probes", "planning", "evaluation.cells", "evaluation.deep_clips"),
        *("evaluation.position_columns", "episodes", "pretrain.tasks"),
    )

    kind: Literal["forecasting"] = "forecasting"
    context: int = Field(ge=2)  # frames given, of which task inference needs two
    horizon: PositiveInt  # frames forecast
    actions: bool = False  # give the actions to the model
    standardise_actions: bool | None = None  # by default, if the prepared data has their statistics
    frame_size: FrameSize | None = None  # shrink video as it is read, as in 32 or 48x64; arrays take none
    hold_out: Literal["persons", "ranges"] = "persons"  # what `split: val` takes from KTH's training
    world_model: str = "cpl-base"  # the built-in model that a strategy trains if it is named alone
    init: str | None = Field(default=None, min_length=1)  # a run, an export or a Hub id to start from
    pretrain: PretrainSettings = PretrainSettings()
    episodes: PositiveInt | None = None  # each task trains on only its first so many recordings
    options: Options = Field(default={}, validate_default=True)  # for your own classes
    schedule: ScheduleSettings = ScheduleSettings()
    detector: DetectorSettings = DetectorSettings()
    probes: ProbeSettings = ProbeSettings()
    training: TrainingSettings = TrainingSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    adaptation: AdaptationSettings = AdaptationSettings()
    planning: PlanningSettings = PlanningSettings()
    # These keys change only rounding, so they are neither stored nor compared.
    speed: SpeedSettings = Field(default=SpeedSettings(), exclude=True)

    @classmethod
    def usual_recipe(cls, data: str) -> str:
        return "folder"  # it leaves the methods as the budget has them

    @property
    def pretrains(self) -> bool:
        return bool(self.pretrain.tasks) and self.pretrain.steps != 0

    @property
    def starts_trained(self) -> bool:
        return bool(self.init) or self.pretrains

    def spending(self) -> dict[str, int]:
        clips = self.training.batch_size
        stated = {"schedule.steps x training.batch_size": sum(self.schedule.steps or ()) * clips}
        usual = {"training.steps x training.batch_size": self.training.steps * clips}
        return usual | (stated if self.schedule.steps else {})

    @field_validator("frame_size", mode="before")
    @classmethod
    def in_one_spelling(cls, given: FrameSize | float | None) -> FrameSize | None:
        if given is None:
            return None
        if min(grid := sides(str(given).removesuffix(".0"))) < 8:
            raise ValueError("frame_size takes sides of 8 pixels or more.")
        return size_of(*grid)

    @model_validator(mode="after")
    def check_agreement(self) -> Self:
        if self.actions and self.training.mirror:
            raise ValueError("training.mirror would flip frames but not their actions. Set it to false.")
        if self.actions and self.training.jitter:
            raise ValueError("training.jitter would zoom frames but not their actions. Set it to 0.")
        if self.shuffle_tasks and self.schedule.order:
            raise ValueError("shuffle_tasks would undo schedule.order. Use schedule.rounds with it.")
        if unmet := [task for task in self.tasks or () if task not in (self.schedule.order or [task])]:
            raise ValueError(f"tasks has {unmet[0]}, which schedule.order never visits.")
        if len({*self.pretrain.tasks}) < len(self.pretrain.tasks):
            raise ValueError("pretrain.tasks names a task twice.")
        if self.pretrain.steps and not self.pretrain.tasks:
            raise ValueError("pretrain.steps needs pretrain.tasks.")
        if self.evaluation.shuffle_actions and not self.actions:
            raise ValueError("evaluation.shuffle_actions needs a recipe with actions.")
        return self
