"""KTH human actions: one task per action, split by person."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from pydantic import JsonValue

from cplvid.core.errors import UnusableFile, UserError
from cplvid.core.sizes import FrameSize, sides, spelled
from cplvid.data.manifest import FRAME_SIZE, Decoder, Framing, Side
from cplvid.ingest.archives import Entry
from cplvid.ingest.cards import read_card
from cplvid.ingest.destination import Destination
from cplvid.ingest.downloads.cache import download_for
from cplvid.ingest.plan import FrameSequence, Plan, Recording, size_option, stamp_of
from cplvid.ingest.sources.listing import entries_under
from cplvid.ingest.video.container import VIDEO_SUFFIXES, read_header
from cplvid.ingest.video.decord_reader import require
from cplvid.ingest.video.footage import fitted, pictures
from cplvid.ingest.video.frame_names import frame_numbers
from cplvid.ingest.video.images import IMAGE_SUFFIXES, read_image
from cplvid.ingest.video.pixels import Conversion

PERSONS = range(1, 26)
TEST_PERSONS = range(17, 26)
RANGES_FILE = "00sequences.txt"
RATE = 25
FRAMING = Framing(fps=RATE, antialias_above=160)
USUAL_FRAMES = 380  # within the ranges of one video
VIDEO_NAME = re.compile(r"person(?P<person>\d\d)_(?P<action>[a-z]+)_d\d")
TRIMMED_FRAME = re.compile(r"image.\d{4}\.(jpe?g|png|bmp)", re.IGNORECASE)  # as `kth_action` names them
IF_TRIMMED = "For the trimmed frames that PredRNN and CPL use, run `cplvid prepare kth_action`."
NOT_ORIGINAL = (
    "Some videos are re-encodes or frames. Their clips are the originals', but unless they are lossless "
    "and 160x120, their pixels, the fingerprint and the scores are not."
)


class Copy(NamedTuple):
    """One video as it lies on a disk: a file, or a folder of frames."""

    place: PurePosixPath
    entries: list[Entry]
    of_images: bool = False

    @property
    def is_original(self) -> bool:
        return not self.of_images and self.place.suffix.lower() == ".avi"


def plan(
    source: Path | None,
    tasks: Sequence[str] | None = None,
    test_persons: Collection[int] = TEST_PERSONS,
    size: FrameSize = FRAME_SIZE,
    decoder: Decoder = "pyav",
    destination: Destination | None = None,
) -> Plan:
    require(decoder)
    card, notes = read_card("kth"), []
    strides = card.choose_tasks(tasks)
    outline = outline_of("kth", strides, test_persons, size)
    if decoder != "pyav":
        outline.options["decoder"] = decoder
    if not source:
        files = [RANGES_FILE, *(f"{task}.zip" for task in strides)]
        frames = USUAL_FRAMES * sum(card.downloads[file].recordings for file in files)
        source, origin = download_for(destination, outline, card, files, frames * math.prod(sides(size)))
        notes.append(origin)
    entries = entries_under(source)
    if not (copies := copies_among(entries)):
        raise UserError(f"There is no .avi file under {source}, nor a zip, re-encode or folder of frames.")
    ranges = find_ranges(source, entries, card.source)
    refuse_trimmed(copies, ranges)

    recordings: dict[str, Recording] = {}
    skipped, all_original = {}, True
    for copy in copies:
        name = VIDEO_NAME.match((file := copy.place.name).lower())
        if name is None or (task := name["action"]) not in card.tasks:
            skipped[file] = "it is not named like person01_boxing_d1"
        elif task not in strides:
            continue
        elif name[0] in recordings:
            if not copy.entries[0].member:  # a zip often stays beside what was unpacked from it
                skipped[str(copy.place)] = f"it is a second copy of {name[0]}"
        elif not ranges.get(name[0]):
            skipped[file] = f"{RANGES_FILE} gives it no frame ranges"
        else:
            side: Side = "test" if int(name["person"]) in test_persons else "train"
            read = partial(read_copy, copy, ranges[name[0]], side, size, decoder)
            stamp = stamp_of({entry.file for entry in copy.entries}, copy.place, ranges[name[0]])
            official = f"{name[0]}_uncomp.avi"  # the makers' name, which also keys a clip's noise
            is_damaged = official in card.known_damage
            recordings[name[0]] = Recording(task, side, official, read, stamp, file, known_damage=is_damaged)
            all_original &= copy.is_original
    return replace(
        outline,
        recordings=[recordings[name] for name in sorted(recordings)],
        skipped=skipped,
        framing=FRAMING.model_copy(update={"decoder": decoder}),
        notes=notes if all_original else [*notes, NOT_ORIGINAL],
    )


def outline_of(name: str, tasks: dict[str, int | None], persons: Collection[int], size: FrameSize) -> Plan:
    """Return a plan with no recordings, for either form of KTH. `persons` are those who are tested on."""
    if not set(persons) <= set(PERSONS):
        raise UserError("--test-persons takes numbers from 1 to 25, as in 10,20,25.")
    height, width = sides(size)
    if height > 128 or width > 160:  # much of the literature uses 128x128
        raise UserError(f"KTH is 120x160, and {spelled(size)} would enlarge it, which flatters scores.")
    warnings = ["KTH is 120 pixels high, so it is enlarged a little, as is usual at 128."] * (height > 120)
    options: dict[str, JsonValue] = {"test_persons": [*sorted(set(persons))], **size_option(size)}
    return Plan(name, tasks, [], options, warnings=warnings, framing=FRAMING, by_person=True)


def copies_among(entries: list[Entry]) -> list[Copy]:
    """Return them best first: the makers' files, then re-encodes, then frames; and unpacked before zipped."""
    copies, folders = [], defaultdict(list)
    for entry in entries:
        suffix, folder = entry.place.suffix.lower(), entry.place.parent
        if suffix in VIDEO_SUFFIXES:
            copies.append(Copy(entry.place, [entry]))
        elif suffix in IMAGE_SUFFIXES and VIDEO_NAME.match(folder.name.lower()):
            folders[folder].append(entry)
    copies += [Copy(place, images, of_images=True) for place, images in folders.items()]
    return sorted(copies, key=lambda one: (not one.is_original, one.of_images, bool(one.entries[0].member)))


