"""Small data and runs for the tests of the supervised problems."""

import numpy as np
from builders import CPU, run_recipe
from PIL import Image

from cplvid.experiment import load_recipe
from cplvid.ingest.cards import read_card

CLASSES = list(read_card("cifar10").tasks)
SMALL_IMAGES = {
    "network.widths": [4, 8],
    "coreset.examples": 4,
    "ewc.examples": 4,
    "replay.examples": 4,
    "evaluation": {"samples": 2, "together": 4},
}


def pictures(name, side):
    """Return noise over a colour of the class's own."""
    colour = np.random.default_rng(CLASSES.index(name)).integers(0, 220, 3)
    random = np.random.default_rng([CLASSES.index(name), len(side)])
    return (colour + random.integers(0, 32, (20 if side == "train" else 6, 32, 32, 3))).astype(np.uint8)


def class_folders(root):
    for name in CLASSES:
        for side in ("train", "test"):
            (folder := root / side / name).mkdir(parents=True)
            for number, picture in enumerate(pictures(name, side)):
                Image.fromarray(picture).save(folder / f"{number:02d}.png")
    return root


def run_supervised(recipe, out, overrides=None, data=None):
    resolved = load_recipe(recipe, {"budget": "smoke"} | (overrides or {}))
    run_recipe(resolved, data, out, CPU, summary=True)
    return out
