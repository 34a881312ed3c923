"""The robot recipe's floor, bound and task inference, and its way from data sets to a forecast."""

import shlex
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from builders import CPU, run_recipe, same_state, set_options, tiny_recipe, written
from lerobot_sets import episode_file, random_actions, write_set

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.data.clips import to_uint8
from cplvid.experiment import load_recipe
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.prediction.predictor import Predictor
from cplvid.ingest.plan import FrameSequence, Plan, Recording
from cplvid.ingest.sources.dispatch import plan_for
from cplvid.records.scores import read_table

pytestmark = pytest.mark.usefixtures("no_flops")
QUICK = {"budget": "smoke", "action_flow": {"hidden": 4, "code_size": 8, "refiner": 4}}


def flickering(level, memory, seed):
    """Each pixel keeps `memory` of its distance from `level` from one frame to the next."""
    random, frames = np.random.default_rng(seed), [np.zeros((16, 16, 1))]
    for _ in range(60):
        frames.append(memory * frames[-1] + (1 - memory**2) ** 0.5 * random.normal(size=(16, 16, 1)))
    return [FrameSequence((level + 15 * np.stack(frames[20:])).round().astype(np.uint8))]


@pytest.fixture(scope="module")
def two_scenes(tmp_path_factory):
    recordings = [
        Recording(task, side, f"{side}{seed}", partial(flickering, *look, seed))
        for task, look in {"dark": (70, 0.5), "light": (180, 0.9)}.items()
        for side, seeds in (("train", range(8)), ("test", [8]))
        for seed in seeds
    ]
    return written(Plan("scenes", {"dark": 7, "light": 7}, recordings), tmp_path_factory.mktemp("scenes"))


def after_both_tasks(data, name, keys=None):
    """Return a strategy that has begun both tasks and taken no step, its predictor and the test clips."""
    settings = tiny_recipe({"actions": False} | (keys or {})).settings
    stream, method = open_for(settings, data), find_method(name, settings)
    strategy = method.build(stream.shape, settings)
    for task in stream.training:
        strategy.begin_task(task)
    clips = stream.scored[0].read([one for task in stream.scored for one in task.windows], 0)
    return strategy, Predictor.of(method, strategy, 2, settings), clips


def test_fade_finds_each_tasks_mean_and_how_fast_a_frame_is_forgotten(two_scenes):
    fade, predictor, clips = after_both_tasks(two_scenes, "fade")
    assert (255 * fade.means.mean(dim=(1, 2, 3))).tolist() == pytest.approx([70, 180], abs=1)
    wanted = 1 - torch.tensor([[0.5], [0.9]]) ** torch.arange(1, 4)
    torch.testing.assert_close(fade.weights, wanted, atol=0.04, rtol=0)
    last = clips.frames[:, 3:4]
    blended = torch.lerp(last, fade.means[clips.task, None], fade.weights[clips.task, :, None, None, None])
    assert (predictor(clips.split(4)[0], clips.noise).frames[0].int() - to_uint8(blended)).abs().max() <= 1
    assert fade.predict(clips.split(4)[0], 9, clips.task, clips.noise).frames.shape[1] == 9


def test_appearance_tells_apart_tasks_whose_experts_forecast_alike(two_scenes):
    plain, predictor, clips = after_both_tasks(two_scenes, "cpl-plus")
    assert (predictor.infer(clips.split(4)[0], clips.noise).weights - 0.5).abs().max() < 0.01
    ours, predictor, _ = after_both_tasks(two_scenes, "cpl-plus", {"appearance.weight": 0.25})
    belief = predictor.infer(clips.split(4)[0], clips.noise)
    assert torch.equal(belief.label, clips.task) and belief.weights.amax(0).min() > 0.99
    added = {name: one.shape for name, one in ours.state_dict().items() if name not in plain.state_dict()}
    assert added == {"appearance.means": (2, 32), "appearance.whitening": (2, 32, 32)}


def test_forecast_error_still_decides_between_tasks_that_look_alike(two_scenes):
    strategy, predictor, clips = after_both_tasks(two_scenes, "cpl-plus", {"appearance.weight": 0.25})
    for statistic in strategy.appearance.buffers():
        statistic[1] = statistic[0]
    torch.nn.init.normal_(strategy.model.head.output.weight)  # the newest expert now forecasts noise
    assert predictor.infer(clips.split(4)[0], clips.noise).weights[0].min() > 0.99


def test_single_starts_each_task_from_untrained_weights_and_is_told_the_task(two_scenes):
    settings = tiny_recipe({"actions": False}).settings
    stream, method = open_for(settings, two_scenes), find_method("single", settings)
    strategy = method.build(stream.shape, settings)
    untrained = {name: one.clone() for name, one in strategy.model.state_dict().items()}
    strategy.begin_task(stream.training[0])
    torch.nn.init.ones_(strategy.model.head.output.weight)
    strategy.begin_task(stream.training[1])
    assert same_state(strategy.model.state_dict(), untrained)
    assert (
        strategy.target.weights(strategy.model, strategy.earlier.unpacked(0))["head.output.weight"].mean()
        == 1
    )
    assert method.at_test_time(settings).evaluation.task_label == "given"