def refuse_trimmed(copies: list[Copy], ranges: dict[str, list[range]]) -> None:
    """The ranges count a whole video's frames. If one folder is trimmed, those that seem whole may be too."""
    best = {found[0]: copy for copy in copies[::-1] if (found := VIDEO_NAME.match(copy.place.name.lower()))}
    for name, copy in best.items():
        files = (entry.place.name for entry in copy.entries)
        if numbers := {int(file[6:10]) for file in files if TRIMMED_FRAME.fullmatch(file)}:
            first, length = min(1, *numbers), max((span.stop for span in ranges.get(name, ())), default=0)
            if not numbers.issuperset(range(first, first + length)):
                raise UserError(
                    f"{copy.place} lacks frames that {RANGES_FILE} counts. {IF_TRIMMED} "
                    "If it is only damaged, remove it."
                )


def find_ranges(source: Path, entries: list[Entry], address: str) -> dict[str, list[range]]:
    if source.is_file():
        entries = [*entries, *(Entry(PurePosixPath(path.name), path) for path in source.parent.iterdir())]
    entry = next((entry for entry in entries if entry.place.name.lower() == RANGES_FILE), None)
    if entry is None:
        other = f"{IF_TRIMMED} " * any(TRIMMED_FRAME.fullmatch(entry.place.name) for entry in entries)
        raise UserError(f"{other}There is no {RANGES_FILE} under {source}. Save it there from {address}")
    try:
        stored = entry.contents()
    except UnusableFile as problem:
        raise UserError(f"{entry.place} is unusable: {problem}.") from problem
    text = (stored.read_bytes() if isinstance(stored, Path) else stored.read()).decode("utf-8-sig", "replace")
    if not (ranges := parse_ranges(text)):
        raise UserError(f"{entry.place} holds no frame ranges in UTF-8 text. Save it again from {address}")
    return ranges


def parse_ranges(text: str) -> dict[str, list[range]]:
    """Return each video's frame ranges, from 0 and in time order. The file's are 1-based and inclusive."""
    ranges = {}
    for line in text.splitlines():
        if name := VIDEO_NAME.match(line.strip()):
            bounds = sorted((int(first), int(last)) for first, last in re.findall(r"(\d+)-(\d+)", line))
            if not all(1 <= first <= last for first, last in bounds):
                raise UserError(f"{RANGES_FILE} has an impossible range for {name[0]}. Download it again.")
            ranges[name[0]] = [range(first - 1, last) for first, last in bounds]
    return ranges


def read_copy(
    copy: Copy, ranges: list[range], side: Side, size: FrameSize, decoder: Decoder
) -> list[FrameSequence]:
    expected = max(span.stop for span in ranges)
    with Conversion() as convert:
        if copy.of_images:
            images = frame_files(copy.entries, size)
            rgbs = (read_image(entry.contents(), entry.place.name, convert) for entry in images)
        else:
            header = read_header(copy.entries[0].contents())
            # A new rate repeats or drops frames, unless it only relabels them.
            if round(header.rate) != RATE and header.frames != expected:
                raise UnusableFile(f"it has {header.rate:.4g} frames a second, and the ranges are for {RATE}")
            rgbs = (picture() for picture in pictures(copy.entries[0].contents(), decoder, convert))
        frames = np.stack([fitted(rgb, True, False, size) for rgb in rgbs])
    if len(frames) < expected:
        raise UnusableFile(f"it is damaged: it decodes to {len(frames)} of {expected} frames")
    held = ranges[-1] if side == "train" else None  # for validation
    return [
        FrameSequence(frames[span.start : span.stop], None, span.start, span is held, losses=convert.losses)
        for span in ranges
    ]


def frame_files(entries: list[Entry], size: FrameSize) -> list[Entry]:
    by_name = {entry.place.name: entry for entry in entries}
    # SVG's script writes every size that it is asked for into one folder.
    numbers = frame_numbers([name for name in by_name if f"_{spelled(size)}." in name] or by_name)
    if (first := min(numbers.values())) > 1 or max(numbers.values()) - first >= len(numbers):
        raise UnusableFile("its frames are not numbered one by one from the video's first")
    return [by_name[name] for name in numbers]
