"""The pushers world: an arm pushes pucks around a table, in labs that differ in looks and dynamics.

Results on it compare only while it stays the same, so any change to its pixels or motion takes a new
VERSION. It uses only arithmetic and square roots, which IEEE 754 rounds alike on every machine.
"""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cplvid.core.errors import UserError

VERSION = 1
ACTION_SIZE = 2

# Lengths are in table widths; x runs right and y down.
HAND_RADIUS = 0.09
PUCK_RADIUS = 0.085
ARM_RADIUS = 0.04
HAND_MARGIN = 0.14
SUBSTEPS = 4
CONTRAST = 120  # the least sum of differences in red, green and blue between any two things in a lab
FAMILY = 20  # worn labs that look alike
WORN = 2 * 10**9  # their numbers follow those of all other labs
SHOULDERS = ((0.5, -0.1), (-0.1, 0.5), (0.5, 1.1), (1.1, 0.5))

Colour = tuple[int, int, int]
Point = tuple[float, float]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Lab:
    x_action: Point  # the hand's travel in one step of action (1, 0)
    y_action: Point  # and of action (0, 1)
    glide: float  # the share of its speed that a free puck keeps over one substep
    shoulder: Point  # where the arm enters the picture
    table: tuple[Colour, Colour]
    tiles: tuple[int, int]  # across and down
    arm: Colour
    hand: Colour
    pucks: tuple[Colour, ...]


LABS = {
    "oak": Lab(
        x_action=(0.055, 0.0),
        y_action=(0.0, 0.055),
        glide=0.0,
        shoulder=(0.5, -0.1),
        table=((205, 165, 115), (185, 143, 96)),
        tiles=(4, 1),
        arm=(80, 80, 90),
        hand=(200, 40, 40),
        pucks=((40, 90, 200), (250, 250, 240)),
    ),
    "ice": Lab(
        x_action=(0.0, 0.06),
        y_action=(-0.06, 0.0),
        glide=0.95,
        shoulder=(-0.1, 0.5),
        table=((205, 228, 242), (185, 210, 232)),
        tiles=(4, 4),
        arm=(110, 120, 150),
        hand=(25, 35, 90),
        pucks=((235, 120, 30), (30, 150, 90)),
    ),
    "felt": Lab(
        x_action=(-0.045, 0.0),
        y_action=(0.0, -0.045),
        glide=0.8,
        shoulder=(0.5, 1.1),
        table=((35, 115, 70), (28, 96, 58)),
        tiles=(1, 4),
        arm=(170, 175, 170),
        hand=(250, 220, 60),
        pucks=((215, 60, 60), (15, 20, 25)),
    ),
    "slate": Lab(
        x_action=(0.0, -0.065),
        y_action=(0.065, 0.0),
        glide=0.5,
        shoulder=(1.1, 0.5),
        table=((58, 58, 72), (42, 42, 54)),
        tiles=(2, 2),
        arm=(150, 135, 120),
        hand=(240, 240, 245),
        pucks=((60, 200, 220), (215, 80, 190)),
    ),
}


def drawn_lab(number: int) -> Lab:
    """Draw a further lab from its number, by `random` alone, which numpy keeps the same in every release."""
    random = np.random.default_rng([number, 3])

    def below(limit: int) -> int:
        return int(limit * random.random())

    colours: list[Colour] = []
    while len(colours) < 5:
        new = (20 + below(216), 20 + below(216), 20 + below(216))
        if all(np.abs(np.subtract(new, taken)).sum() >= CONTRAST for taken in colours):
            colours.append(new)
    (red, green, blue), arm, hand, *pucks = colours
    heading = 2 * random.random(2) - 1
    x, y = (0.045 + 0.02 * random.random()) * heading / length(heading)
    turn = 2 * below(2) - 1  # the second action is a quarter turn from the first, either way
    return Lab(
        x_action=(x, y),
        y_action=(-turn * y, turn * x),
        glide=0.95 * random.random(),
        shoulder=SHOULDERS[below(4)],
        table=((red, green, blue), (red - 18, green - 18, blue - 18)),
        tiles=(2 ** below(3), 2 ** below(3)),
        arm=arm,
        hand=hand,
        pucks=tuple(pucks),
    )


