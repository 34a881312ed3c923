"""States and further cameras from shards to a user's model. Each value says which frame it is of."""

import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from builders import CPU, DOCS, built, rescored, run_recipe, same_state, tiny_recipe, written
from lerobot_sets import TOP, WRIST, write_set, write_states
from torch import nn

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.data.clips import joined
from cplvid.data.resident import ResidentClips
from cplvid.data.streams import open_stream, sample_clips
from cplvid.data.visits import anonymous
from cplvid.data.windows import read_clips
from cplvid.forecasting.contract import Contract
from cplvid.forecasting.prediction.predictor import Predictor
from cplvid.forecasting.training.feed import Feed
from cplvid.ingest.plan import FrameSequence, Plan, Recording
from cplvid.ingest.sources.dispatch import plan_for
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_scores

STILL = {"training.mirror": False, "training.jitter": 0, "actions": True}


def assert_aligned(frames, states, views):
    """A frame's first pixel is its time. So is its state's first number, and its view has 255 less that."""
    times = (255 * frames[:, :, 0, 0, 0]).round()
    assert torch.equal(states[..., 0], times)
    assert torch.equal((255 * views[:, :, 0, 0, 0, 0]).round(), 255 - times)


class Batchable(api.Forecaster):
    pure = True

    def __init__(self, shape, settings):
        super().__init__()
        self.net = nn.Linear(shape.state_size + shape.views + shape.action_size, 1)

    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=1.0, *, states, views):
        self.inspect(frames, states, views)
        inputs = torch.cat([states[:, -1] / 255, views[:, -1].mean((2, 3, 4)), actions[:, -1]], dim=1)
        forecast = (frames[:, -1:] + 0.1 * self.net(inputs)[..., None, None, None]).repeat(
            1, horizon, 1, 1, 1
        )
        losses = {} if targets is None else {"frames": (forecast - targets).square().flatten(1).mean(1)}
        return api.Rollout(forecast, losses)

    def inspect(self, frames, states, views):
        assert states.shape[:2] == views.shape[:2] == frames.shape[:2]


class Witness(Batchable):
    def inspect(self, frames, states, views):
        assert_aligned(frames, states, views)


class Forgetful(api.Strategy):
    def batches(self, real, step):
        yield api.Clips(real.frames, real.actions, real.task, real.noise)


class Peeking(api.Strategy):
    def training_rollout(self, model, clips, progress):
        return super().training_rollout(lambda *inputs, **_: model(*inputs, **clips.sensors), clips, progress)


class Reading(api.Strategy):
    needs_sensors = ("states",)

    def forward(self, clips, progress):
        assert clips.states.shape[:2] == clips.frames.shape[:2] and clips.views is None
        return super().forward(clips, progress)


def timed(first, width, sensed):
    random, times = np.random.default_rng(first), first + np.arange(12)
    frames = random.integers(256, size=(12, 16, 16, 1), dtype=np.uint8)
    frames[:, 0, 0, 0] = times
    sensors = {"states": np.float32(times[:, None].repeat(width, 1)), "views": 255 - frames[:, None]}
    return [FrameSequence(frames, np.float32(random.normal(size=(11, 2))), **(sensors if sensed else {}))]


def timed_data(folder, widths=(2, 3), sensed=True):
    recordings = [
        Recording(task, side, f"{task}{k}", partial(timed, 100 * place + 20 * k, widths[place], sensed))
        for place, task in enumerate("ab")
        for k, side in enumerate(("train", "train", "test", "test"))
    ]
    return written(Plan("timed", dict.fromkeys("ab", 5), recordings), folder)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return timed_data(tmp_path_factory.mktemp("timed"))


@pytest.fixture(scope="module")
def stream(data):
    return open_stream(data, context=4, horizon=3, actions=True)


def own(name):
    return "+".join(f"{__name__}:{part}" if part[:1].isupper() else part for part in name.split("+"))


def settings_with(**keys):
    return tiny_recipe(STILL | keys).settings


def test_a_context_holds_the_sensors_of_its_own_frames_and_no_others(stream):
    clips = joined(*(sample_clips([task], 2) for task in stream.training))
    context = clips.split(4)[0]
    parts = context, context.cut(1)[0], context.last(3), context.halves()[0], context.last(3).cut(2)[0]
    for one in (clips, clips.part(range(1, 3)), context[torch.tensor([3, 0])], *parts):
        assert_aligned(one.frames, one.states, one.views)
    assert not clips.states[:2, :, 2].any() and clips.states[2:, :, 2].all()
    assert not clips.randomly_mirrored().sensors


