"""The three streams of tasks. A seed draws the toy problems' points, and puts all examples in an order."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.random import RandomState
from torch import Tensor

from cplvid.config.supervised import SupervisedSettings
from cplvid.core.errors import UserError, check_tasks
from cplvid.core.noise import stable_seed
from cplvid.data.manifest import read_manifest
from cplvid.data.schedule import random_order
from cplvid.data.splits import index_side

NOISE, MODE_STD, RADIUS = 0.05, 0.2, 5.0
CURVES: dict[str, tuple[float, Callable[[Tensor], Tensor]]] = {  # each spans 1 to either side of its centre
    "left": (-3, lambda x: (x + 3) ** 3),
    "middle": (0, lambda x: 2 * x**2 - 1),
    "right": (3, lambda x: -((x - 3) ** 3)),
}
TOYS = ("regression", "modes")


@dataclass(frozen=True)
class Points:
    inputs: Tensor  # (N, features), or uint8 images (N, C, H, W)
    targets: Tensor  # (N,): a value, or 0 or 1 for the class within its task

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, which: slice | Tensor) -> "Points":
        return Points(self.inputs[which], self.targets[which])

    def to(self, device: torch.device) -> "Points":
        return Points(self.inputs.to(device), self.targets.to(device))


@dataclass(frozen=True)
class Problem:
    name: str
    fingerprint: str
    tasks: list[str]
    training: list[Points]
    scored: list[Points]

    @property
    def classifies(self) -> bool:
        return self.name != "regression"

    @property
    def input_shape(self) -> torch.Size:
        return self.training[0].inputs.shape[1:]


Source = Callable[[str, RandomState], Points]  # one task's points of "train", "val" or "test"


def open_problem(name: str, folder: Path | None, settings: SupervisedSettings, seed: int) -> Problem:
    if folder:
        sources, fingerprint = class_pairs(folder, settings), read_manifest(folder).fingerprint
    else:
        curves: dict[str, Source] = {task: partial(curve, task) for task in CURVES}
        modes: dict[str, Source] = {f"modes {k + 1}+{k + 2}": partial(two_modes, k) for k in (0, 2, 4)}
        sources = curves if name == "regression" else modes
        fingerprint = hashlib.sha256(repr((name, NOISE, MODE_STD, RADIUS)).encode()).hexdigest()
    tasks = settings.tasks or list(sources)
    check_tasks(name, tasks, sources, "`tasks`")
    tasks = random_order(tasks, seed) if settings.shuffle_tasks else tasks

    def shuffled(task: str, side: str) -> Points:
        own = stable_seed(seed, task, side)
        fixed = side == "train" and settings.data_seed is not None
        points = sources[task](side, RandomState(settings.data_seed if fixed else own))
        return points[torch.randperm(len(points), generator=torch.Generator().manual_seed(own))]

    scored = [shuffled(task, settings.split)[: settings.evaluation.max_examples] for task in tasks]
    return Problem(name, fingerprint, tasks, [shuffled(task, "train") for task in tasks], scored)


def curve(task: str, side: str, random: RandomState) -> Points:
    """With a seed of 42, these draws give the official code's training points."""
    (centre, function), count = CURVES[task], 20 if side == "train" else 200
    x = torch.from_numpy(random.uniform(centre - 1, centre + 1, count))
    y = function(x) + torch.from_numpy(random.normal(0, NOISE, count))
    return Points(x[:, None].float(), y.float())


def two_modes(first: int, side: str, random: RandomState) -> Points:
    labels = torch.arange(2).repeat(10 if side == "train" else 100)
    angles = 2 * math.pi * (first + labels + 0.5) / 6
    centres = RADIUS * torch.stack([angles.sin(), angles.cos()], dim=1)
    return Points(torch.from_numpy(random.normal(centres.numpy(), MODE_STD)).float(), labels)


def class_pairs(folder: Path, settings: SupervisedSettings) -> dict[str, Source]:
    """Make a task of every two classes, in the order in which they were prepared."""
    manifest = read_manifest(folder)
    if manifest.name != "cifar10":
        raise UserError(
            f"{folder} holds {manifest.name}. Name what `cplvid prepare cifar10` wrote in --data."
        )

    def images(first: int, side: str, _: RandomState) -> Points:
        frames, labels = [], []
        for label, entry in enumerate(manifest.tasks[first : first + 2]):
            stored = index_side(folder, entry, "test" if side == "test" else "train")
            if settings.split == "val":
                stored = [one for one in stored if one.validation == (side == "val")]
            if not stored:
                raise UserError(f"{folder} has no {side} image of {entry.name}. Prepare more images.")
            frames += [one.frames.rows(0, 1) for one in stored]
            labels += [label] * len(stored)
        return Points(torch.from_numpy(np.concatenate(frames)).movedim(-1, 1), torch.tensor(labels))

    names = [task.name for task in manifest.tasks]
    return {"+".join(names[k : k + 2]): partial(images, k) for k in range(0, len(names) - 1, 2)}
