"""RoboNet: one task per lab, split by a hash of the file name."""

import hashlib
import io
import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from cplvid.core.console import Meter
from cplvid.core.errors import UserError
from cplvid.core.sizes import FrameSize, sides
from cplvid.data.manifest import FRAME_SIZE, Side
from cplvid.data.validation import is_validation
from cplvid.ingest.archives import tar_members
from cplvid.ingest.cards import read_card
from cplvid.ingest.destination import Destination, require_room
from cplvid.ingest.downloads.cache import download_for
from cplvid.ingest.plan import Plan, Recording, size_option, stamp_of
from cplvid.ingest.sources.listing import archive_in, files_in
from cplvid.ingest.sources.robonet import tfds
from cplvid.ingest.sources.robonet.reading import Readers, Trajectories, read_trajectory

TRAJECTORIES_PER_LAB = 4800
# A trajectory's usual frames and most cameras, from which the room on the disk is estimated.
FRAMES = {"berkeley": 31, "google": 20, "penn": 31, "stanford": 26}
CAMERAS = {"berkeley": 5, "google": 1, "penn": 4, "stanford": 3}
RULES = 2  # rises when a file is read otherwise, so that what a stopped `prepare` decoded is not kept
SECONDS = 60  # a trajectory takes about one, and h5py can spin for ever on a damaged file


def plan(
    source: Path | None,
    tasks: Sequence[str] | None = None,
    size: FrameSize = FRAME_SIZE,
    all_cameras: bool = False,
    sample: bool = False,
    from_tfds: bool = False,
    destination: Destination | None = None,
) -> Plan:
    if sample and (source or from_tfds):
        raise UserError("--sample chooses what is downloaded, so it takes no --source.")
    if from_tfds and all_cameras:
        raise UserError("TFDS holds only the first camera. Leave out --all-cameras.")
    card, notes = read_card("robonet"), tfds.NOTES if from_tfds else []
    options = {"camera": "all" if all_cameras else 0, **size_option(size)}
    outline = Plan("robonet", card.choose_tasks(tasks), [], options)
    if not (source or from_tfds):
        name = "robonet_sampler.tar.gz" if sample else "robonet.tar.gz"
        labs = [*outline.tasks] * card.downloads[name].recordings
        folder, origin = download_for(destination, outline, card, [name], bytes_of(labs, size, all_cameras))
        source, notes = folder / name, [origin]
    elif destination:
        destination.kept(outline)
    if source and not from_tfds:
        stamps, readers = in_files(source, size, all_cameras)
    else:
        stamps, readers = tfds.trajectories(source, size)

    def deliver(wanted: Sequence[Recording]) -> Iterator[Recording]:
        waiting = {recording.source: recording for recording in wanted}
        for name, read in readers(waiting) if waiting else ():
            yield replace(waiting.pop(name), read=read)

    recordings = [one for lab in outline.tasks for one in recordings_of(lab, stamps)]
    skipped = {name: "its name starts with no known lab" for name in stamps if lab_of(name) not in card.tasks}
    whole = replace(outline, recordings=recordings, skipped=skipped, notes=notes, deliver=deliver)
    if destination:
        require_fit(destination, whole, size, all_cameras)
    return whole


def bytes_of(labs: Iterable[str], size: FrameSize, all_cameras: bool) -> int:
    """Estimate the shards of one trajectory for each mention of a lab."""
    views = (FRAMES[lab] * (CAMERAS[lab] if all_cameras else 1) for lab in labs)
    return sum(views) * 3 * math.prod(sides(size))


def require_fit(destination: Destination, whole: Plan, size: FrameSize, all_cameras: bool) -> None:
    """Once the names are known, refuse what would otherwise fail only after hours of decoding."""
    if kept := destination.kept(whole):
        stored = sum(shard.samples for task in kept.tasks for side in task.shards.values() for shard in side)
        planned = len(whole.recordings)
        if planned > stored + len(kept.skipped) or (planned < stored and not all_cameras):
            destination.refuse(f"{stored:,} sequences there, {planned:,} trajectories now")
    require_room([destination.need(bytes_of((one.task for one in whole.recordings), size, all_cameras))])


def in_files(source: Path, size: FrameSize, all_cameras: bool) -> Trajectories:
    """The split needs every name, so an archive is read twice: to list it, and then to decode."""
    if not source.exists():
        raise UserError(f"--source {source} is not a folder or an archive.")
    if source.suffix.lower() == ".hdf5":
        raise UserError(f"{source} is one trajectory. Name the folder that holds them all in --source.")
    archive = archive_in(source, lambda name: name.lower().endswith(".hdf5"))
    with Meter(source.name) as meter:
        listed = [Path(place) for place, _ in tar_members(archive, meter)] if archive else files_in(source)
    paths = {plain_name(path.name): path for path in listed if path.suffix.lower() == ".hdf5"}
    if not paths:
        raise UserError(f"There is no .hdf5 file in {source}. Name RoboNet's archive or folder in --source.")

    def readers(wanted: Container[str]) -> Readers:
        if not archive:
            for name in filter(wanted.__contains__, paths):
                yield name, partial(read_trajectory, paths[name], size, all_cameras)
            return
        for place, read in tar_members(archive):
            if (name := plain_name(place.name)) in wanted:
                yield name, partial(read_trajectory, io.BytesIO(read()), size, all_cameras)

    if archive:
        return dict.fromkeys(paths, stamp_of([archive])), readers
    return {name: stamp_of([path]) for name, path in paths.items()}, readers


def recordings_of(lab: str, stamps: Mapping[str, str]) -> Iterator[Recording]:
    """They read nothing until they are delivered."""
    for side, names in split_lab(name for name in stamps if lab_of(name) == lab).items():
        for position, name in enumerate(names):
            validation = side == "train" and is_validation(position)
            stamp = f"{stamps[name]} {RULES}"
            yield Recording(lab, side, name, list, stamp, seconds=SECONDS, validation=validation)


def plain_name(name: str) -> str:
    """The split hashes the name, so capitals that a copy has added must go."""
    name = name.lower() if name.isupper() else name
    return name[:-5] + ".hdf5" if name.lower().endswith(".hdf5") else name


def lab_of(name: str) -> str:
    return name.split("_")[0]


def split_lab(names: Iterable[str]) -> dict[Side, list[str]]:
    chosen = sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())[:TRAJECTORIES_PER_LAB]
    return {"train": [name for place, name in enumerate(chosen) if place % 5 != 1], "test": chosen[1::5]}
