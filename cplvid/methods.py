"""The methods that `--methods` names. A method is a model and a strategy."""

from collections.abc import Callable
from dataclasses import dataclass

from cplvid.config.settings import Settings
from cplvid.data.clips import ClipShape
from cplvid.errors import UserError
from cplvid.models.base import Forecaster
from cplvid.models.mixture import MixtureWorldModel
from cplvid.models.persistence import Persistence
from cplvid.strategies.base import Strategy
from cplvid.strategies.joint import Joint
from cplvid.strategies.predictive_replay import PredictiveReplay


@dataclass(frozen=True)
class Method:
    model: Callable[[ClipShape, Settings], Forecaster]
    strategy: type[Strategy] = Strategy
    adapts: bool = False  # to each test clip; this is slow, so only the final row is scored
    trains_as: str | None = None  # a method that differs only at test time, whose training can be reused
    # Whether `forward` and `predict` are tensor operations alone: they change no state, draw only from
    # `Noise`, read no value back and treat each clip apart. That lets in CUDA graphs, bf16, vmap and passes.
    pure: bool = False

    def build(self, shape: ClipShape, settings: Settings) -> Strategy:
        return self.strategy(self.model(shape, settings), shape, settings)

    def rows(self, tasks: int) -> list[int]:
        """Return after how many tasks each row of the matrix is scored."""
        return [tasks] if self.adapts or self.strategy.takes_all_tasks else list(range(1, tasks + 1))


def persistence(shape: ClipShape, settings: Settings) -> Forecaster:
    return Persistence()


def single_prior(shape: ClipShape, settings: Settings) -> Forecaster:
    return MixtureWorldModel(shape, settings.mixture, uses_task=False)


def mixture(shape: ClipShape, settings: Settings) -> Forecaster:
    return MixtureWorldModel(shape, settings.mixture)


BASELINE = "persistence"  # in every table: a model below it has learned nothing
METHODS = {
    BASELINE: Method(persistence),
    "cpl-base": Method(single_prior, pure=True),
    "cpl-full": Method(mixture, PredictiveReplay, pure=True),
    "cpl-full-adapt": Method(mixture, PredictiveReplay, adapts=True, trains_as="cpl-full", pure=True),
    "joint": Method(single_prior, Joint, pure=True),
}


def find_method(name: str) -> Method:
    if name not in METHODS:
        raise UserError(f"There is no method '{name}'. Choose from {', '.join(METHODS)}.")
    return METHODS[name]
