import shutil

import numpy as np
import pytest
from builders import avi_bytes, written

from cplvid.core.errors import UnusableFile, UserError
from cplvid.data.manifest import read_manifest
from cplvid.data.resizing import resize
from cplvid.data.streams import open_stream, scored_starts
from cplvid.ingest.cards import read_card
from cplvid.ingest.preparation import write_prepared
from cplvid.ingest.sources import kth

RANGES = (
    "Some prose, with person11, 12 and 2004-2005 in it.\r\n\r\n"
    "person01_boxing_d1\t\tframes\t1-6, 21-30, 9-16\r\n"
    "person02_boxing_d1    \t\tframes\t1-30\r\n"
    "person03_boxing_d1\t*missing*\r\n"
    "person17_boxing_d1\t\tframes\t3-12, 11-30\r\n"
)


def numbered_video(frames=30):
    return avi_bytes(
        np.broadcast_to(np.arange(frames, dtype=np.uint8)[:, None, None, None], (frames, 24, 32, 3))
    )


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "kth" / "boxing"
    folder.mkdir(parents=True)
    (folder.parent / "00sequences.txt").write_bytes(RANGES.encode())
    for person in (1, 2, 17):
        (folder / f"person{person:02d}_boxing_d1_uncomp.avi").write_bytes(numbered_video())
    return folder.parent


def test_ranges_are_one_based_inclusive_and_in_time_order():
    assert kth.parse_ranges(RANGES) == {
        "person01_boxing_d1": [range(6), range(8, 16), range(20, 30)],
        "person02_boxing_d1": [range(30)],
        "person03_boxing_d1": [],
        "person17_boxing_d1": [range(2, 12), range(10, 30)],
    }


def test_each_range_is_a_sequence_and_the_last_one_validates(source):
    first, _, tested = kth.plan(source).recordings
    assert (first.side, tested.side) == ("train", "test")
    sequences = first.read()
    assert [sequence.frames[:, 0, 0, 0].tolist() for sequence in sequences] == [
        [*range(6)],
        [*range(8, 16)],
        [*range(20, 30)],
    ]
    assert sequences[0].frames.shape == (6, 64, 64, 1)
    assert [sequence.validation for sequence in sequences] == [False, False, True]
    assert not any(sequence.validation for sequence in tested.read())


def test_test_persons_move_the_split(source):
    assert [one.side for one in kth.plan(source, test_persons=[2]).recordings] == ["train", "test", "train"]


def test_only_antialiasing_blends_more_than_two_columns():
    line = np.zeros((1, 120, 160, 1), np.uint8)
    line[:, :, 2] = 200  # output columns 0 and 1 fall at 0.75 and 3.25, and so miss it
    assert resize(line, antialias=False).max() == 0
    assert resize(line, antialias=True).max() > 30


@pytest.mark.parametrize(
    ("content", "reason"),
    [(b"", "empty"), (numbered_video()[:40_000], "damaged|decoded"), (numbered_video(25), "25 of 30")],
    ids=["empty", "cut", "shorter than its ranges"],
)
def test_a_damaged_video_is_refused_whole(source, content, reason):
    (source / "boxing" / "person01_boxing_d1_uncomp.avi").write_bytes(content)
    with pytest.raises(UnusableFile, match=reason):
        kth.plan(source).recordings[0].read()


def test_strays_are_named_and_no_video_counts_twice(source):
    for name in (
        "person03_boxing_d1_uncomp.avi",
        "holiday.avi",
        "person01_boxing_d1 copy.avi",
        "._person02.avi",
    ):
        (source / name).write_bytes(numbered_video())
    plan = kth.plan(source)
    assert len(plan.recordings) == 3
    assert set(plan.skipped) == {
        "person03_boxing_d1_uncomp.avi",
        "holiday.avi",
        "person01_boxing_d1 copy.avi",
    }


def test_linked_folders_are_followed_and_a_dead_link_or_an_empty_task_is_named(source, tmp_path, capsys):
    (source / "linked").symlink_to((source / "boxing").rename(tmp_path / "elsewhere"))
    (dead := source / "linked" / "person02_boxing_d1_uncomp.avi").unlink()
    dead.symlink_to("nowhere")
    manifest = read_manifest(written(kth.plan(source, ["boxing", "walking"]), tmp_path / "out"))
    assert manifest.tasks[0].shards["train"][0].samples == 3
    assert [skipped.source for skipped in manifest.skipped] == [dead.name]
    assert "No usable file was found for walking" in capsys.readouterr().err


def test_a_missing_ranges_file_is_named(source):
    (source / "00sequences.txt").unlink()
    with pytest.raises(UserError, match=r"no 00sequences\.txt"):
        kth.plan(source)


def test_the_real_ranges_give_the_protocols_clip_counts(samples):
    ranges = kth.parse_ranges((samples / "kth" / "00sequences.txt").read_text())
    counts = [
        sum(
            len(scored_starts(len(span), 20, stride))
            for name, spans in ranges.items()
            if f"_{task}_" in name and int(name[6:8]) in kth.TEST_PERSONS
            for span in spans
        )
        for task, stride in read_card("kth").tasks.items()
    ]
    assert counts == [701, 739, 880, 732, 2438, 1480]


@pytest.mark.parametrize("damage", ["cut", "zeroed"])
def test_a_real_video_that_decodes_to_fewer_frames_is_skipped(samples, tmp_path, damage):
    whole, name = "person10_running_d1_uncomp.avi", "person04_running_d1_uncomp.avi"
    for path in (samples / "kth" / "00sequences.txt", samples / "kth" / "running" / whole):
        shutil.copyfile(path, tmp_path / path.name)
    video = (samples / "kth" / "running" / name).read_bytes()
    rest = b"" if damage == "cut" else bytes(50_000) + video[650_000:]
    (tmp_path / name).write_bytes(video[:600_000] + rest)
    out = written(kth.plan(tmp_path, ["running"]), tmp_path / "out")
    assert [skipped.source for skipped in read_manifest(out).skipped] == [name]
    sequences = open_stream(out, context=10, horizon=10).training[0].sequences
    assert {sequence.source for sequence in sequences} == {whole}


@pytest.mark.parametrize("whole", [False, True])
def test_strict_passes_over_the_cards_known_damage_and_no_other(source, tmp_path, whole):
    [name] = read_card("kth").known_damage
    (source / "00sequences.txt").write_text(f"{RANGES}person01_boxing_d4 frames 1-30\n")
    (source / name).write_bytes(numbered_video(30 if whole else 25))
    manifest = write_prepared(kth.plan(source, ["boxing"]), tmp_path / "out", workers=1, strict=True)
    assert [one.source for one in manifest.skipped] == ([] if whole else [name])
    assert [one.source for one in kth.plan(source).recordings if one.known_damage] == [name]
