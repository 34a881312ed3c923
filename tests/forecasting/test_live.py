"""The live learner, as a user has it."""

import json
import runpy
import shutil
import sys
from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest
import torch
from builders import DOCS, guide_blocks
from PIL import Image
from tiers import tiered

from cplvid import api
from cplvid.core.errors import Diverged, UserError
from cplvid.forecasting import detectors
from cplvid.runner.checkpoint import Checkpoint

SMALL = {
    "budget": "smoke",
    "frame_size": 16,
    "horizon": 2,
    "action_flow": {"hidden": 4, "code_size": 8, "refiner": 4},
    "detector.warm_up": 2,
}
NO_ACTION = np.zeros(2)


def learner_of(method="cpl-plus", folder=None, keys=None, **options):
    return api.OnlineLearner(method, folder, overrides=SMALL | (keys or {}), **options)


@cache
def episode(scene, frames=5):
    """Its five frames make one batch. Scenes differ in colour."""
    random = np.random.default_rng(scene)
    colour = np.array([200 * (scene >> bit & 1) for bit in range(3)])
    pictures = (colour + random.integers(0, 20, (frames, 16, 16, 3))).astype(np.uint8)
    return pictures, random.uniform(-1, 1, (frames - 1, 2)).astype(np.float32)


def events(*scenes, frames=5):
    return [
        pair
        for one in scenes
        for pair in zip(episode(one, frames)[0], [*episode(one, frames)[1], None], strict=True)
    ]


def feed(learner, pairs):
    for frame, action in pairs:
        learner.observe(frame, action)
        if action is None:
            learner.end_episode()
    return learner


def saved(learner, folder):
    learner.close()
    return (checkpoint := Checkpoint.read(folder / "learner.safetensors")).position, checkpoint.tensors


def assert_same(one, other):
    assert one[0] == other[0]
    torch.testing.assert_close(one[1], other[1], rtol=0, atol=0)


class Watching(api.Strategy):
    """It keeps each clip's grey levels, its actions and its step's progress."""

    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        self.register_buffer("seen", torch.empty(0, 2 * shape.length))

    def after_step(self, clips, progress):
        levels = (255 * clips.frames.mean((2, 3, 4))).round()
        new = torch.cat([levels, clips.actions[..., 0], torch.full((len(clips), 1), progress)], 1)
        self.seen = torch.cat([self.seen, new])


class Hoarding(api.Strategy):
    def after_step(self, clips, progress):
        self.hoard = [*getattr(self, "hoard", []), clips.frames]


@pytest.mark.parametrize(
    ("stride", "starts"),
    tiered([(1, [0, 1, 2, 9, 10, 11]), (2, [0, 2, 9, 11])], slow=[(1, [0, 1, 2, 9, 10, 11])]),
)
def test_each_clip_is_learned_once_with_its_own_actions_and_within_an_episode(stride, starts):
    learner = learner_of(("action-flow", Watching), keys={"training.steps": 1}, stride=stride)
    frame, action = np.empty((16, 16, 3), np.uint8), np.empty(1)  # a camera's buffer, used again and again
    for numbers in (range(6), range(6, 9), range(9, 15)):
        for number in numbers:
            frame[:], action[:] = number, number
            learner.observe(frame, action)
        learner.end_episode()
    expected = [[*range(at, at + 4), *range(at, at + 3), place >= 2] for place, at in enumerate(starts)]
    assert learner.model.strategy.seen.tolist() == expected


@pytest.mark.release
def test_it_learns_the_very_weights_that_run_does(tiny_data, tmp_path):
    keys = SMALL | {
        "tasks": ["oak"],
        "training.steps": 1000,
        "training.batch_size": 21,  # an episode's clips, so that `run` skips none
        "evaluation.max_clips": 1,
    }
    api.run("live", "cpl-plus", data=tiny_data, out=tmp_path, overrides=keys | {"seeds": [3]})
    learner = learner_of(keys=keys, seed=3)
    for one in api.stream("live", data=tiny_data, overrides=keys).training[0].sequences:
        feed(learner, zip(one.frames.whole(), [*one.actions.whole(), None], strict=True))
    ran = api.TrainedModel(tmp_path / "cpl-plus" / "seed3")
    assert learner.steps == ran.record.costs.real_steps > 1
    torch.testing.assert_close(learner.model.strategy.state_dict(), ran.strategy.state_dict(), rtol=0, atol=0)


