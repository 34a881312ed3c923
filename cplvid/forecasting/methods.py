"""From a method's name to its model and its strategy."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.method import BaseMethod
from cplvid.core.errors import UserError
from cplvid.core.plugins import load_class
from cplvid.data.clips import ClipShape
from cplvid.data.schedule import Segments, in_turn
from cplvid.forecasting.catalogue import METHODS, MODELS, OURS, STRATEGIES, VARIANTS, Named, find_class
from cplvid.forecasting.detectors import ATTRIBUTE, DETECTORS
from cplvid.forecasting.models.base import Forecaster
from cplvid.forecasting.models.masking import masking
from cplvid.forecasting.models.persistence import Persistence
from cplvid.forecasting.settings import Settings
from cplvid.forecasting.strategies.base import Strategy, needs_boundaries
from cplvid.forecasting.strategies.cpl.settings import ReplaySettings
from cplvid.forecasting.strategies.meta_replay import MetaReplaySettings
from cplvid.forecasting.strategies.stack import stacked

# What `cplvid tune` may try for every method that learns, and for one that weighs its tasks or adapts.
LEARNING_RATES = {"training.learning_rate": [0.001 * 2**power for power in range(-5, 7)]}
WEIGHTING = {"evaluation.sharpness": (0.3, 1, 3, 10, 30, 100)}
ADAPTATION = {
    "adaptation.learning_rate": (1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
}
REPLAY_READERS = {"replay.every": {"replay", "rehearsal"}, "replay.kept_actions": {"replay", "clip-replay"}}


@dataclass(frozen=True)
class Method(BaseMethod):
    model: Callable[[ClipShape, ForecastingSettings], Forecaster]
    strategy: type[Strategy] = Strategy
    pure: bool = False  # see `Forecaster`, for both
    traceable: bool = False

    @property
    def by_uncertainty(self) -> bool:
        return self.fixed.get("evaluation.inference") == "uncertainty"

    def build(self, shape: ClipShape, settings: ForecastingSettings) -> Strategy:
        strategy = self.strategy(masking(self.model(shape, settings), shape), shape, settings)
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


def find_method(name: str, settings: ForecastingSettings) -> Method:
    """Take a built-in name, or MODEL+STRATEGY+STRATEGY... With no model, it trains the `world_model`."""
    if not (named := METHODS.get(name) or variant_of(name, settings)):
        if not ("+" in name or ":" in name or name in MODELS or name in STRATEGIES):
            raise UserError(
                f"There is no method '{name}'. Choose from {', '.join(METHODS)}; "
                "or write MODEL+STRATEGY or module:Class."
            )
        named = Named(name)
    if named.spelling:
        method = composed(named.spelling, settings)
    else:
        method = Method(Persistence, named.floor.load() if named.floor else Strategy, parts=(name, "none"))
    weighs = named.fixed.get("evaluation.inference") == "weighted"
    method = replace(
        method,
        about=named.about or method.about,
        ours=method.ours or name in OURS,
        adapts=named.adapts,
        fixed=named.fixed,
        search={**method.search, **(WEIGHTING if weighs else {}), **(ADAPTATION if named.adapts else {})},
        trains_as=named.trains_as,
        role=named.role,
    )
    if not method.ours and (keys := unlike_the_paper(method, settings)):
        return replace(method, about=f"{method.about}. Here it is our variant, with {keys}", ours=True)
    return method


def variant_of(name: str, settings: ForecastingSettings) -> Named | None:
    """Either form of generative replay takes the suffixes of cpl-full, as in cpl-clips-adapt."""
    base, _, suffix = name.rpartition("-")
    if suffix not in VARIANTS or not (base in METHODS or base.endswith("replay")):
        return None
    named, variant = METHODS.get(base, Named(base)), VARIANTS[suffix]
    if named.trains_as or find_method(base, settings).parts[1] not in ("replay", "clip-replay"):
        return None
    fixed, about = {**named.fixed, **variant.fixed}, f"{base}, {variant.about}"
    return replace(named, fixed=fixed, adapts=variant.adapts, trains_as=base, about=about)


def unlike_the_paper(method: Method, settings: ForecastingSettings) -> str:
    """Name the user's settings under which the paper's model or its replay is no longer the paper's."""
    (model, strategy), keys = method.parts, []
    if model == "mixture" and method.at_test_time(settings).evaluation.inference == "weighted":
        keys.append("evaluation.inference=weighted")
    kept = ReplaySettings.of(settings).kept_actions
    if "replay" in strategy.split("+") and settings.actions and kept != ReplaySettings().kept_actions:
        keys.append(f"replay.kept_actions={kept:g}")
    return " and ".join(keys)


def composed(spelling: str, settings: ForecastingSettings) -> Method:
    # Only a plus before a name joins two parts, so `der+++ewc` is `der++` and `ewc`.
    first, *names = re.split(r"\+(?=[^+])", spelling)
    if issubclass(load_class(first), Strategy) if ":" in first else first in STRATEGIES:
        first, names, unread = settings.world_model, [first, *names], []
    else:
        unread = ["world_model"]
    names = [name for name in names if name != "finetune"]
    if "clip-replay" in names and {"er", "der++"} & {*names}:  # their buffers would keep generated clips
        raise UserError("clip-replay cannot stack with er or der++.")
    model = find_class(first, MODELS, Forecaster, f"'{first}' is no model that can learn")
    strategies = [find_strategy(name) for name in names]
    classes: list[type[Forecaster] | type[Strategy]] = [model, *strategies]
    sections = Settings.own_sections  # a user's class may read any
    if ":" not in spelling:
        read = (section.key for one in classes for section in getattr(one, "sections", ()))
        sections = tuple(dict.fromkeys(read))
        unread += [key for key, readers in REPLAY_READERS.items() if not readers & {*names}]
    reads_back = "meta-replay" in names and MetaReplaySettings.of(settings).family == "implicit"  # for its KL
    tables = {**MODELS, **STRATEGIES}
    return Method(
        model,
        stacked(strategies),
        pure=all_declare(classes, "pure"),
        traceable=all_declare(classes, "pure", "traceable") and not reads_back,
        parts=(first, "+".join(names) or "finetune"),
        about=". ".join(
            f"{name}: {tables[name].about if name in tables else 'A custom class'}"
            for name in (first, *names)
        ),
        ours=bool(OURS & {first, *names}),
        sections=sections,
        unread=tuple(unread),
        search=search_of([*strategies, model]),
    )


def all_declare(classes: Sequence[type], *flags: str) -> bool:
    """Whether each class sets one of the flags itself. A subclass may break its parent's promise."""
    return all(any(vars(one).get(flag) is True for flag in flags) for one in classes)


def search_of(classes: Sequence[type]) -> dict[str, Any]:
    """Join what the classes declare. A user's class may have a `search` that is something else."""
    declared = [space for one in classes if isinstance(space := getattr(one, "search", None), Mapping)]
    return {key: values for space in (*declared, LEARNING_RATES, *declared) for key, values in space.items()}


def find_strategy(name: str) -> type[Strategy]:
    if name in MODELS or (":" in name and issubclass(load_class(name), Forecaster)):
        raise UserError(f"{name} is a model. A method has one, which comes first: MODEL+STRATEGY+STRATEGY.")
    return find_class(name, STRATEGIES, Strategy, f"There is no strategy '{name}'")
