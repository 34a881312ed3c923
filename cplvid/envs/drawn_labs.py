"""Further labs of the pushers world, each drawn from its number. They share its VERSION."""

import numpy as np

from cplvid.envs.pushers_world import Colour, Lab

CONTRAST = 120  # the least sum of differences in red, green and blue between any two things in a lab
SHOULDERS = ((0.5, -0.1), (-0.1, 0.5), (0.5, 1.1), (1.1, 0.5))


def drawn_lab(number: int) -> Lab:
    """Only `random` is drawn from, as numpy keeps that stream the same in every release."""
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
    x, y = (
        (0.045 + 0.02 * random.random())
        * heading
        / np.sqrt(heading[0] * heading[0] + heading[1] * heading[1])
    )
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