def test_files_resident_data_and_anonymous_clips_agree(stream):
    feed = Feed(stream.training, 6, 0, CPU)
    read = feed.take(0)
    assert_aligned(read.frames, read.states, read.views)
    feed.resident = ResidentClips(
        [one for task in stream.training for one in task.sequences], stream.shape, CPU
    )
    assert same_state(feed.take(0).named_tensors(), read.named_tensors())
    held = read_clips([anonymous(stream.training[1].window(3), stream.shape)], stream.shape, read.noise)
    assert_aligned(held.frames, held.states, held.views)


@pytest.mark.parametrize(
    "name",
    [
        *(f"Batchable+{one}" for one in ("er", "der++", "experts", "lora")),
        *(
            pytest.param(f"Batchable+{one}", marks=pytest.mark.release)
            for one in ("agem", "rehearsal", "packnet", "meta-replay", "lwf+ewc+si")
        ),
        "persistence",
    ],
)
def test_they_survive_training_and_a_checkpoint(stream, name):
    Contract(own(name), settings_with(), stream, CPU).check()


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("Batchable+replay", {}, "generative replay"),
        ("Batchable+clip-replay", {}, "generative replay"),
        ("Batchable", {"actions": False, "training.mirror": True}, "training.mirror"),
        ("Batchable", {"actions": False, "training.jitter": 1}, "training.jitter"),
        ("Batchable", {"planning.goals": 1}, "planning.goals"),
        ("Batchable+Forgetful", {}, "run_model"),
        ("Batchable+Peeking", {}, "one for each of its frames"),
    ],
)
def test_what_cannot_supply_them_is_refused(stream, name, keys, cause):
    with pytest.raises(UserError, match=cause):
        Contract(own(name), settings_with(**keys), stream, CPU).check()


def test_kept_clips_count_only_the_sensors_that_are_asked_for(stream):
    settings, plain = settings_with(**{"er.bytes": 100_000}), stream.shape.carrying(())
    clip = 7 * 256 + 6 * 2 * 4 + 8
    assert built("er", stream.shape, settings).reservoir.slots == 100_000 // clip
    assert built(own("Reading+er"), stream.shape, settings).reservoir.slots == 100_000 // (clip + 7 * 12)
    assert built(own("Witness+er"), stream.shape, settings).reservoir.slots == 100_000 // (clip + 7 * 268)
    with pytest.raises(UserError, match="--states"):
        built(own("Witness"), plain, settings)


def trained(name, data, out, **keys):
    run_recipe(tiny_recipe(STILL | keys | {"methods": [name]}), data, out, CPU)
    return out / name.replace(":", ".") / "seed0"


def run(name, data, out, monkeypatch, **keys):
    # The check tries frames of its own, whose time is not that of their states.
    monkeypatch.setattr(Contract, "check", lambda self: set())
    return trained(own(name), data, out, **keys)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        pytest.param("Witness+experts+er", {"evaluation.inference": "weighted"}, marks=pytest.mark.slow),
        pytest.param("Witness+der+++agem+rehearsal+lwf", {}, marks=pytest.mark.slow),
        pytest.param("Witness+meta-replay", {}, marks=pytest.mark.slow),
        pytest.param("Witness+packnet", {}, marks=pytest.mark.release),
        pytest.param("Witness+joint", {}, marks=pytest.mark.release),
        pytest.param("Witness+experts", {"schedule.boundaries": "hidden"}, marks=pytest.mark.release),
        pytest.param("Reading+er", {}, marks=pytest.mark.release),
    ],
)
def test_every_call_of_a_run_is_aligned(data, tmp_path, monkeypatch, name, keys):
    folder = run(name, data, tmp_path, monkeypatch, **keys, **{"evaluation.metrics": ["action_ranking"]})
    assert read_scores(folder)["psnr"].notna().all()


@pytest.mark.parametrize("name", ["Witness", "Batchable"])
def test_adaptation_and_imagination_get_the_contexts_own(stream, name):
    settings, clips = settings_with(), sample_clips(stream.training, 3)
    predictor = Predictor(built(own(name), stream.shape, settings), 1, settings, True, name == "Batchable")
    context = clips.split(4)[0]
    together = predictor(context, clips.noise).frames.float()
    alone = replace(predictor, pure=False)(context, clips.noise).frames.float()
    assert torch.allclose(together, alone, atol=1)
    one = context[:1]
    imagine = predictor.imagine(one.frames, one.actions[:, :3], clips.noise[:1], **one.sensors)
    assert torch.allclose(255 * imagine(one.actions[:, 3:]), alone[0, :1], atol=1)