METHODS = [
    "cpl-plus",
    "er",
    "cpl-full",
    "cpl-clips",
    "lora",
    "fresh",
    "der++",
    "unet+agem+ewc+si+lwf",
    "mixture",
]


@pytest.mark.parametrize("method", tiered(METHODS, slow=["er"]))
def test_it_resumes_exactly_and_exports_what_it_forecasts_with(method, tmp_path):
    pairs, (frames, actions) = events(0, 0, 1, 1, 0, frames=6), episode(0)
    keys = {"openings.steps": 2} if method == "cpl-clips" else {}
    whole = feed(learner_of(method, tmp_path / "whole", keys), pairs)
    for start, stop in ((0, 2), (2, 14), (14, 23), (23, 30)):
        with learner_of(method, tmp_path / "parts", keys) as part:
            assert part.frames == start
            feed(part, pairs[start:stop])
            if part.steps:  # which must change nothing
                part.forecast(frames[:2], actions=actions)
    assert_same(saved(whole, tmp_path / "whole"), saved(part, tmp_path / "parts"))
    part.save_pretrained(tmp_path / "model")
    exported = api.TrainedModel.from_pretrained(tmp_path / "model")
    assert exported.tasks == whole.tasks
    forecasts = (one.forecast(frames[:2], actions=actions).frames for one in (exported, whole))
    np.testing.assert_array_equal(*forecasts)


def test_it_finds_tasks_and_its_state_stops_growing(monkeypatch):
    monkeypatch.setattr(detectors, "KEPT_ALARMS", 3)
    learner, found, sizes = learner_of(max_tasks=3), [], []
    for scene in (0, 1, 0, 2, 4, 1, 7, 0, 3):
        found.append(feed(learner, events(scene)).task[-1])
        sizes.append(learner.state_bytes)
        assert learner.model.tasks == learner.tasks
    assert "".join(found) == "121332313"
    assert sizes[0] < sizes[3] == sizes[-1]
    frames, actions = episode(1)
    assert learner.forecast(frames[:2], actions=actions).task == "task 2"


def test_a_scene_that_changes_within_an_episode_is_found_and_no_clip_holds_both():
    learner, found = learner_of(), []
    for scene in (0, 1, 2, 0):
        for frame in episode(scene, 7)[0]:
            learner.observe(frame, NO_ACTION)
        found.append((learner.steps, learner.task[-1]))
    assert found == [(2, "1"), (4, "2"), (6, "3"), (8, "1")]


@pytest.mark.parametrize(("method", "signal"), [("lwf", "appearance"), ("cpl-plus", "error")])
def test_a_method_for_which_each_alarm_is_a_task_stops_at_the_limit(method, signal, monkeypatch):
    monkeypatch.setattr(detectors.ErrorDetector, "rises", lambda self, _: bool(self.test.add_(1)[0] > 1))
    learner = feed(learner_of(method, keys={"detector.signal": signal}, max_tasks=2), events(0, 1, 0, 1))
    assert learner.tasks == ["task 1", "task 2"]


