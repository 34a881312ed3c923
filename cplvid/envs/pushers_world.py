"""The pushers world: an arm pushes pucks around a table, in labs that differ in looks and dynamics.

Results on it compare only while it stays the same, so any change to its pixels or motion takes a new
VERSION. It uses only arithmetic and square roots, which IEEE 754 rounds alike on every machine.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

VERSION = 1
ACTION_SIZE = 2

# Lengths are in table widths; x runs right and y down.
HAND_RADIUS = 0.09
PUCK_RADIUS = 0.085
ARM_RADIUS = 0.04
HAND_MARGIN = 0.14
SUBSTEPS = 4
CONTRAST = 120  # the least sum of differences in red, green and blue between any two things in a lab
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


def lab_number(name: str) -> int:
    return list(LABS).index(name) if name in LABS else len(LABS) + int(name.removeprefix("lab"))


def lab_named(name: str) -> Lab:
    return LABS.get(name) or drawn_lab(lab_number(name))


class Pushers:
    """One lab's simulator. The only chance in it is where `reset` puts things."""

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
        x, y = np.clip(np.asarray(action, np.float64), -1, 1)
        travel = (x * np.array(self.lab.x_action) + y * np.array(self.lab.y_action)) / SUBSTEPS
        for _ in range(SUBSTEPS):
            self.hand = np.clip(self.hand + travel, HAND_MARGIN, 1 - HAND_MARGIN)
            before = self.pucks.copy()
            self.pucks += self.lab.glide * self.puck_speeds
            self._resolve_contacts()
            self.puck_speeds = self.pucks - before

    def _resolve_contacts(self) -> None:
        for index, puck in enumerate(self.pucks):
            puck += overlap(puck - self.hand, HAND_RADIUS + PUCK_RADIUS)
            for other in self.pucks[:index]:
                apart = overlap(puck - other, 2 * PUCK_RADIUS) / 2
                puck += apart
                other -= apart
        self.pucks = np.clip(self.pucks, PUCK_RADIUS, 1 - PUCK_RADIUS)

    def render(self, size: int = 64) -> NDArray[np.uint8]:
        """Return the view from above, as RGB. Shape (size, size, 3)."""
        lab = self.lab
        centres = (np.arange(size) + 0.5) / size
        pixels = np.stack(np.meshgrid(centres, centres), axis=-1)
        picture = np.array(lab.table, np.float64)[(pixels * lab.tiles).astype(int).sum(axis=-1) % 2]

        def paint(distance: Floats, radius: float, colour: Colour) -> None:
            cover = np.clip((radius - distance) * size + 0.5, 0, 1)
            picture[:] += cover[..., None] * (np.array(colour) - picture)

        for puck, colour in zip(self.pucks, lab.pucks, strict=True):
            paint(length(pixels - puck), PUCK_RADIUS, colour)
        paint(distance_to_segment(pixels, np.array(lab.shoulder), self.hand), ARM_RADIUS, lab.arm)
        paint(length(pixels - self.hand), HAND_RADIUS, lab.hand)
        return picture.round().astype(np.uint8)


def dot(a: Floats, b: Floats) -> Floats:
    return a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1]


def length(vectors: Floats) -> Floats:
    return np.sqrt(dot(vectors, vectors))


def overlap(offset: Floats, reach: float) -> Floats:
    """Return the shortest move that takes `offset` out to a length of `reach`."""
    distance = max(float(length(offset)), 1e-9)
    return offset * (max(reach - distance, 0) / distance)


def distance_to_segment(points: Floats, start: Floats, end: Floats) -> Floats:
    along = np.clip(dot(points - start, end - start) / dot(end - start, end - start), 0, 1)
    return length(points - start - along[..., None] * (end - start))
