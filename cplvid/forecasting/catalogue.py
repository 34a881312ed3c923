"""The built-in models, strategies, metrics and methods. A class is imported only when it is used."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, NamedTuple

from cplvid.config.method import BaseMethod
from cplvid.core.errors import UserError
from cplvid.core.plugins import Base, load_subclass


class Listed(NamedTuple):
    place: str  # module:Class in this package
    about: str

    def load(self) -> Any:
        return resolve_name(f"{__package__}.{self.place}")


def find_class(name: str, table: Mapping[str, Listed], base: type[Base], refusal: str) -> type[Base]:
    """Return a built-in class by its name, or a user's by module:Class."""
    if name in table:
        return table[name].load()
    if ":" not in name:
        raise UserError(f"{refusal}. Choose from {', '.join(table)}, or module:Class.")
    return load_subclass(name, base)


MODELS: Mapping[str, Listed] = {
    "cpl-base": Listed(
        "models.mixture.model:SinglePrior", "The paper's world model with one prior and no task input"
    ),
    "mixture": Listed(
        "models.mixture.model:MixtureWorldModel", "The paper's world model with a prior for each task"
    ),
    "action-flow": Listed(
        "models.action_flow.model:ActionFlow", "Ours: the actions weigh flow fields that warp the last frame"
    ),
    "action-flow-by-task": Listed(
        "models.action_flow.model:ActionFlowByTask", "action-flow, with some weights for each task"
    ),
    "unet": Listed("models.unet.model:MeanUNet", "Ours: a U-Net warps the last frame and paints what is new"),
    "unet-sample": Listed("models.unet.model:SamplingUNet", "unet, which samples a sharp frame from noise"),
    "sprites": Listed("models.sprites.model:Sprites", "Ours: finds a few objects, and learns how they push"),
    "predrnn": Listed("models.predrnn:PredRNN", "Stacked spatiotemporal LSTMs"),
    "svg": Listed("models.svg:SVG", "Stochastic video generation with a learned prior"),
    "phydnet": Listed("models.phydnet:PhyDNet", "A PDE-like cell beside a ConvLSTM"),
    "simvp": Listed("models.simvp:SimVP", "SimVP with gated attention: a block of frames at once"),
    "diffusion": Listed(
        "models.diffusion:Diffusion", "A small EDM, which denoises each frame in three steps"
    ),
}
STRATEGIES: Mapping[str, Listed] = {
    "finetune": Listed("strategies.base:Strategy", "Trains on each task in turn, and does nothing else"),
    "ewc": Listed("strategies.ewc:EWC", "Elastic weight consolidation: holds the weights that mattered"),
    "si": Listed("strategies.si:SynapticIntelligence", "Holds the weights whose moves lowered the loss"),
    "lwf": Listed("strategies.lwf:LwF", "Learning without forgetting: distils the previous model"),
    "rehearsal": Listed("strategies.replay.rehearsal:Rehearsal", "Replays a few real clips of each task"),
    "er": Listed(
        "strategies.replay.er:ExperienceReplay", "Experience replay: joins kept clips to every batch"
    ),
    "der++": Listed(
        "strategies.replay.der:DarkExperienceReplay", "Replays kept clips and their old forecasts"
    ),
    "agem": Listed(
        "strategies.replay.agem:AGEM", "A-GEM: keeps each gradient from opposing that of kept clips"
    ),
    "replay": Listed(
        "strategies.cpl.predictive_replay:PredictiveReplay",
        "The paper's predictive replay of generated clips",
    ),
    "clip-replay": Listed(
        "strategies.cpl.clip_replay:ClipReplay",
        "Ours: joins generated clips that start in motion to every batch",
    ),
    "meta-replay": Listed("strategies.meta_replay:MetaReplay", "A hypernetwork holds each task's posterior"),
    "experts": Listed("strategies.experts.strategy:Experts", "Keeps the weights that each task ended with"),
    "transfer": Listed(
        "strategies.experts.transfer:Transfer", "Ours: experts that take actions in the image's axes"
    ),
    "fresh-transfer": Listed(
        "strategies.experts.transfer:FreshTransfer", "Ours: the same, with a new model for each task"
    ),
    "packnet": Listed("strategies.packnet:PackNet", "Gives each task a part of the weights, by pruning"),
    "lora": Listed("strategies.lora:LoRA", "Learns low-rank changes to the first task's weights"),
    "fresh": Listed("strategies.experts.fresh:Fresh", "Trains and keeps a new model for each task"),
    "joint": Listed("strategies.joint:Joint", "Trains on all tasks at once"),
}
OURS = {
    "fade",
    "action-flow",
    "action-flow-by-task",
    "unet",
    "unet-sample",
    "sprites",
    "clip-replay",
    "experts",
    "transfer",
    "fresh-transfer",
}
METRICS: Mapping[str, Listed] = {
    "psnr": Listed("metrics.pixels:PSNR", "Peak signal-to-noise ratio in dB; always scored"),
    "ssim": Listed("metrics.pixels:SSIM", "Structural similarity; always scored"),
    "mse": Listed("metrics.pixels:MSE", "Mean squared error of pixels in 0..1, or in an array's own units"),
    "mae": Listed("metrics.pixels:MAE", "Mean absolute error, likewise; mae@2 scores one channel"),
    "moving_psnr": Listed("metrics.motion:MovingPSNR", "PSNR on the pixels that truly move"),
    "moving_share": Listed("metrics.motion:MovingShare", "The share of pixels that truly move"),
    "action_use": Listed("metrics.motion:ActionUse", "The PSNR that is lost under another clip's actions"),
    "moving_action_use": Listed("metrics.motion:MovingActionUse", "The same, on moving pixels"),
    "action_ranking": Listed(
        "metrics.actions:ActionRanking", "How often the true actions explain a clip best, of 16"
    ),
    "action_recovery": Listed(
        "metrics.actions:ActionRecovery", "How much of a clip's net motion a plan to its last frame finds"
    ),
    "lpips": Listed("metrics.perceptual:LPIPS", "Distance between deep features; needs the lpips extra"),
    "kernel_distance": Listed(
        "metrics.kernel_distance:KernelDistance", "Between sets of clips; needs the pretrained extra"
    ),
    "crps": Listed("metrics.spread:CRPS", "Fair CRPS of a clip's forecasts together"),
    "sharpness": Listed("metrics.spread:Sharpness", "The strength of edges, as a share of the truth's"),
    "csi": Listed("metrics.spread:CSI", "Critical success index at 0.5, or at a threshold as in csi@0.2"),
}


