"""From a method's name to its model and its strategy."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.errors import UserError
from cplvid.core.plugins import load_class
from cplvid.data.clips import ClipShape
from cplvid.data.schedule import Segments, in_turn
from cplvid.forecasting.catalogue import METHODS, MODELS, REPLAY_FORMS, STRATEGIES, WORLD_MODELS, find_class
from cplvid.forecasting.detectors import ATTRIBUTE, DETECTORS
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.models.masking import masking
from cplvid.forecasting.models.persistence import Persistence
from cplvid.forecasting.settings import Settings
from cplvid.forecasting.strategies.base import Strategy, needs_boundaries
from cplvid.forecasting.strategies.replay.reservoir import Reservoir
from cplvid.forecasting.strategies.stack import stacked
from cplvid.runner.method import BaseMethod

USUAL_MODEL = "cpl-base"  # what a strategy that is named alone trains
# What `cplvid tune` may try for every method that learns, and for one that weighs its tasks or adapts.
LEARNING_RATES = {"training.learning_rate": [0.001 * 2**power for power in range(-5, 7)]}
WEIGHTING = {"evaluation.sharpness": (0.3, 1, 3, 10, 30, 100)}
ADAPTATION = {
    "adaptation.learning_rate": (1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
}


@dataclass(frozen=True)
class Method(BaseMethod):
    model: Callable[[ClipShape, ForecastingSettings], Forecaster]
    strategy: type[Strategy] = Strategy
    adapts: bool = False  # to each test clip
    pure: bool = False  # see `Forecaster`
    model_name: str = ""
    strategy_names: Sequence[str] = ()  # until `under` has replaced one

    @property
    def by_uncertainty(self) -> bool:
        return self.fixed.get("evaluation.inference") == "uncertainty"

    def ignores(self) -> set[str]:
        if "options" in self.sections:  # a user's class may read any key
            return set()
        parts, standing_in = {self.model_name, *self.strategy_names}, WORLD_MODELS["action-flow"]
        readers = {
            "mixture": {*standing_in},
            "action_flow": {*standing_in, *standing_in.values()},
            "replay": {"replay", "rehearsal"},
            **{key: {"replay"} for key in ("replay.form", "replay.kept_actions", "generator", "openings")},
            **{section: {"experts", "fresh"} for section in ("experts", "appearance")},
        }
        unread = {key for key, names in readers.items() if not names & parts}
        return unread if self.adapts else unread | {"adaptation"}

    def under(self, settings: Any) -> "Method":
        """Put the form of predictive replay that the settings ask for in the place of the published one."""
        if not (form := REPLAY_FORMS.get(settings.replay.form)) or "replay" not in self.strategy_names:
            return self
        parts = [form.load() if name == "replay" else find_strategy(name) for name in self.strategy_names]
        if any(issubclass(part, Reservoir) for part in parts):  # it could not tell real clips from dreams
            raise UserError(f"With replay.form={settings.replay.form}, replay cannot stack with er or der++.")
        unread = find_strategy("replay").search
        search = search_of(parts) | {key: one for key, one in self.search.items() if key not in unread}
        return replace(self, strategy=stacked(parts), strategy_names=(), search=search)

    def build(self, shape: ClipShape, settings: ForecastingSettings) -> Strategy:
        stand_in = WORLD_MODELS.get(settings.world_model, {}).get(self.model_name)
        model = MODELS[stand_in].load() if stand_in else self.model
        strategy = self.under(settings).strategy(masking(model(shape, settings), shape), shape, settings)
        if strategy.weights_by_task and not strategy.samples_weights and self.by_uncertainty:
            raise UserError("A Dirac posterior has no uncertainty to infer by. Change meta_replay.family.")
        signal = settings.detector.signal or getattr(type(strategy), "detects", None)
        if signal and settings.schedule.hidden and needs_boundaries(strategy):
            detector = DETECTORS[signal](shape, settings.detector, not settings.schedule.single_pass)
            strategy.add_module(ATTRIBUTE, detector)
        return strategy

    def at_test_time(self, settings: ForecastingSettings) -> ForecastingSettings:
        fixed = {key.removeprefix("evaluation."): value for key, value in self.fixed.items()}
        return settings.model_copy(update={"evaluation": settings.evaluation.model_copy(update=fixed)})

    def schedule(self, steps: Sequence[int], inherited: int = 0) -> Segments:
        """Take each visit's steps. The `inherited` tasks, which an earlier run learned, make one segment."""
        together = len(steps) if self.strategy.takes_all_tasks else max(1, inherited)
        # A variant at test time has the earlier rows of the method that it trains as, or is slow to score.
        return in_turn(steps, together, score_each=not self.trains_as)


def find_method(name: str) -> Method:
    """Take a built-in name, or MODEL+STRATEGY+STRATEGY... with any of them left out."""
    if named := METHODS.get(name):
        floor = Method(Persistence, named.floor.load() if named.floor else Strategy)
        method = composed(parts_of(named.parts)) if named.parts else floor
        weighs = named.fixed.get("evaluation.inference") == "weighted"
        search = {**method.search, **(WEIGHTING if weighs else {}), **(ADAPTATION if named.adapts else {})}
        return replace(
            method,
            adapts=named.adapts,
            fixed=named.fixed,
            search=search,
            trains_as=named.trains_as,
            role=named.role,
        )
    first, *rest = parts = parts_of(name)
    if not (rest or ":" in name or name in MODELS or name in STRATEGIES):
        raise UserError(
            f"There is no method '{name}'. Choose from {', '.join(METHODS)}; "
            "or write MODEL+STRATEGY or module:Class."
        )
    starts_with_strategy = issubclass(load_class(first), Strategy) if ":" in first else first in STRATEGIES
    return composed([USUAL_MODEL, *parts] if starts_with_strategy else parts)


def parts_of(name: str) -> list[str]:
    """Only a plus before a name joins two parts, so `der+++ewc` is `der++` and `ewc`."""
    return re.split(r"\+(?=[^+])", name)


def composed(names: Sequence[str]) -> Method:
    model = find_class(names[0], MODELS, Forecaster, f"'{names[0]}' is no model that can learn")
    strategies = [find_strategy(name) for name in names[1:]]
    classes: list[type[Forecaster] | type[Strategy]] = [model, *strategies]
    sections = Settings.own_sections  # a user's class may read any
    if not any(":" in name for name in names):
        sections = tuple(one.section.key for one in classes if hasattr(one, "section"))
    pure = all(vars(one).get("pure") is True for one in classes)
    search = search_of([*strategies, model])
    return Method(
        model,
        stacked(strategies),
        pure=pure,
        model_name=names[0],
        strategy_names=names[1:],
        sections=sections,
        search=search,
    )


def search_of(classes: Sequence[type]) -> dict[str, Any]:
    """Join what the classes declare. A user's class may have a `search` that is something else."""
    declared = [space for one in classes if isinstance(space := getattr(one, "search", None), Mapping)]
    return {key: values for space in (*declared, LEARNING_RATES, *declared) for key, values in space.items()}


def find_strategy(name: str) -> type[Strategy]:
    if name in MODELS or (":" in name and issubclass(load_class(name), Forecaster)):
        raise UserError(f"{name} is a model. A method has one, which comes first: MODEL+STRATEGY+STRATEGY.")
    return find_class(name, STRATEGIES, Strategy, f"There is no strategy '{name}'")