def worn_lab(number: int) -> Lab:
    """Draw a lab that differs from its family only in glide, and in the travel of each action."""
    new, random = drawn_lab(WORN + (number - WORN - 1) // FAMILY), np.random.default_rng([number, 4])

    def worn(travel: Point) -> Point:
        strength, askew = 0.5 + 0.8 * random.random(), 2 * random.random() - 1  # up to 45 degrees
        x, y = strength * np.array([travel[0] - askew * travel[1], travel[1] + askew * travel[0]])
        return x / np.sqrt(1 + askew * askew), y / np.sqrt(1 + askew * askew)

    return replace(
        new, x_action=worn(new.x_action), y_action=worn(new.y_action), glide=0.95 * random.random()
    )


def lab_number(name: str) -> int:
    if name in LABS:
        return list(LABS).index(name)
    if not (parts := re.fullmatch(r"(lab|worn)(\d{1,9})", name)):
        raise UserError(
            f"There is no lab '{name}'. Choose from {', '.join(LABS)}; or lab01, worn01 and so on."
        )
    return (WORN if parts[1] == "worn" else len(LABS)) + int(parts[2])


def lab_named(name: str) -> Lab:
    number = lab_number(name)
    return LABS.get(name) or (worn_lab if number >= WORN else drawn_lab)(number)


class Pushers:
    """One lab's simulator. The only chance in it is where `reset` puts things.

    `hand`, `pucks` and `puck_speeds` may have a first axis of worlds, which then step and render together.
    """

    def __init__(self, lab: Lab, seed: int | list[int] = 0) -> None:
        self.lab = lab
        self.reset(seed)

    def reset(self, seed: int | list[int]) -> None:
        random = np.random.default_rng(seed)
        places: list[Floats] = []
        while len(places) <= len(self.lab.pucks):
            place = 0.2 + 0.6 * random.random(2)
            if all(length(place - taken) > HAND_RADIUS + PUCK_RADIUS for taken in places):
                places.append(place)
        self.hand = places[0]  # (2,)
        self.pucks = np.stack(places[1:])  # (pucks, 2)
        self.puck_speeds = np.zeros_like(self.pucks)

    def step(self, action: ArrayLike) -> None:
        """Move the hand by an action in [-1, 1] x [-1, 1]."""
        action = np.asarray(action, np.float64).clip(-1, 1)
        travel = (action[..., :1] * self.lab.x_action + action[..., 1:] * self.lab.y_action) / SUBSTEPS
        for _ in range(SUBSTEPS):
            self.hand = (self.hand + travel).clip(HAND_MARGIN, 1 - HAND_MARGIN)
            before = self.pucks
            self.pucks = before + self.lab.glide * self.puck_speeds
            self._resolve_contacts()
            self.puck_speeds = self.pucks - before

    def _resolve_contacts(self) -> None:
        self.pucks += overlap(self.pucks - self.hand[..., None, :], HAND_RADIUS + PUCK_RADIUS)
        for index in range(self.pucks.shape[-2]):
            for earlier in range(index):
                puck, other = self.pucks[..., index, :], self.pucks[..., earlier, :]
                apart = overlap(puck - other, 2 * PUCK_RADIUS) / 2
                puck += apart
                other -= apart
        self.pucks = self.pucks.clip(PUCK_RADIUS, 1 - PUCK_RADIUS)

    def render(self, size: int = 64) -> NDArray[np.uint8]:
        """Return the view from above, as RGB. Shape (size, size, 3), after the axis of worlds if any."""
        lab, hands = self.lab, self.hand.reshape(-1, 2)
        pucks = self.pucks.reshape(len(hands), -1, 2).swapaxes(0, 1)
        shapes = [covered(puck, PUCK_RADIUS, size) for puck in pucks]
        shapes += [covered(hands, ARM_RADIUS, size, lab.shoulder), covered(hands, HAND_RADIUS, size)]
        pictures = np.tile(bare_table(lab, size), (len(hands), 1))
        # Only the pixels that some shape covers are blended, and they are rounded once, at the end.
        touched = np.concatenate([pixels for pixels, _ in shapes])
        slots = np.empty(len(pictures), np.int32)
        slots[touched] = np.arange(len(touched))
        blend = pictures.take(touched, 0).T.astype(np.float64, order="C")
        for (pixels, cover), colour in zip(shapes, (*lab.pucks, lab.arm, lab.hand), strict=True):
            own = slots[pixels].astype(np.intp)
            for channel, level in zip(blend, colour, strict=True):
                under = channel[own]
                channel[own] = under + cover * (level - under)
        own = slots[touched].astype(np.intp)
        for channel, levels in zip(pictures.T, blend.round().astype(np.uint8), strict=True):
            channel[touched] = levels[own]
        return pictures.reshape(*self.hand.shape[:-1], size, size, 3)


@lru_cache(maxsize=32)
def bare_table(lab: Lab, size: int) -> NDArray[np.uint8]:
    """Shape (size * size, 3)."""
    across, down = (((np.arange(size) + 0.5) / size * count).astype(int) for count in lab.tiles)
    return np.array(lab.table, np.uint8)[(across + down[:, None]).ravel() % 2]


def covered(
    ends: Floats, radius: float, size: int, start: Point | None = None
) -> tuple[NDArray[np.intp], Floats]:
    """Return the pixels that each world's disc, or bar from `start`, covers, and how much of each.

    Pixels are numbered through all the pictures. Only a window around each shape is measured.
    """
    starts = ends if start is None else np.array([start])
    first = ((np.minimum(starts, ends) - radius) * size - 0.5).astype(int)
    widest = np.abs(ends - starts).max(0).tolist()
    width, height = (min(int((side + 2 * radius) * size) + 3, size) for side in widest)
    left, top = np.minimum(np.maximum(first, 0), (size - width, size - height)).T[..., None, None]
    columns, rows = left + np.arange(width), top + np.arange(height)[:, None]
    x, y = (columns + 0.5) / size - starts[:, :1, None], (rows + 0.5) / size - starts[:, 1:, None]
    if start is not None:
        dx, dy = (ends - starts).T[..., None, None]
        along = ((x * dx + y * dy) / (dx * dx + dy * dy)).clip(0, 1)
        x, y = x - along * dx, y - along * dy
    cover = (radius - np.sqrt(x * x + y * y)) * size + 0.5
    pixels = (np.arange(len(ends))[:, None, None] * size + rows) * size + columns
    inside = cover > 0
    return pixels[inside], np.minimum(cover[inside], 1)


def length(vectors: Floats) -> Floats:
    squares = vectors * vectors
    return np.sqrt(squares[..., 0] + squares[..., 1])


def overlap(offset: Floats, reach: float) -> Floats:
    """Return the shortest move that takes `offset` out to a length of `reach`."""
    distance = np.maximum(length(offset)[..., None], 1e-9)
    return offset * (np.maximum(reach - distance, 0) / distance)