@pytest.mark.slow
def test_built_in_methods_score_as_on_data_without_them(data, tmp_path, monkeypatch):
    plain = timed_data(tmp_path / "plain", sensed=False)
    expected = read_scores(run("er", plain, tmp_path / "without", monkeypatch, **{"er.bytes": 8000}))
    monkeypatch.setattr("cplvid.forecasting.benchmark.check_scorable", lambda *_: None)
    monkeypatch.setattr("cplvid.data.windows.stored_views", None)  # so a run does not even read them
    assert read_scores(run("er", data, tmp_path / "with", monkeypatch, **{"er.bytes": 8000})).equals(expected)


@pytest.mark.slow
def test_a_stopped_run_goes_on_with_the_sensors_that_it_kept(data, tmp_path, monkeypatch):
    expected = read_scores(run("Witness+er", data, tmp_path / "whole", monkeypatch))

    def stop(self, task):
        if task.index:
            raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(api.Strategy, "begin_task", stop)
        run("Witness+er", data, tmp_path / "stopped", patched)
    assert read_scores(run("Witness+er", data, tmp_path / "stopped", monkeypatch)).equals(expected)


@pytest.mark.slow
def test_a_trained_or_exported_model_forecasts_from_the_contexts_rows(data, stream, tmp_path, monkeypatch):
    model = api.TrainedModel(folder := run("Witness+experts", data, tmp_path / "runs", monkeypatch))
    [given] = timed(40, 2, True)
    inputs = {"actions": given.actions, "start": 2, "states": given.states, "views": given.views}
    expected = model.forecast(given.frames, **inputs).frames
    model.save_pretrained(tmp_path / "export")
    assert "states=states, views=views" in (tmp_path / "export/README.md").read_text()
    model = api.TrainedModel.from_pretrained(tmp_path / "export", classes=[Witness])
    given.states[6:], given.views[6:] = np.nan, 0
    assert np.array_equal(model.forecast(given.frames, **inputs).frames, expected)
    clip = stream.scored[0][0]
    model.forecast(
        clip["frames"], actions=clip["actions"], start=0, states=clip["states"], views=clip["views"]
    )
    for changes, cause in (
        ({"states": None}, "needs states"),
        ({"states": given.states[:4]}, "4 rows"),
        ({"states": given.states[:, :1]}, "2 or 3 numbers"),
        ({"start": 3}, "not a number"),
        ({"views": given.views.repeat(2, 1)}, "was given 2"),
    ):
        with pytest.raises(UserError, match=cause):
            model.forecast(given.frames, **inputs | changes)
    with pytest.raises(UserError, match="rollout"):
        model.rollout(given.frames, given.actions)
    with pytest.raises(UserError, match="room for"):
        rescored(RunFolder(folder), CPU, timed_data(tmp_path / "wider", widths=(2, 4)))


@pytest.mark.slow
def test_the_guides_model_forecasts_a_recorded_episode(tmp_path, monkeypatch):
    shutil.copy(DOCS.parent / "examples" / "more_methods.py", tmp_path / "sensing.py")
    monkeypatch.syspath_prepend(tmp_path)
    root = write_states(write_set(tmp_path / "arm", lengths=(20, 20), fps=10, cameras=(WRIST, TOP)))
    data = written(
        plan_for("lerobot", root, frame_size=16, clip_length=7, states=True, views=["top"]), tmp_path / "d"
    )
    model, seen = api.TrainedModel(trained("sensing:Sensing", data, tmp_path / "runs")), []
    model.strategy.model.register_forward_pre_hook(
        lambda _, args, named: seen.append(named), with_kwargs=True
    )
    assert model.forecast(root, episode=1, start=1).context_numbers == [2, 4, 6, 8]
    sequence = open_stream(data, context=4, horizon=3).scored[0].windows[0].sequence
    assert seen[-1]["states"][0].tolist() == [[1, number, 7] for number in (2, 4, 6, 8)]
    views = (255 * seen[-1]["views"][0]).round().movedim(2, -1)
    assert np.array_equal(views, sequence.views.rows(1, 4))
