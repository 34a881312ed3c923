"""CIFAR-10, from its official archive or from class folders. Each class is stored as a task of stills."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.archives import tar_members
from cplvid.data.cards import read_card
from cplvid.data.downloads import download
from cplvid.data.images import IMAGE_SUFFIXES, read_image
from cplvid.data.plan import Plan, Recording, Side, Stretch, is_validation
from cplvid.data.sources.listing import find_all

SIZE = 32
SIDES: tuple[Side, ...] = ("train", "test")
ARCHIVE, BATCHES = "cifar-10-python.tar.gz", "cifar-10-batches-py"
Images = dict[tuple[str, Side], list[NDArray[np.uint8]]]  # by class and side


def plan(source: Path | None, tasks: Sequence[str] | None = None) -> Plan:
    card = read_card("cifar10")
    classes = card.choose_tasks(tasks)
    if len(classes) % 2:
        raise UserError("Every two classes of cifar10 make a task, so name an even number in --tasks.")
    source = source or download("cifar10", card, [ARCHIVE])
    if not source.exists():
        raise UserError(f"There is no {source}. Name the archive or its unpacked folder in --source.")
    skipped: dict[str, str] = {}
    with TemporaryDirectory() as scratch:
        root = unpacked(source, Path(scratch))
        if found := [path for path in (root.resolve(), *find_all(root, BATCHES)) if path.name == BATCHES]:
            images = official(found[0].parent)
        else:
            images = class_folders(root, list(classes), skipped)
    for name in classes:
        for side in SIDES:
            if not images.get((name, side)):
                raise UserError(
                    f"{source} has no {side} image of {name}. Name the archive from {card.source}, "
                    "or a folder that holds train/CLASS and test/CLASS."
                )
    recordings = [
        Recording(name, side, f"{side}/{name}", partial(stills, np.stack(images[name, side]), side))
        for name in classes
        for side in SIDES
    ]
    return Plan("cifar10", classes, recordings, skipped=skipped)


def unpacked(source: Path, scratch: Path) -> Path:
    if source.is_dir():
        return unpacked(source / ARCHIVE, scratch) if (source / ARCHIVE).is_file() else source
    for place, read in tar_members(source):
        # At most side/class/image, made of parts that cannot lead out of the folder.
        path = scratch.joinpath(*(re.sub(r"[^\w.-]|^\.", "_", part) for part in place.parts[-3:]))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(read())
    return scratch


def official(root: Path) -> Images:
    """torchvision unpickles the batches, but only once they have the official checksums."""
    from torchvision.datasets import CIFAR10

    images: Images = {}
    for side in SIDES:
        try:
            dataset = CIFAR10(root, train=side == "train")
        except RuntimeError as error:
            raise UserError(f"CIFAR-10 has missing or changed files. Fetch {CIFAR10.url} again.") from error
        for image, label in zip(dataset.data, dataset.targets, strict=True):
            images.setdefault((dataset.classes[label], side), []).append(image)
    return images


def class_folders(root: Path, classes: list[str], skipped: dict[str, str]) -> Images:
    images: Images = {}
    sides = {str(side): side for side in SIDES}
    for path in find_all(root, "*"):
        name, side = path.parent.name.lower(), sides.get(path.parent.parent.name.lower())
        if not (side and name in classes and path.suffix.lower() in IMAGE_SUFFIXES):
            continue
        try:
            if (image := read_image(path, path.name)).shape[:2] != (SIZE, SIZE):
                raise UnusableFile(f"it is not {SIZE}x{SIZE} pixels")
            images.setdefault((name, side), []).append(image)
        except UnusableFile as problem:
            skipped[path.relative_to(root).as_posix()] = str(problem)
    return images


def stills(images: NDArray[np.uint8], side: Side) -> list[Stretch]:
    return [
        Stretch(image[None], first_frame=place, validation=side == "train" and is_validation(place))
        for place, image in enumerate(images)
    ]
