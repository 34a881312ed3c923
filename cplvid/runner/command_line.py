"""The command line wins over every other layer. Where a row's name would then be false, it is refused."""

import re
from dataclasses import replace
from itertools import permutations

from cplvid.config.entries import Wish
from cplvid.config.keys import Keys
from cplvid.config.method import BaseMethod
from cplvid.config.recipes import FindMethod, Recipe
from cplvid.core.errors import UserError

NUMBER = re.compile(r"\d+(?:\.\d+)?(?:e-?\d+)?")


def check_fixed(name: str, method: BaseMethod, given: Keys) -> None:
    for key, fixed in method.fixed.items():
        if given.get(key, fixed) != fixed:
            raise UserError(
                f"{name} always has {key}={fixed}, so it cannot take {given[key]}. "
                "Leave out that key, or choose other methods."
            )


def check_rows(recipe: Recipe, find_method: FindMethod) -> None:
    given, chosen = recipe.given, {entry.label: entry for entry in recipe.entries}
    for entry in recipe.entries:
        check_fixed(entry.name, find_method(entry.name, entry.settings), given)
    wishes = recipe.wishes  # a row that `--methods` leaves out still shows what a renamed one stands for
    for wish in (wish for wish in wishes if wish.label in chosen):
        for key in wish.overruled(given):
            if spells(wish.label.replace(wish.name, ""), wish.keys[key]):
                raise UserError(
                    f"{wish.label} is named for {key}={wish.keys[key]}, so it cannot take {given[key]}. "
                    "Leave out that key, or choose other methods."
                )
    shared = recipe.settings.flat()

    def method_of(wish: Wish) -> BaseMethod:
        return find_method(
            wish.name, chosen[wish.label].settings if wish.label in chosen else recipe.settings
        )

    def as_run(wish: Wish) -> tuple[object, ...]:
        method = method_of(wish)
        keys = shared | wish.keys | {key: shared.get(key) for key in given} | dict(method.fixed)
        return replace(method, about="", parts=("", ""), unread=(), fixed={}, search={}, trains_as=None), keys

    for one, other in permutations(wishes, 2):
        if one.label in chosen and (other.label in chosen or one.overruled(given)):
            mine, theirs = ({**wish.keys, **method_of(wish).fixed} for wish in (one, other))
            apart = [key for key in given if mine.get(key, ...) != theirs.get(key, ...)]
            if apart and as_run(one) == as_run(other):
                raise UserError(
                    f"With {apart[0]}={given[apart[0]]}, {one.label} would be the same as {other.label}. "
                    "Leave out that key, or choose other methods."
                )


def spells(label: str, value: object) -> bool:
    numbers = [float(number) for number in NUMBER.findall(label)]
    return value in numbers or str(value).casefold() in re.split(r"[-+_.]", label.casefold())
