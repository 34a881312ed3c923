"""RoboNet from a folder that tensorflow-datasets has prepared."""

import io
import os
from collections.abc import Container, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cplvid.core.errors import UserError
from cplvid.core.sizes import FrameSize
from cplvid.data.resizing import resize
from cplvid.ingest.plan import FrameSequence, stamp_of
from cplvid.ingest.sources.listing import find_all
from cplvid.ingest.sources.robonet.reading import Readers, Trajectories, padded
from cplvid.ingest.video.images import read_image

INFO = "dataset_info.json"
BGR = ("google_", "stanford_fetch")
NOTES = [
    "TFDS resized the frames, so the fingerprint and the scores are not those of the original files.",
    "TFDS has no gripper bounds, so where a robot grasps automatically the fifth action is 0, not 1 or -1.",
    f"TFDS does not say which files are BGR. Those whose names start with {' or '.join(BGR)} were swapped.",
]


def trajectories(source: Path | None, size: FrameSize) -> Trajectories:
    if not source or not (found := [path.parent for path in find_all(source, INFO)]):
        raise UserError(f"--from-tfds needs a folder with a {INFO}, as tensorflow_datasets/robonet has.")
    if len(found) > 1:
        raise UserError(f"{source} holds several data sets. Name one of {', '.join(map(str, found))}.")
    folder = found[0].resolve()
    names = [example["filename"].decode() for example in examples(folder, names_only=True)]

    def readers(wanted: Container[str]) -> Readers:
        for example in examples(folder):
            if (name := example["filename"].decode()) in wanted:
                yield name, partial(read_example, name, list(example["video"]), example["actions"], size)

    return dict.fromkeys(names, stamp_of(folder.iterdir())), readers


def examples(folder: Path, names_only: bool = False) -> Iterator[dict[str, Any]]:
    """The frames stay encoded, for the workers to decode."""
    os.environ["NO_GCE_CHECK"] = "true"  # or TensorFlow looks for a cloud's metadata server
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    try:
        import tensorflow as tf
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise UserError("--from-tfds needs the extra `tfds`. In a clone: pip install '.[tfds]'") from error
    try:
        builder = tfds.builder_from_directory(folder)
        if not {"video", "actions", "filename"} <= set(builder.info.features.keys()):
            raise UserError(f"{folder} holds {builder.info.name}, which has not the features of robonet.")
        only_names = tfds.decode.PartialDecoding({"filename": True})
        decoders = only_names if names_only else {"video": tfds.decode.SkipDecoding()}
        config = tfds.ReadConfig(try_autocache=False, interleave_cycle_length=1)
        yield from builder.as_dataset("all", decoders=decoders, read_config=config).as_numpy_iterator()
    except (tf.errors.OpError, ValueError) as error:
        raise UserError(f"{folder} is damaged or incomplete: {str(error)[:300]}") from error


def read_example(
    name: str, images: list[bytes], actions: NDArray[np.float32], size: FrameSize
) -> list[FrameSequence]:
    rgb = np.stack([read_image(io.BytesIO(image), str(place)) for place, image in enumerate(images)])
    frames = resize(rgb[..., ::-1] if name.startswith(BGR) else rgb, antialias=True, size=size)
    steps = min(len(frames) - 1, len(actions))
    return [FrameSequence(frames[: steps + 1], padded(actions, steps))]
