"""RoboNet: one task per lab, split by a hash of the file name."""

import hashlib
import io
import math
from collections.abc import Iterable, Iterator, Sequence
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
from cplvid.ingest.sources.listing import archive_in, find_files
from cplvid.ingest.sources.robonet.reading import read_trajectory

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
    destination: Destination | None = None,
) -> Plan:
    card, notes = read_card("robonet"), []
    outline, _ = plan_of_names({}, tasks, size, all_cameras)
    if not source:
        name = "robonet_sampler.tar.gz" if sample else "robonet.tar.gz"
        labs = [*outline.tasks] * card.downloads[name].recordings
        folder, origin = download_for(destination, outline, card, [name], bytes_of(labs, size, all_cameras))
        source, notes = folder / name, [origin]
    elif destination:
        destination.kept(outline)
    if source.suffix.lower() == ".hdf5":
        raise UserError(f"{source} is one trajectory. Name the folder that holds them all in --source.")
    if archive := archive_in(source, lambda name: name.lower().endswith(".hdf5")):
        whole = plan_of_archive(archive, tasks, size, all_cameras)
    else:
        whole = plan_of_folder(source, tasks, size, all_cameras)
    if destination:
        require_fit(destination, whole, size, all_cameras)
    return replace(whole, notes=notes)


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


def plan_of_folder(source: Path, tasks: Sequence[str] | None, size: FrameSize, all_cameras: bool) -> Plan:
    card = read_card("robonet")
    paths = {plain_name(path.name): path for path in find_files(source, ".hdf5", card)}
    stamps = {name: stamp_of([path]) for name, path in paths.items()}
    whole, validating = plan_of_names(stamps, tasks, size, all_cameras)
    recordings = [
        replace(
            one, read=partial(read_trajectory, paths[one.source], one.source in validating, size, all_cameras)
        )
        for one in whole.recordings
    ]
    return replace(whole, recordings=recordings)


def plan_of_archive(archive: Path, tasks: Sequence[str] | None, size: FrameSize, all_cameras: bool) -> Plan:
    """The split needs every name, so the archive is read twice: to list it, and then to decode."""
    with Meter(archive.name) as meter:
        names = [plain_name(place.name) for place, _ in tar_members(archive, meter)]
    if not (names := [name for name in names if name.endswith(".hdf5")]):
        raise UserError(f"There is no .hdf5 file in {archive}.")
    whole, validating = plan_of_names(dict.fromkeys(names, stamp_of([archive])), tasks, size, all_cameras)

    def deliver(wanted: Sequence[Recording]) -> Iterator[Recording]:
        waiting = {recording.source: recording for recording in wanted}
        for place, read in tar_members(archive) if waiting else ():
            if one := waiting.pop(plain_name(place.name), None):
                stored = (io.BytesIO(read()), one.source in validating, size, all_cameras)
                yield replace(one, read=partial(read_trajectory, *stored))

    return replace(whole, deliver=deliver)


def plan_of_names(
    stamps: dict[str, str], tasks: Sequence[str] | None, size: FrameSize, all_cameras: bool
) -> tuple[Plan, set[str]]:
    """Return a plan whose recordings read nothing yet, and the names of those that validate."""
    card = read_card("robonet")
    strides, recordings, validating = card.choose_tasks(tasks), [], set()
    for lab in strides:
        sides = split_lab(name for name in stamps if lab_of(name) == lab)
        validating |= {name for position, name in enumerate(sides["train"]) if is_validation(position)}
        for side, names in sides.items():
            recordings += [
                Recording(
                    lab, side, name, list, f"{stamps[name]} {name in validating} {RULES}", seconds=SECONDS
                )
                for name in names
            ]
    skipped = {name: "its name starts with no known lab" for name in stamps if lab_of(name) not in card.tasks}
    options = {"camera": "all" if all_cameras else 0, **size_option(size)}
    return Plan("robonet", strides, recordings, options, skipped), validating


def plain_name(name: str) -> str:
    """The split hashes the name, so capitals that a copy has added must go."""
    name = name.lower() if name.isupper() else name
    return name[:-5] + ".hdf5" if name.lower().endswith(".hdf5") else name


def lab_of(name: str) -> str:
    return name.split("_")[0]


def split_lab(names: Iterable[str]) -> dict[Side, list[str]]:
    chosen = sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())[:TRAJECTORIES_PER_LAB]
    return {"train": [name for place, name in enumerate(chosen) if place % 5 != 1], "test": chosen[1::5]}
