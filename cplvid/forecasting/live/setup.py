"""What a live learner is asked to be, and which methods cannot be one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import NonNegativeInt, PositiveInt, ValidationError

from cplvid.config.forecasting import ForecastingSettings
from cplvid.config.python_keys import Listed, keys_of
from cplvid.config.recipes import read_recipe
from cplvid.config.settings import Section, section_of
from cplvid.config.streams import ScheduleSettings
from cplvid.config.validation import change_settings
from cplvid.core.errors import UserError
from cplvid.forecasting.methods import Method, find_method
from cplvid.forecasting.models.persistence import Persistence
from cplvid.forecasting.models.sensors import needed_by
from cplvid.forecasting.settings import Settings
from cplvid.forecasting.strategies.base import Strategy
from cplvid.forecasting.strategies.meta_replay import MetaReplay

SINGLE_PASS = ScheduleSettings(boundaries="hidden", single_pass=True)


class LiveOptions(Section):
    """The arguments that, with the settings, decide what is learned."""

    seed: NonNegativeInt
    stride: PositiveInt  # frames between the starts of an episode's clips
    max_tasks: PositiveInt

    @classmethod
    def checked(cls, **given: object) -> "LiveOptions":
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            raise UserError(f"`{first['loc'][0]}` cannot be {first['input']!r}. {first['msg']}.") from error


class Setup(NamedTuple):
    label: str
    name: str
    method: Method
    settings: ForecastingSettings
    options: LiveOptions


def set_up(
    asked: Listed, recipe: str | Path, overrides: Mapping[str, Any] | None, options: LiveOptions
) -> Setup:
    """Take the method's settings from the recipe, but with the only schedule that a live stream can have."""
    resolved = read_recipe(recipe, keys_of(overrides, [asked]), [Settings], find_method)
    [entry] = resolved.entries
    check_method(entry.label, method := find_method(entry.name, entry.settings))
    if entry.settings.episodes:
        raise UserError("A live learner learns from every episode that it is shown. Leave `episodes` out.")
    if entry.settings.pretrains:
        raise UserError(
            "A live learner has no data to pretrain on. Train with `run`, and name that in `init`."
        )
    changes = {"training.schedule": "constant"}
    if not (entry.settings.detector.signal or hasattr(method.strategy, "detects")):
        changes["detector.signal"] = "appearance"  # only a method that needs boundaries gets a detector
    settings = change_settings(entry.settings, changes).model_copy(update={"schedule": SINGLE_PASS})
    was, now = entry.settings.flat(), settings.flat()
    for key in (*resolved.given, *entry.written):
        if "schedule" in (section_of(key), key.removeprefix("training.")) and was.get(key) != now.get(key):
            raise UserError(
                "A live stream is one pass with hidden boundaries and no known end, so it has a constant "
                f"learning rate and no other schedule. Leave {key} out."
            )
    return Setup(entry.label, entry.name, method, settings, options)


def check_method(label: str, method: Method) -> None:
    reasons = {
        "it learns nothing": method.model is Persistence,
        "it needs every task's data at once": method.strategy.takes_all_tasks,
        "it must know how long a task lasts": getattr(method.strategy, "plans_ahead", False),
        "it asks for states or views, and `observe` takes none": needed_by(method.model, method.strategy),
        "it must be told the task of each forecast, which `fresh` infers": method.role == "single",
    }
    for reason in (reason for reason, holds in reasons.items() if holds):
        raise refusal(label, reason)


def check_strategy(label: str, strategy: Strategy) -> None:
    if not strategy.trainable():
        raise refusal(label, "it has no weights to learn")
    if isinstance(strategy, MetaReplay) and strategy.samples_weights:
        raise refusal(label, "it seeds its samples of weights by how much of a task is left")


def refusal(label: str, reason: str) -> UserError:
    return UserError(f"{label} cannot learn live: {reason}. Choose another method, such as cpl-plus or er.")