def test_bad_input_is_refused_and_changes_nothing(tmp_path):
    frame, pairs = episode(0)[0][0], events(0, 0)
    bad = [
        (frame[None], NO_ACTION, "shape"),
        (np.dstack([frame, frame[..., 0]]), NO_ACTION, "shape"),
        (np.where(frame > 9, np.nan, 0), NO_ACTION, "NaN"),
        (frame.astype(float), NO_ACTION, "0 to 1"),
        ("frame.png", NO_ACTION, "shape"),
        (frame, [0, np.inf], "finite"),
        (frame, [[0, 0], [0, 0]], "shape"),
        (frame, ["a", "b"], "numbers"),
    ]
    later = [
        (frame[:8], NO_ACTION, "first one"),
        (frame[..., 0], NO_ACTION, "first one"),
        (frame, [0], "first one"),
    ]
    troubled = learner_of(folder=tmp_path / "troubled")
    for number, pair in enumerate(pairs):
        for *given, cause in bad + (later if number else [(frame, None, "needs its action")]):
            with pytest.raises(UserError, match=cause):
                troubled.observe(*given)
        troubled.observe(*pair)
        if pair[1] is None:
            with pytest.raises(UserError, match="end_episode"):
                troubled.observe(frame, NO_ACTION)
            troubled.end_episode()
    plain = feed(learner_of(folder=tmp_path / "plain"), pairs)
    assert_same(saved(troubled, tmp_path / "troubled"), saved(plain, tmp_path / "plain"))


def test_the_forms_of_a_frame_and_the_callers_torch_make_no_difference(tmp_path):
    forms = [Image.fromarray, lambda one: one / 255, lambda one: torch.tensor(one).permute(2, 0, 1) / 255]
    modes = [torch.inference_mode, torch.no_grad, nullcontext]
    varied, before = learner_of(folder=tmp_path / "varied"), torch.get_rng_state()
    for number, (frame, action) in enumerate(pairs := events(0, 0, 0)):
        with modes[number % 3]():
            feed(varied, [(forms[number % 3](frame), None if action is None else action.tolist())])
    assert torch.equal(torch.get_rng_state(), before)
    plain = feed(learner_of(folder=tmp_path / "plain"), pairs)
    assert_same(saved(varied, tmp_path / "varied"), saved(plain, tmp_path / "plain"))


def test_grey_video_of_any_size_needs_no_actions():
    learner = learner_of("finetune", keys={"actions": False, "frame_size": None, "world_model": "cpl-base"})
    frames = np.random.default_rng(0).random((5, 12, 20))
    with pytest.raises(UserError, match="takes none"):
        learner.observe(frames[0], NO_ACTION)
    for frame in frames:
        with pytest.raises(UserError, match="no model"):
            learner.forecast(frames)
        learner.observe(frame)
    assert learner.forecast(frames, 3).frames.shape == (3, 12, 20, 1)


def test_actions_in_a_robots_units_are_learned_and_planned_within_their_bounds():
    frames, actions = episode(0)
    small = feed(learner_of(action_bounds=(-1, 1)), events(0))
    large = learner_of(action_bounds=([98, 0], [102, 400]))
    in_units = actions * [2, 200] + [100, 200]
    feed(large, zip(frames, [*in_units, None], strict=True))
    expected = small.model.rollout(frames[0], actions)
    torch.testing.assert_close(large.model.rollout(frames[0], in_units), expected, rtol=0, atol=1e-4)
    assert large.forecast(frames[:2], actions=in_units).frames.shape == (2, 16, 16, 3)
    planned = large.plan(frames[0], frames[4], candidates=8, rounds=1, start=in_units).actions
    assert (abs(planned - [100, 200]) <= [2, 200]).all()
    assert large.model.action_scales["task 1"].deviation == pytest.approx([1, 100])


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        ("joint", {}, "at once"),
        ("single", {}, "told the task"),
        ("persistence", {}, "learns nothing"),
        ("unet+packnet", {}, "how long"),
        ("meta-replay", {}, "how much of a task"),
        ("er", {"keys": {"training.schedule": "one_cycle"}}, "training.schedule"),
        ("er", {"keys": {"schedule.boundaries": "given"}}, "schedule.boundaries"),
        ("er", {"recipe": "lerobot"}, "action_bounds"),
        ("er", {"action_bounds": (1, 1)}, "action_bounds"),
        ("er", {"stride": 0}, "stride"),
        ("er", {"save_every": 0}, "save_every"),
    ],
)
def test_what_cannot_learn_live_is_refused(method, options, cause):
    with pytest.raises(UserError, match=cause):
        learner_of(method, **options).observe(*events(0)[0])


