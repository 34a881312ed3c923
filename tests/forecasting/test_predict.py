"""`predict`, and `run --from`."""

import json
import shutil

import numpy as np
import pytest
from builders import CPU, TINY, contents, pushers_plan, report, rescored, run_tiny, set_options, written
from tiers import tiered
from video_builders import counting, numbers_of, own_videos, write_video

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.ingest.sources.folder import source as folder
from cplvid.ingest.sources.pushers import record_episode
from cplvid.ingest.video.footage import read_video
from cplvid.records.examples import Examples
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_scores, read_table
from cplvid.runner.checkpoint import Checkpoint

pytestmark = pytest.mark.usefixtures("no_flops")
METHODS = ["cpl-full", "cpl-plus", "predrnn", "meta-replay", "rehearsal", "cpl-base-ewc"]
[EPISODE] = record_episode("ice", "test", 1)


def run_two_labs(root, methods):
    """Return runs whose data is gone."""
    data = written(pushers_plan(["oak", "ice"]), root / "data")
    run_tiny(data, root / "runs", {"methods": methods})
    shutil.rmtree(data)
    return root / "runs"


@pytest.fixture(scope="module")
def two_labs(tmp_path_factory):
    return run_two_labs(tmp_path_factory.mktemp("two"), ["cpl-full", "predrnn", "meta-replay", "joint"])


@pytest.fixture
def episode(tmp_path):
    np.savetxt(tmp_path / "actions.csv", EPISODE.actions, delimiter=",")
    return write_video(tmp_path / "эпизод #1", EPISODE.frames), tmp_path / "actions.csv"


def test_a_forecast_of_a_scored_clip_is_the_one_that_was_scored(two_labs, episode):
    run, (video, actions) = two_labs / "predrnn/seed0", episode
    forecast, examples = (
        api.TrainedModel(run).forecast(video, actions=actions, start=0),
        Examples.read(run / "examples.npz"),
    )
    np.testing.assert_array_equal(forecast.context, examples.truth[1, :4])
    np.testing.assert_array_equal(forecast.frames, examples.forecasts[1])
    assert forecast.task is None and (forecast.frames != forecast.context[-1]).any()


@pytest.mark.parametrize("suffix", [".npy", ".GIF", ".mp4"])
def test_the_command_names_the_task_and_writes_any_horizon(cplvid, two_labs, episode, tmp_path, suffix):
    run, (video, actions), out = two_labs / "cpl-full/seed0", episode, tmp_path / "new" / f"out{suffix}"
    arguments = ["predict", run, video, "--out", out, "--actions", actions, "--horizon", 15]
    status, output, _ = cplvid(*arguments)
    expected = api.TrainedModel(run).forecast(video, 15, EPISODE.actions)
    assert status == 0 and f"Inferred task: {expected.task}" in output and "frames 5 to 8" in output
    saved = np.load(out) if suffix == ".npy" else read_video(out, grey=False, antialias=False, size=16)
    assert saved.shape == (15, 16, 16, 3)
    assert np.abs(saved - expected.frames.astype(float)).mean() <= {".npy": 0, ".GIF": 1, ".mp4": 8}[suffix]
    assert "--overwrite" in cplvid(*arguments)[2] and cplvid(*arguments, "--overwrite")[0] == 0


def test_a_given_task_is_used_and_meta_replay_maps_its_uncertainty(two_labs, episode):
    model = api.TrainedModel(two_labs / "meta-replay/seed0")
    oak, ice = (model.forecast(episode[0], actions=episode[1], task=task) for task in ("oak", "ice"))
    assert (oak.task, ice.task, oak.uncertainty.shape) == ("oak", "ice", (3, 16, 16))
    assert (oak.frames != ice.frames).any()


def test_a_video_is_framed_as_the_runs_data_was(tmp_path):
    plan = folder.plan(own_videos(tmp_path / "source"), None, 32, fps=12.5, grey=True, clip_length=5)
    overrides = {"budget": "smoke", "context": 3, "horizon": 2}
    api.run("folder", "persistence", data=written(plan, tmp_path / "data"), out=tmp_path, overrides=overrides)
    frames = counting(20, 32, 96)
    frames[:, :, :30] = frames[:, :, -30:] = 255
    forecast = api.TrainedModel(tmp_path / "persistence/seed0").forecast(
        write_video(tmp_path / "a.mov", frames, 50)
    )
    assert forecast.context_numbers == numbers_of(forecast.context) == [8, 12, 16]
    assert forecast.frames.shape == (2, 32, 32, 1) and forecast.fps == 12.5


def test_a_run_of_format_3_forecasts_alike(two_labs, episode, tmp_path):
    old = shutil.copytree(new := two_labs / "cpl-full/seed0", tmp_path / "old")
    record = json.loads((old / "run.json").read_text()) | {"format_version": 3}
    record["data"] = {key: record["data"][key] for key in ("name", "folder", "fingerprint", "tasks", "shape")}
    del record["sections"], record["settings"]["meta_replay"], record["settings"]["evaluation"]["inference"]
    (old / "run.json").write_text(json.dumps(record))
    np.testing.assert_array_equal(
        *(api.TrainedModel(run).forecast(episode[0], 2, episode[1]).frames for run in (old, new))
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": None}, "needs actions"),
        ({"actions": np.zeros((23, 3))}, "these have 3"),
        ({"actions": np.zeros((5, 2))}, "takes 26 rows of actions, and there are 5"),
        ({"actions": "absent.csv"}, "absent.csv is no table"),
        ({"start": 22}, "gives 2 from frame 22 on"),
        ({"horizon": 0}, "from 1 to 10,000"),
        ({"task": "felt"}, "no task 'felt'"),
        ({"video": "absent.mp4"}, "There is no absent.mp4"),
        ({"video": __file__}, "no video"),
    ],
)
def test_a_mistake_is_named(two_labs, episode, changes, message):
    with pytest.raises(UserError, match=message):
        api.TrainedModel(two_labs / "cpl-full/seed0").forecast(
            **{"video": episode[0], "actions": episode[1]} | changes
        )