def in_units(scale, offset, width, episode, length):
    return scale * random_actions(episode, length, width) + offset


def lit(level, episode, frame, camera):
    return np.random.default_rng([episode, frame]).integers(level, level + 40, (16, 16, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """Two robots of one width in other units, and a wider one that is recorded faster."""
    root = tmp_path_factory.mktemp("sets")
    for level, (name, units) in enumerate(
        {"arm": (1, 0, 2), "crane": (50, 900, 2), "hand": (1, 0, 3)}.items()
    ):
        fps = 15 if name == "hand" else 5
        options = {"actions": partial(in_units, *units), "paint": partial(lit, 20 + 80 * level)}
        write_set(root / name, lengths=[5 * fps] * 3, fps=fps, **options)
    return root


@pytest.fixture(scope="module")
def robot_runs(sets, tmp_path_factory):
    out = tmp_path_factory.mktemp("robots")
    written(plan_for("lerobot", sets, frame_size=16), out / "data")
    run_recipe(load_recipe("lerobot", QUICK | {"methods": ["cpl-base", "cpl-plus"]}), out / "data", out, CPU)
    return out


@pytest.mark.parametrize("method", ["cpl-base", "cpl-plus"])
@pytest.mark.parametrize(("task", "units"), [(0, (1, 0, 2)), (1, (50, 900, 2)), (2, (1, 0, 3))])
def test_predict_takes_each_robots_own_units_and_forecasts_as_scoring_does(
    sets, robot_runs, method, task, units
):
    scored = api.stream("lerobot", data=robot_runs / "data").scored[task]
    model, clip = api.TrainedModel(robot_runs / method / "seed0", "cpu"), scored[0]
    wanted = model.forecast(clip["frames"][:2], actions=clip["actions"], standardised=True)
    seen = []
    model.strategy.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1]))
    video = episode_file(sets / scored.name, 1, "mp4")
    forecast = model.forecast(video, actions=in_units(*units, 1, 75), start=0)
    torch.testing.assert_close(seen[-1][0], clip["actions"])
    np.testing.assert_array_equal(forecast.frames, wanted.frames)
    assert forecast.task == (scored.name if method == "cpl-plus" else None)


def test_a_streams_clip_is_never_taken_for_a_robots_own_nor_cut_short(robot_runs):
    model = api.TrainedModel(robot_runs / "cpl-base/seed0", "cpu")
    clip = api.stream("lerobot", data=robot_runs / "data").scored[1][0]
    frames, actions = clip["frames"], clip["actions"]
    wanted = model.forecast(frames[:2], actions=actions.numpy(), standardised=True).frames
    np.testing.assert_array_equal(model.forecast(frames[:2], actions=actions[:]).frames, wanted)
    with pytest.raises(api.UserError, match="a stream's clip"):
        model.forecast(frames[:2], actions=actions, standardised=False)
    for forms in ((frames[:2], actions.clone()), (api.to_uint8(frames[:2]).numpy(), actions.tolist())):
        with pytest.raises(api.UserError, match="standardised=True"):
            model.forecast(forms[0], actions=forms[1])
    for given in (6, len(frames)):
        with pytest.raises(api.UserError, match=f"after frame {given - 1} takes"):
            model.forecast(frames[:given], actions=actions, standardised=True)
    assert model.forecast(frames[:6], 1, actions, standardised=True).context_numbers == [4, 5]
    assert model.forecast(frames[:6], actions=actions, standardised=True, start=0).context_numbers == [0, 1]


@pytest.mark.parametrize(("task", "units"), [("crane", (50, 900, 2)), ("hand", (1, 0, 3))])
def test_an_exported_model_takes_each_robots_own_units(sets, robot_runs, tmp_path, task, units):
    (model := api.TrainedModel(robot_runs / "cpl-plus/seed0", "cpu")).save_pretrained(tmp_path)
    loaded = api.TrainedModel.from_pretrained(tmp_path, device="cpu")
    for video, options in (
        (episode_file(sets / task, 1, "mp4"), {"actions": in_units(*units, 1, 75)}),
        (sets / task, {"episode": 1}),
    ):
        wanted, found = (one.forecast(video, start=0, **options) for one in (model, loaded))
        np.testing.assert_array_equal(found.frames, wanted.frames)
        assert (found.task, found.fps, found.context_numbers) == (task, 5, wanted.context_numbers)