@pytest.mark.slow
def test_a_users_strategy_that_could_not_resume_is_refused():
    with pytest.raises(UserError, match="hoard"):
        feed(learner_of(Hoarding), events(0))


def test_a_folder_is_locked_and_refuses_other_settings_and_damage(tmp_path):
    with feed(learner_of(folder=tmp_path), events(0)[:2]) as first, pytest.raises(UserError, match="open"):
        learner_of(folder=tmp_path)
    with pytest.raises(UserError, match="closed"):
        first.observe(*events(0)[2])
    others = {
        "method": {"method": "er"},
        "learning_rate": {"keys": {"training.learning_rate": 0.1}},
        "seed": {"seed": 1},
        "action_bounds": {"action_bounds": (0, 1)},
    }
    for cause, options in others.items():
        with pytest.raises(UserError, match=cause):
            learner_of(folder=tmp_path, **options)
    with learner_of("action-flow+experts", tmp_path, {"evaluation.sharpness": 3}) as again:
        assert again.frames == 2
    state, record = tmp_path / "learner.safetensors", tmp_path / "learner.json"
    for damage, cause in (
        (lambda: state.write_bytes(state.read_bytes()[:-1] + b"?"), "damaged"),
        (lambda: record.write_text(json.dumps({"format_version": 2})), "format 2"),
        (record.unlink, "missing"),
    ):
        damage()
        with pytest.raises(UserError, match=cause):
            learner_of(folder=tmp_path)


def test_a_failed_step_is_never_saved_over_the_last_good_state(tmp_path):
    learner = feed(learner_of(folder=tmp_path / "live", save_every=5), events(0))
    shutil.copytree(tmp_path / "live", tmp_path / "killed")
    for weight in learner.model.strategy.trainable():
        weight.data.fill_(torch.nan)
    with pytest.raises(Diverged):
        feed(learner, events(0))
    for use in (learner.save, learner.end_episode, lambda: learner.save_pretrained(tmp_path / "model")):
        with pytest.raises(UserError, match="half updated"):
            use()
    kept = saved(learner, tmp_path / "live")
    assert kept[0].step == 1
    assert_same(kept, saved(learner_of(folder=tmp_path / "killed"), tmp_path / "killed"))


@pytest.mark.slow
def test_the_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["live.py", f"--folder={tmp_path}", "--episodes=1"])
    runpy.run_path(str(DOCS.parent / "examples" / "live.py"))
    assert "After 120 frames" in capsys.readouterr().out
    assert api.TrainedModel.from_pretrained(tmp_path / "model").shape.frame == (3, 64, 64)


@pytest.mark.slow
def test_the_guide_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(guide_blocks("world-models.md", "python", "Learning live")), made := {})
    assert made["forecast"].frames.shape == (6, 64, 64, 3)


@pytest.mark.slow
def test_it_starts_from_a_trained_model_and_resumes_without_it(tmp_path):
    source = feed(learner_of(seed=1), events(1, 1))
    source.save_pretrained(first := tmp_path / "first")
    keys = {"init": str(first)}
    with learner_of("lora", tmp_path / "live", keys) as started:
        feed(started, events(1, 1)).save_pretrained(tmp_path / "second")
    assert str(tmp_path) not in (tmp_path / "second" / "config.json").read_text()
    shutil.rmtree(first)
    with learner_of("lora", tmp_path / "live", keys) as resumed:
        for model in (resumed.model, api.TrainedModel.from_pretrained(tmp_path / "second")):
            torch.testing.assert_close(
                model.strategy.model.state_dict(), source.model.strategy.model.state_dict()
            )
    with pytest.raises(UserError, match="first"):
        learner_of(keys=keys)
    with pytest.raises(UserError, match="no data to pretrain"):
        learner_of(keys={"pretrain.tasks": ["oak"]})
