"""Which columns of action files are stored, and what is said of them."""

import numpy as np
import pandas as pd
import pytest
from video_builders import own_videos

from cplvid import api
from cplvid.data.manifest import read_manifest
from cplvid.data.splits import index_side
from cplvid.ingest.actions.files import read_actions
from cplvid.ingest.actions.names import is_bookkeeping

ACTIONS = np.random.default_rng(0).integers(-8, 9, (11, 2)) / 8
STEPS = np.arange(11)
TABLE = pd.DataFrame({"dx": ACTIONS[:, 0], "dy": ACTIONS[:, 1]})


@pytest.fixture
def prepare(cplvid, tmp_path):
    """Prepare one video for each table. An array is saved as .npy."""

    def run(tables, *options):
        own_videos(tmp_path / "source", ["t"], videos=len(tables))
        for number, table in enumerate(tables):
            path = tmp_path / f"source/t/clip {number}.csv"
            if isinstance(table, np.ndarray):
                np.save(path.with_suffix(".npy"), table)
            else:
                table.to_csv(path, index=False)
        return cplvid("prepare", "folder", "source", "--out", "out", "--frame-size", 16, *options)

    return run


def stored(out):
    [task] = read_manifest(out).tasks
    return [one.actions.whole().tolist() for side in ("train", "test") for one in index_side(out, task, side)]


@pytest.mark.parametrize(
    "name",
    [
        *("frame_index", "time_s", "Time (s)", "frame_id", "timestamp_ns", "timestamp [ns]", "FrameNumber"),
        *(
            "field.header.stamp",
            "header.seq",
            "secs",
            "nsecs",
            "t_ms",
            "t [s]",
            "Unnamed: 0",
            "",
            "idx",
            "ts",
        ),
        *("episode_index", "task_index", "elapsed", "Date", "frameno", "Step #", "timestep", "unix_ms"),
        *("GPSTime", "tstamp", "monotonic_ns", "frametime", "Zeitstempel"),
    ],
)
def test_names_of_times_and_indices(name):
    assert is_bookkeeping(name)


@pytest.mark.parametrize(
    "name",
    [
        "left_index",
        "index_finger",
        "index_1",
        "step_size",
        "speed (m/s)",
        "vel_ms",
        "frame_x",
        "action_id",
        "s",
        "t1",
        "run",
    ],
)
def test_names_of_actions(name):
    assert not is_bookkeeping(name)


def test_a_text_column_may_have_gaps(tmp_path):
    (path := tmp_path / "a.csv").write_text("dx,label\n0.5,walk\n1,NaN\n2,\n")
    assert read_actions(path).tolist() == [[0.5], [1], [2]]


def test_times_indices_and_text_are_left_out_anywhere_and_the_rest_is_printed(prepare, tmp_path):
    tables = [
        TABLE.assign(timestamp=1_700_000_000 + STEPS),
        TABLE.assign(frame_id=STEPS, note="go; \x1b[2J, on")[["frame_id", "dx", "note", "dy"]],
        TABLE.assign(**{"\x1b[2Jwho": "me"}),
    ]
    status, output, errors = prepare(tables)
    assert status == 0 and stored(tmp_path / "out") == [ACTIONS.tolist()] * 3
    low, high = ACTIONS.min(0), ACTIONS.max(0)
    assert f"dx ({low[0]:g} to {high[0]:g}), dy ({low[1]:g} to {high[1]:g})." in output
    assert "Left out: timestamp, frame_id, note" in output and "\x1b" not in output
    assert (
        "--action-columns" not in errors and "action_columns" not in read_manifest(tmp_path / "out").options
    )


@pytest.mark.parametrize(
    "columns",
    [
        [STEPS, STEPS],
        [1.7e18 + 3e7 * STEPS] * 2,
        [np.full(11, 1.7e9)] * 2,
        [STEPS // 4] * 2,
        [np.cumsum(abs(ACTIONS[:, 0]) + 0.1)] * 2,
        [10 - STEPS] * 2,
        [np.full(11, 1), np.full(11, 2)],
    ],
)
def test_an_unnamed_clock_is_warned_of_and_can_be_chosen_away(prepare, tmp_path, columns):
    tables = [np.c_[ACTIONS[:, 0], column, ACTIONS[:, 1]] for column in columns]
    assert "column 2 is stored as an action" in prepare(tables)[2]
    assert sum("stored as an action" in note for note in read_manifest(tmp_path / "out").notes) == 1
    assert "as an action" not in prepare(tables, "--action-columns", "1,3", "--overwrite")[2]
    assert stored(tmp_path / "out") == [ACTIONS.tolist()] * 2


def test_an_action_with_a_counters_name_is_warned_of_and_can_be_chosen(prepare, tmp_path):
    tables = [TABLE.rename(columns={"dy": "index"})] * 2
    assert "index is left out for its name" in prepare(tables)[2]
    prepare(tables, "--action-columns", "INDEX, dx", "--overwrite")
    assert stored(tmp_path / "out") == [ACTIONS[:, ::-1].tolist()] * 2


def test_columns_are_matched_by_name(prepare, tmp_path):
    errors = prepare([TABLE, TABLE[["dy", "dx"]], ACTIONS])[2]
    assert stored(tmp_path / "out") == [ACTIONS.tolist()] * 3
    assert "clip 1.mp4 have another column order" in errors and "clip 2.mp4 have no header" in errors


def test_other_names_are_refused_unless_taken_by_position(prepare):
    tables = [TABLE, TABLE.rename(columns={"dy": "grip"})]
    status, _, errors = prepare(tables)
    assert status == 1 and "has dx, dy and t/clip 1.mp4 has dx, grip" in errors
    status, _, errors = prepare(tables, "--action-columns", "1-2")
    assert status == 0 and "taken by position" in errors


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--action-columns", "0,1"], "from 1"),
        (["--action-columns", "dz"], "no column 'dz', which --action-columns chose. It has dx, dy"),
        (["--action-columns", "dx", "--no-actions"], "needs action files"),
    ],
)
def test_a_wrong_choice_is_explained(prepare, options, message):
    status, _, errors = prepare([TABLE] * 2, *options)
    assert status == 1 and message in errors


@pytest.mark.parametrize("options", [[], ["--action-columns", "dx,dy"]])
def test_predict_reads_a_file_as_prepare_did(prepare, tmp_path, monkeypatch, options):
    table = TABLE.assign(**{"reward" if options else "time": STEPS})
    prepare([table] * 2, *options)
    overrides = {"budget": "smoke", "actions": True}
    api.run("folder", "persistence", data=tmp_path / "out", out=tmp_path / "runs", overrides=overrides)
    model, given = api.TrainedModel(tmp_path / "runs/persistence/seed0"), []
    context_of = model.context_of
    monkeypatch.setattr(model, "context_of", lambda one, *more: given.append(one) or context_of(one, *more))
    table.iloc[:, ::-1].to_csv(tmp_path / "new.csv", index=False)
    model.forecast(tmp_path / "source/t/clip 0.mp4", actions=tmp_path / "new.csv")
    assert given[0].actions.rows.tolist() == ACTIONS.tolist()
