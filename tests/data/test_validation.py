import json
import shlex

import numpy as np
import pytest
from builders import avi_bytes, run_tiny, written

from cplvid.config.keys import parse_assignments
from cplvid.core.errors import UserError
from cplvid.data.streams import open_stream
from cplvid.data.validation import whole_persons
from cplvid.experiment import SCHEMAS
from cplvid.ingest.sources import kth
from cplvid.records.run import RunFolder

VIDEOS = {
    "boxing": ["01_d1", "02_d1", "02_d2", "03_d1", "17_d1"],
    "handclapping": ["01_d1", "01_d2", "17_d1"],
    "handwaving": ["01_d1", "17_d1"],
    "walking": ["01_d1", "03_d1", "17_d1"],
}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    source, lines = tmp_path_factory.mktemp("kth"), []
    for task, videos in VIDEOS.items():
        for video in videos:
            name = f"person{video.replace('_', f'_{task}_')}"
            frames = np.random.default_rng(len(lines)).integers(256, size=(16, 24, 32, 3), dtype=np.uint8)
            (source / f"{name}_uncomp.avi").write_bytes(avi_bytes(frames))
            lines.append(f"{name} frames 1-8, 9-16\n")
    (source / "00sequences.txt").write_text("".join(lines))
    return written(kth.plan(source, list(VIDEOS)), source / "out")


def sides(data, **options):
    """Return each task's training and validation sequences, as person, scenario and first frame."""
    stream = open_stream(data, context=4, horizon=3, split="val", **options)
    return {
        train.name: [
            {f"{one.source[6:8]} {one.source.split('_')[2]} {one.first_frame}" for one in sequences}
            for sequences in (train.sequences, [window.sequence for window in held.windows])
        ]
        for train, held in zip(stream.training, stream.scored, strict=True)
    }


def test_the_full_set_holds_out_person_10():
    videos = {task: [f"person{one:02d}_{task}_d{d}" for one in range(1, 17) for d in (1, 2)] for task in "ab"}
    assert whole_persons(videos) == {f"person10_{task}_d{d}" for task in "ab" for d in (1, 2)}


def test_a_task_holds_out_persons_or_else_a_video_or_else_a_range(prepared):
    assert sides(prepared) == {
        "boxing": [
            {"01 d1 0", "01 d1 8"},
            {f"{one} {at}" for one in ("02 d1", "02 d2", "03 d1") for at in (0, 8)},
        ],
        "handclapping": [{"01 d1 0", "01 d1 8"}, {"01 d2 0", "01 d2 8"}],
        "handwaving": [{"01 d1 0"}, {"01 d1 8"}],
        "walking": [{"01 d1 0", "01 d1 8"}, {"03 d1 0", "03 d1 8"}],
    }


def test_the_choice_of_tasks_does_not_change_a_tasks_clips(prepared):
    assert sides(prepared, tasks=["boxing"])["boxing"] == sides(prepared)["boxing"]


def test_ranges_are_held_out_on_request(prepared):
    assert sides(prepared, hold_out="ranges")["walking"] == [{"01 d1 0", "03 d1 0"}, {"01 d1 8", "03 d1 8"}]


def test_a_validation_run_from_before_the_key_keeps_its_ranges(prepared, tmp_path):
    keys = {"methods": ["persistence"], "actions": False, "split": "val", "hold_out": "ranges"}
    run_tiny(prepared, tmp_path, keys)
    stored = json.loads((path := tmp_path / "persistence/seed0/run.json").read_bytes())
    del stored["settings"]["hold_out"]
    path.write_text(json.dumps(stored))
    assert RunFolder(path.parent).read(*SCHEMAS).settings.hold_out == "ranges"
    del keys["hold_out"]
    with pytest.raises(UserError, match="hold_out was ranges") as refusal:
        run_tiny(prepared, tmp_path, keys)
    _, *assignments = shlex.split(str(refusal.value).partition("To go on with it, add")[2])
    assert parse_assignments(assignments) == {"hold_out": "ranges"}