@dataclass(frozen=True)
class Named(BaseMethod):
    spelling: str  # MODEL+STRATEGY, or a strategy alone, which trains the recipe's `world_model`
    floor: Listed | None = None  # the strategy of a method that has no model, and takes no steps


WEIGHTED = {"evaluation.inference": "weighted"}
# Suffixes for generative replay, which change only what it does at test time.
VARIANTS = {
    "random": Named("", fixed={"evaluation.task_label": "random"}, about="under a random task label"),
    "adapt": Named("", adapts=True, about="adapted to each test clip"),
}
METHODS: Mapping[str, Named] = {
    "persistence": Named("", role="baseline", about="Repeats the last frame; the baseline of every table"),
    "fade": Named(
        "",
        floor=Listed("strategies.fade:Fade", ""),
        about="Blends the last frame into a mean frame; the floor that blur alone reaches",
    ),
    "do-nothing": Named("", role="reference", about="In planning: holds still"),
    "random-actions": Named("", role="reference", about="In planning: acts at random"),
    "true-simulator": Named(
        "", role="reference", about="In planning: the same planner on the simulator itself"
    ),
    "svg": Named("svg", about="SVG, fine-tuned on each task in turn"),
    "predrnn": Named("predrnn", about="PredRNN, fine-tuned"),
    "phydnet": Named("phydnet", about="PhyDNet, fine-tuned"),
    "simvp": Named("simvp", about="SimVP, fine-tuned"),
    "diffusion": Named("diffusion", about="The diffusion forecaster, fine-tuned"),
    "cpl-base": Named("cpl-base", about="The paper's world model, fine-tuned"),
    "predrnn-lwf": Named("predrnn+lwf", about="PredRNN with learning without forgetting"),
    "predrnn-ewc": Named("predrnn+ewc", about="PredRNN with elastic weight consolidation"),
    "cpl-base-ewc": Named("cpl-base+ewc", about="cpl-base with elastic weight consolidation"),
    "cpl-base-replay": Named("cpl-base+replay", about="cpl-base with predictive replay"),
    "cpl-full": Named(
        "mixture+replay", about="The paper's method: a mixture, predictive replay and task inference"
    ),
    **{
        f"cpl-full-{suffix}": replace(
            one, spelling="mixture+replay", trains_as="cpl-full", about=f"cpl-full, {one.about}"
        )
        for suffix, one in VARIANTS.items()
    },
    "cpl-clips": Named(
        "mixture+clip-replay", fixed=WEIGHTED, about="Ours: the mixture, clip replay and weighted inference"
    ),
    "finetune": Named("finetune", about="The recipe's model, fine-tuned"),
    "cpl-plus": Named(
        "experts",
        fixed=WEIGHTED,
        about="Ours: an expert for each task, weighted by how well it explains the context",
    ),
    "cpl-transfer": Named(
        "transfer",
        fixed=WEIGHTED,
        about="Ours: cpl-plus, with actions in the image's axes and its symmetries",
    ),
    "fresh-transfer": Named(
        "fresh-transfer",
        fixed=WEIGHTED,
        about="Ours: cpl-transfer from new weights on each task; its control",
    ),
    "meta-replay": Named("meta-replay", about="The recipe's model with posterior meta-replay"),
    "meta-replay-uncertainty": Named(
        "meta-replay",
        fixed={"evaluation.inference": "uncertainty"},
        trains_as="meta-replay",
        about="meta-replay, where the least uncertain posterior answers",
    ),
    "rehearsal": Named("rehearsal", about="The recipe's model with a few real clips of each task"),
    "joint": Named(
        "joint", role="joint", about="The recipe's model on all tasks at once; the usual upper bound"
    ),
    "single": Named(
        "fresh",
        fixed={"evaluation.task_label": "given"},
        role="single",
        about="A fresh copy of the recipe's model for each task, which is told the task",
    ),
}