def test_a_files_context_moves_back_only_for_its_own_actions(sets, robot_runs):
    model = api.TrainedModel(robot_runs / "cpl-base/seed0", "cpu")
    video = episode_file(sets / "arm", 1, "mp4")
    assert model.forecast(video, actions=random_actions(1, 25)).context_numbers == [14, 15]
    with pytest.raises(api.UserError, match="there are 20"):
        model.forecast(video, actions=random_actions(1, 20))


def test_predict_names_a_wrong_width_and_warns_of_wrong_units(sets, robot_runs, capsys):
    model, video = (
        api.TrainedModel(robot_runs / "cpl-plus/seed0", "cpu"),
        episode_file(sets / "arm", 1, "mp4"),
    )
    with pytest.raises(api.UserError, match=r"2 .*crane.*3 .*hand.*6"):
        model.forecast(video, actions=np.zeros((75, 6)))
    with pytest.raises(api.UserError, match="have 2 numbers in arm, and these have 3"):
        model.forecast(video, actions=np.zeros((75, 3)), task="arm")
    model.forecast(video, actions=random_actions(1, 75))
    assert "units" not in capsys.readouterr().err
    model.forecast(video, actions=57 * random_actions(1, 75), task="arm")
    assert "Check their units" in capsys.readouterr().err


@pytest.mark.slow
def test_two_commands_lead_from_data_sets_to_a_heatmap(cplvid, sets, tmp_path):
    status, printed, errors = cplvid("prepare", "lerobot", "--source", sets, "--frame-size", 16)
    assert not status, errors
    words = shlex.split(printed.splitlines()[-1])[1:]
    status, printed, errors = cplvid(*words, "--device=cpu", "--methods=fade,cpl-plus", *set_options(QUICK))
    assert not status, errors
    [out] = (tmp_path / "runs").iterdir()
    board = read_table(out / "leaderboard.csv").set_index("method")
    assert set(board.index) == {"persistence", "fade", "cpl-plus"}
    assert board[["moving_psnr", "moving_share", "action_use", "moving_action_use"]].notna().all(axis=None)
    assert board.loc[["persistence", "fade"], "action_use"].tolist() == [0, 0]
    assert board.loc["fade", "psnr"] > board.loc["persistence", "psnr"] + 1
    assert board.loc["cpl-plus", "task_accuracy"] == 1
    assert "action_use_se" in board and "forgetting_action_use" not in board
    assert {path.stem for path in out.glob("heatmaps_*")} == {
        "heatmaps_psnr",
        "heatmaps_ssim",
        "heatmaps_moving_psnr",
        "heatmaps_action_recovery",  # ranking needs more test episodes than these sets have
    }


@pytest.mark.parametrize(("version", "images"), [("v2.1", True), ("v3.0", False)])
def test_predict_reads_an_episode_as_prepare_does_at_an_uneven_ratio(
    cplvid, robot_runs, tmp_path, version, images
):
    paint = partial(lit, 180)
    source = write_set(tmp_path / "sets/hand", version, [70] * 2, fps=12, width=3, images=images, paint=paint)
    data = written(plan_for("lerobot", source.parent, frame_size=16), tmp_path / "data")
    [_, later] = api.stream("lerobot", data=data).scored[0].windows
    model, seen = api.TrainedModel(run := robot_runs / "cpl-plus/seed0", "cpu"), []
    model.strategy.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1]))
    forecast = model.forecast(source, episode=1, start=29)
    np.testing.assert_array_equal(forecast.context, later.sequence.frames.rows(later.start, 2))
    wanted = model.record.data.action_scales["hand"].standardised(later.sequence.joined.rows(later.start, 11))
    np.testing.assert_array_equal(seen[-1][0], wanted)
    assert not cplvid("predict", run, source, "--episode=1", "--start=29", "--out=a.npy", "--device=cpu")[0]
    np.testing.assert_array_equal(np.load("a.npy"), forecast.frames)
    assert "an --episode" in cplvid("predict", run, source, "--out=b.npy")[2]
    assert "from 0 to 1" in cplvid("predict", run, source, "--episode=2", "--out=b.npy")[2]


def test_predict_names_the_video_that_a_partial_download_lacks(sets, robot_runs, tmp_path):
    (video := episode_file(source := shutil.copytree(sets / "hand", tmp_path / "hand"), 1, "mp4")).unlink()
    with pytest.raises(UserError, match=f"{video.name}, which is missing"):
        api.TrainedModel(robot_runs / "cpl-plus/seed0", "cpu").forecast(source, episode=1)


def test_predict_never_answers_with_a_robot_of_another_width(sets, robot_runs):
    model, video = (
        api.TrainedModel(robot_runs / "cpl-plus/seed0", "cpu"),
        episode_file(sets / "hand", 1, "mp4"),
    )
    assert model.forecast(video, actions=random_actions(1, 75)).task == "arm"
