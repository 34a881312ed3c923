"""CIFAR-10, from its official archive or from class folders. Each class is stored as a task of stills.

Test images that equal a training image are named, and stop --strict. They are still scored, so that the test
set stays the standard one. An interrupted `prepare` reads the source again from the beginning.
"""

import hashlib
import pickle
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.manifest import Side
from cplvid.data.validation import is_validation
from cplvid.ingest.archives import tar_members
from cplvid.ingest.cards import read_card
from cplvid.ingest.downloads.cache import download
from cplvid.ingest.plan import FrameSequence, Plan, Recording
from cplvid.ingest.sources.listing import find_all
from cplvid.ingest.video.images import IMAGE_SUFFIXES, read_image

SIZE = 32
SIDES: tuple[Side, ...] = ("train", "test")
ARCHIVE, BATCHES = "cifar-10-python.tar.gz", "cifar-10-batches-py"
META = "batches.meta"
MD5 = {  # of the official files, as torchvision lists them
    "data_batch_1": "c99cafc152244af753f735de768cd75f",
    "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
    "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
    "data_batch_4": "634d18415352ddfa80567beed471001a",
    "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
    "test_batch": "40351d587109b95175f43aff81a1287e",
    META: "5ff9c542aee3614f3951f8cda6e48888",
}
Images = dict[tuple[str, str], list[NDArray[np.uint8]]]  # by class and side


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
            images = official(found[0])
        else:
            images = class_folders(root, list(classes), skipped)
    recordings = []
    for name, side in product(classes, SIDES):
        if not (own := images[name, side]):
            raise UserError(
                f"{source} has no {side} image of {name}. Name the archive from {card.source}, "
                "or a folder that holds train/CLASS and test/CLASS."
            )
        recordings.append(Recording(name, side, f"{side}/{name}", partial(stills, np.stack(own), side)))
    # Its test set stays the one that papers score.
    return Plan("cifar10", classes, recordings, skipped=skipped, scores_leaks=True)


def unpacked(source: Path, scratch: Path) -> Path:
    if source.is_dir():
        return unpacked(source / ARCHIVE, scratch) if (source / ARCHIVE).is_file() else source
    for place, read in tar_members(source):
        # At most side/class/image, made of parts that cannot lead out of the folder.
        path = scratch.joinpath(*(re.sub(r"[^\w.-]|^\.", "_", part) for part in place.parts[-3:]))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(read())
    return scratch


def official(folder: Path) -> Images:
    stored = {name: (folder / name).read_bytes() if (folder / name).is_file() else b"" for name in MD5}
    # Unpickling can run code, so it gets only the very bytes that were checked.
    for name, checksum in MD5.items():
        if hashlib.md5(stored[name], usedforsecurity=False).hexdigest() != checksum:
            url = read_card("cifar10").downloads[ARCHIVE].url
            raise UserError(f"CIFAR-10 has missing or changed files, such as {name}. Fetch {url} again.")
    batches: dict[str, Any] = {name: pickle.loads(one, encoding="latin1") for name, one in stored.items()}
    classes = batches.pop(META)["label_names"]
    images: Images = defaultdict(list)
    for name, batch in batches.items():
        side = "test" if name == "test_batch" else "train"
        pictures = batch["data"].reshape(-1, 3, SIZE, SIZE).transpose(0, 2, 3, 1)
        for image, label in zip(pictures, batch["labels"], strict=True):
            images[classes[label], side].append(image)
    return images


def class_folders(root: Path, classes: list[str], skipped: dict[str, str]) -> Images:
    images: Images = defaultdict(list)
    for path in find_all(root, "*"):
        name, side = path.parent.name.lower(), path.parent.parent.name.lower()
        if not (side in SIDES and name in classes and path.suffix.lower() in IMAGE_SUFFIXES):
            continue
        try:
            if (image := read_image(path, path.name)).shape[:2] != (SIZE, SIZE):
                raise UnusableFile(f"it is not {SIZE}x{SIZE} pixels")
            images[name, side].append(image)
        except UnusableFile as problem:
            skipped[path.relative_to(root).as_posix()] = str(problem)
    return images


def stills(images: NDArray[np.uint8], side: Side) -> list[FrameSequence]:
    return [
        FrameSequence(image[None], first_frame=place, validation=side == "train" and is_validation(place))
        for place, image in enumerate(images)
    ]