@pytest.fixture(scope="module")
def third_lab(tmp_path_factory):
    return written(pushers_plan(["felt"]), tmp_path_factory.mktemp("felt"))


@pytest.mark.parametrize("method", tiered(METHODS, slow=["cpl-plus"]))
def test_going_on_without_the_old_data_ends_where_one_run_would(
    cplvid, tiny_data, third_lab, tmp_path, method
):
    earlier = RunFolder.of(run_two_labs(tmp_path / "two", [method]), method, 0)
    before = contents(earlier.path)
    assert cplvid("run", "--from", earlier.path, "--data", third_lab)[0] == 0
    later, whole = (
        RunFolder.of(tmp_path / "runs/quickstart-smoke-3-tasks", method, 0),
        RunFolder.of(run_tiny(tiny_data, tmp_path / "three", {"methods": [method]}), method, 0),
    )
    ours, theirs = (Checkpoint.read(run.checkpoint_after(3)).tensors for run in (later, whole))
    assert ours.keys() == theirs.keys() and all(ours[name].equal(theirs[name]) for name in ours)
    scores = read_scores(later.path)
    assert (
        list(scores["clips"]) == [0, 0, 6] * 2
        and scores["psnr"].iloc[-1] == read_scores(whole.path)["psnr"].iloc[-1]
    )
    assert later.training_sources.read_text() == whole.training_sources.read_text()
    assert contents(earlier.path) == before


@pytest.mark.slow
def test_old_tasks_that_are_at_hand_are_scored_and_the_new_run_is_like_any_other(
    cplvid, two_labs, tiny_data, episode, tmp_path
):
    arguments = [
        "run",
        "quickstart",
        "--from",
        two_labs / "cpl-full/seed0",
        "--data",
        tiny_data,
        "--out",
        "later",
    ]
    assert cplvid(*arguments, "--methods", "cpl-full", *set_options(TINY))[0] == 0
    assert "already finished" in cplvid(*arguments)[1]
    later, board = (
        RunFolder(tmp_path / "later/cpl-full/seed0"),
        read_table(tmp_path / "later/leaderboard.csv"),
    )
    assert not board["partial"].any() and board["forgetting_psnr"].notna().all()
    assert (
        list(read_scores(later.path)["psnr"])[:2]
        == list(read_scores(two_labs / "cpl-full/seed0")["psnr"])[2:]
    )
    assert read_scores(rescored(later, CPU)).equals(read_scores(later.path))
    assert api.TrainedModel(later.path).forecast(episode[0], actions=episode[1], task="felt").task == "felt"
    fourth = written(pushers_plan(["slate"]), tmp_path / "slate")
    assert (
        cplvid("run", "--from", later.path, "--data", fourth, "--out", "last", "--set", "training.steps=2")[0]
        == 0
    )
    assert RunFolder(tmp_path / "last/cpl-full/seed0").read().costs.real_steps == 3 * 6 + 2
    assert len(report([tmp_path / "later", tmp_path / "last"], tmp_path / "report")) == 2


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("joint", [], "every task's data"),
        ("cpl-full", ["--set", "mixture.hidden=4"], "mixture is the earlier run's"),
        ("cpl-full", ["--methods", "svg"], "methods is the earlier run's"),
        ("cpl-full", ["--set", "tasks=[oak]"], "adds no task"),
        ("cpl-full", ["--overwrite", "--out", "OWN"], "stays as it is"),
    ],
)
def test_what_cannot_go_on_is_refused(cplvid, two_labs, third_lab, method, options, message):
    options = [two_labs if option == "OWN" else option for option in options]
    status, _, errors = cplvid("run", "--from", two_labs / method / "seed0", "--data", third_lab, *options)
    assert status == 1 and message in errors


@pytest.mark.slow
def test_going_on_scores_no_video_that_was_trained_on_and_warns_of_other_framing(cplvid, tmp_path):
    for name in ("old/train/a.mp4", "old/train/b.mp4", "old/test/c.mp4"):
        write_video(tmp_path / "videos" / name, counting())
    cplvid("prepare", "folder", "videos", "--frame-size", 16)
    cplvid("run", "folder", "--budget", "smoke", "--methods", "cpl-base")
    own_videos(tmp_path / "videos", ["new"])
    shutil.rmtree(tmp_path / "videos/old/test")  # so one of the others now tests
    cplvid("prepare", "folder", "videos", "--frame-size", 16, "--stretch", "--out", "more")
    status, _, errors = cplvid(
        "run", "--from", "runs/folder-smoke/cpl-base/seed0", "--data", "more", "--out", "later"
    )
    assert status == 0 and "share frames with training: 1 of old" in errors and "with --fps 25." in errors
    assert list(read_scores(tmp_path / "later/cpl-base/seed0")["clips"]) == [0, 1] * 2
