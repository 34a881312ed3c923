"""The methods that `--methods` names. A method is a model and a strategy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from cplvid.config.settings import OWN_SECTIONS, Settings
from cplvid.data.clips import ClipShape
from cplvid.core.errors import UserError
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.models.mixture import MixtureWorldModel
from cplvid.forecasting.models.persistence import Persistence
from cplvid.forecasting.models.phydnet import PhyDNet
from cplvid.forecasting.models.predrnn import PredRNN
from cplvid.forecasting.models.svg import SVG
from cplvid.core.plugins import load_class
from cplvid.forecasting.strategies.base import Strategy
from cplvid.forecasting.strategies.ewc import EWC
from cplvid.forecasting.strategies.experts import Experts
from cplvid.forecasting.strategies.joint import Joint
from cplvid.forecasting.strategies.lwf import LwF
from cplvid.forecasting.strategies.meta_replay import MetaReplay
from cplvid.forecasting.strategies.predictive_replay import PredictiveReplay
from cplvid.forecasting.strategies.rehearsal import Rehearsal


@dataclass(frozen=True)
class Method:
    model: Callable[[ClipShape, Settings], Forecaster]
    strategy: type[Strategy] = Strategy
    adapts: bool = False  # to each test clip; this is slow, so only the final row is scored
    trains_as: str | None = None  # a method that differs only at test time, whose training can be reused
    # Whether `forward` and `predict` are tensor operations alone: they change no state, draw only from
    # `Noise`, read no value back and treat each clip apart. That lets in CUDA graphs, bf16, vmap and passes.
    pure: bool = False
    task_label: Literal["given", "random"] | None = None  # in place of the recipe's
    sections: tuple[str, ...] = OWN_SECTIONS  # those that it may read
    inference: Literal["weighted", "uncertainty"] | None = None  # in place of the recipe's

    @property
    def by_uncertainty(self) -> bool:
        return self.inference == "uncertainty"

    def build(self, shape: ClipShape, settings: Settings) -> Strategy:
        model = self.model(shape, settings)
        if issubclass(self.strategy, Experts | MetaReplay):
            check_weights_can_be_kept(model)
        strategy = self.strategy(model, shape, settings)
        if strategy.weights_by_task and not strategy.samples_weights and self.by_uncertainty:
            raise UserError("A Dirac posterior has no uncertainty to infer by. Change meta_replay.family.")
        return strategy

    @property
    def fixed_evaluation(self) -> dict[str, str]:
        own = {"task_label": self.task_label, "inference": self.inference}
        return {key: value for key, value in own.items() if value}

    def at_test_time(self, settings: Settings) -> Settings:
        evaluation = settings.evaluation.model_copy(update=self.fixed_evaluation)
        return settings.model_copy(update={"evaluation": evaluation})

    def rows(self, tasks: int, inherited: int = 0) -> list[int]:
        """Return after how many tasks each row of the matrix is scored."""
        final_only = self.adapts or self.task_label or self.by_uncertainty or self.strategy.takes_all_tasks
        return [tasks] if final_only else list(range(max(1, inherited), tasks + 1))


def check_weights_can_be_kept(model: Forecaster) -> None:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if not weights or any(weight.is_complex() for weight in weights):
        raise UserError(
            f"experts and meta-replay keep real weights for each task, and {type(model).__name__} has "
            f"{'complex ones' if weights else 'none that learn'}. Choose another strategy."
        )


def persistence(shape: ClipShape, settings: Settings) -> Forecaster:
    return Persistence()


def single_prior(shape: ClipShape, settings: Settings) -> Forecaster:
    return MixtureWorldModel(shape, settings.mixture, uses_task=False)


def mixture(shape: ClipShape, settings: Settings) -> Forecaster:
    return MixtureWorldModel(shape, settings.mixture)


# Each model, fine-tuned. SVG's BatchNorm joins the clips of a batch, so it is not pure.
MODELS = {
    "cpl-base": Method(single_prior, pure=True, sections=()),
    "mixture": Method(mixture, pure=True, sections=()),
    "predrnn": Method(PredRNN, pure=True, sections=("predrnn",)),
    "svg": Method(SVG, sections=("svg",)),
    "phydnet": Method(PhyDNet, pure=True, sections=("phydnet",)),
}
STRATEGIES: dict[str, type[Strategy]] = {
    "ewc": EWC,
    "lwf": LwF,
    "rehearsal": Rehearsal,
    "replay": PredictiveReplay,
    "meta-replay": MetaReplay,
    "experts": Experts,
    "joint": Joint,
}


def paired(model: str, strategy: str) -> Method:
    method = find_model(model)
    if strategy in STRATEGIES:
        own = [section for section in OWN_SECTIONS if section == strategy.replace("-", "_")]
        pure = method.pure and strategy != "meta-replay"  # it sorts clips by task on the host
        return replace(method, strategy=STRATEGIES[strategy], sections=(*method.sections, *own), pure=pure)
    if ":" not in strategy:
        raise UserError(
            f"There is no strategy '{strategy}'. Choose from {', '.join(STRATEGIES)}, or module:Class."
        )
    return Method(method.model, users_class(strategy, Strategy))


def find_model(name: str) -> Method:
    if name in MODELS:
        return MODELS[name]
    if ":" not in name:
        raise UserError(
            f"'{name}' is no model that can learn. Choose from {', '.join(MODELS)}, or module:Class."
        )
    return Method(users_class(name, Forecaster))


def users_class(name: str, base: type) -> type:
    if not issubclass(found := load_class(name), base):
        raise UserError(f"{name} must be a subclass of cplvid.api.{base.__name__}.")
    return found


BASELINE = Settings.baseline
CPL = paired("mixture", "replay")
META_REPLAY = paired("cpl-base", "meta-replay")
METHODS = {
    BASELINE: Method(persistence, sections=()),
    **{name: MODELS[name] for name in ("svg", "predrnn", "phydnet", "cpl-base")},
    "predrnn-lwf": paired("predrnn", "lwf"),
    "predrnn-ewc": paired("predrnn", "ewc"),
    "cpl-base-ewc": paired("cpl-base", "ewc"),
    "cpl-base-replay": paired("cpl-base", "replay"),
    "cpl-full": CPL,
    "cpl-full-random": replace(CPL, task_label="random", trains_as="cpl-full"),
    "cpl-full-adapt": replace(CPL, adapts=True, trains_as="cpl-full"),
    "cpl-plus": replace(paired("cpl-base", "experts"), inference="weighted"),
    "meta-replay": META_REPLAY,
    "meta-replay-uncertainty": replace(META_REPLAY, inference="uncertainty", trains_as="meta-replay"),
    "rehearsal": paired("cpl-base", "rehearsal"),
    "joint": paired("cpl-base", "joint"),
}


def find_method(name: str) -> Method:
    """Take a known name or MODEL+STRATEGY. A user's model alone is fine-tuned; a strategy trains cpl-base."""
    if name in METHODS:
        return METHODS[name]
    model, plus, strategy = name.partition("+")
    if plus:
        return paired(model, strategy)
    if ":" in name and issubclass(load_class(name), Strategy):
        return paired("cpl-base", name)
    if ":" in name or name in MODELS:
        return find_model(name)
    raise UserError(
        f"There is no method '{name}'. Choose from {', '.join(METHODS)}; "
        "or write MODEL+STRATEGY or module:Class."
    )
