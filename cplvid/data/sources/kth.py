"""KTH human actions: one task per action, split by person."""

import re
import struct
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from cplvid.data.cards import read_card
from cplvid.data.plan import Plan, Recording, Side, Stretch
from cplvid.data.sources.listing import find_all, find_files
from cplvid.data.video import read_video
from cplvid.errors import UnusableFile, UserError

PERSONS = range(1, 26)
TEST_PERSONS = range(17, 26)
RANGES_FILE = "00sequences.txt"
VIDEO_NAME = re.compile(r"person(?P<person>\d\d)_(?P<action>[a-z]+)_d\d")


def plan(
    source: Path | None, tasks: Sequence[str] | None = None, test_persons: Collection[int] = TEST_PERSONS
) -> Plan:
    card = read_card("kth")
    strides = card.choose_tasks(tasks)
    if not set(test_persons) <= set(PERSONS):
        raise UserError("--test-persons takes numbers from 1 to 25, as in 10,20,25.")
    paths = find_files(source, ".avi", card)
    assert source is not None
    ranges_file = min(find_all(source, RANGES_FILE), default=None)
    if ranges_file is None:
        raise UserError(f"There is no {RANGES_FILE} under {source}. Save it there from {card.source}")
    ranges = parse_ranges(ranges_file.read_text(encoding="utf-8-sig", errors="replace"))

    recordings: dict[str, Recording] = {}
    skipped = {}
    for path in paths:
        name = VIDEO_NAME.match(path.name.lower())
        if name is None or name["action"] not in card.tasks:
            skipped[path.name] = "it is not named like person01_boxing_d1"
        elif name["action"] not in strides:
            continue
        elif name[0] in recordings:
            skipped[path.relative_to(source).as_posix()] = f"it is a second copy of {name[0]}"
        elif not ranges.get(name[0]):
            skipped[path.name] = f"{RANGES_FILE} gives it no frame ranges"
        else:
            side: Side = "test" if int(name["person"]) in test_persons else "train"
            read = partial(read_ranges, path, ranges[name[0]], side)
            recordings[name[0]] = Recording(name["action"], side, path.name, read)
    in_name_order = [recordings[name] for name in sorted(recordings)]
    return Plan("kth", strides, in_name_order, {"test_persons": [*sorted(set(test_persons))]}, skipped)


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


def read_ranges(path: Path, ranges: list[range], side: Side) -> list[Stretch]:
    promised = frames_in_header(path)
    frames = read_video(path, grey=True, antialias=False)
    # A damaged video decodes without error to fewer frames, and nothing says which ones are gone.
    expected = max(promised, *(span.stop for span in ranges))
    if len(frames) < expected:
        raise UnusableFile(f"it is damaged: it decodes to {len(frames)} of {expected} frames")
    return [
        Stretch(frames[span.start : span.stop], None, span.start, side == "train" and span is ranges[-1])
        for span in ranges
    ]


def frames_in_header(path: Path) -> int:
    """Return `dwTotalFrames` of an AVI's main header."""
    try:
        with path.open("rb") as file:
            header = file.read(52)
    except OSError as error:
        raise UnusableFile(f"it cannot be opened ({error.strerror})") from error
    if len(header) < 52 or header[8:12] != b"AVI ":
        raise UnusableFile("it is not an AVI file")
    return struct.unpack_from("<I", header, 48)[0]
