"""Posterior meta-replay for forecasting."""

import numpy as np
import pytest
import torch
from builders import (
    CPU,
    built,
    pushers_plan,
    random_clips,
    rescored,
    run_tiny,
    same_state,
    tiny_recipe,
    written,
)
from PIL import Image
from stand_ins import real

from cplvid.core.errors import UserError
from cplvid.data.clips import ClipShape
from cplvid.data.streams import sample_clips
from cplvid.forecasting.catalogue import MODELS
from cplvid.forecasting.contract import Contract
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.learner import ForecastingLearner
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.prediction.inference import forecast_variance, least_uncertain_task
from cplvid.forecasting.strategies import meta_replay
from cplvid.forecasting.training.gradients import Gradients
from cplvid.records.examples import Examples
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_scores, read_table
from cplvid.reports.figures.gifs import write_forecasts
from cplvid.runner.checkpoint import Checkpoint, Position, save_checkpoint

pytestmark = pytest.mark.usefixtures("no_flops")
SHAPE = ClipShape(context=4, horizon=3, channels=1, size=16, action_size=0)


def with_tasks(tasks, **own):
    settings = tiny_recipe({"meta_replay": own}).settings
    strategy = built("meta-replay", SHAPE, settings)
    for _ in range(tasks):
        strategy.begin_task(None)
    return strategy


def trained(data, overrides, method="meta-replay"):
    """Yield the learner after each task."""
    settings = tiny_recipe(overrides).settings
    learner = ForecastingLearner(find_method(method, settings), open_for(settings, data), settings, 0, CPU)
    for segment in learner.schedule:
        learner.begin(segment)
        loop = learner.loop(segment)
        for step in range(loop.steps):
            loop.step(step)
        learner.end(segment)
        yield learner


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("size", "rank"), [("fast", None), ("paper", 2)])
@pytest.mark.release
def test_it_keeps_the_contract_with_every_model(tiny_data, model, size, rank):
    settings = tiny_recipe({"meta_replay": {"rank": rank, "hidden": [16]}}, size).settings
    Contract(f"{model}+meta-replay", settings, open_for(settings, tiny_data), CPU).check()


@pytest.mark.parametrize("family", ["dirac", "implicit"])
@pytest.mark.slow
def test_it_keeps_the_contract_with_every_family(tiny_data, family):
    settings = tiny_recipe({"meta_replay.family": family}).settings
    Contract("meta-replay", settings, open_for(settings, tiny_data), CPU).check()


@pytest.mark.release
def test_the_regulariser_and_settling_each_keep_an_earlier_tasks_forecasts(tmp_path):
    data, moved = written(pushers_plan(["oak", "ice"]), tmp_path), []
    for own in ({"settle": False}, {"settle": False, "beta": 0}, {"hidden": [240], "chunk": 4096, "beta": 0}):
        forecasts = []
        for learner in trained(data, {"meta_replay": own, "training.steps": 40, "context": 2, "horizon": 2}):
            torch.manual_seed(0)
            clips = sample_clips(learner.stream.training[:1], 8)
            forecasts.append(learner.state.predict(clips.split(2)[0], 2, clips.task, clips.noise).frames)
        moved.append((forecasts[1] - forecasts[0]).square().mean())
    regularised, free, settled = moved
    assert regularised < free / 5 and settled < free / 1000


def test_under_low_rank_changes_only_the_first_task_trains_the_model(tiny_data):
    learners = trained(tiny_data, {"meta_replay.rank": 2})
    first, *later = [
        {name: one.clone() for name, one in learner.state.model.state_dict().items()} for learner in learners
    ]
    assert first["head.output.weight"].any() and all(same_state(first, one) for one in later)


@pytest.mark.parametrize("tasks", [1, 2])
def test_a_checkpoint_brings_back_which_weights_learn(tmp_path, tasks):
    saved, restored = with_tasks(tasks, rank=2), with_tasks(0, rank=2)
    save_checkpoint(tmp_path / "saved", Position(), saved)
    Checkpoint.read(tmp_path / "saved").restore_strategy(restored)
    assert [one.shape for one in restored.trainable()] == [one.shape for one in saved.trainable()]


def test_passes_over_a_batch_share_their_weight_sample():
    strategy, clips, gradients = with_tasks(2, initial_std=0.05), random_clips(SHAPE), []
    for clips_per_pass, progress in ((None, 0.5), (1, 0.5), (None, 0.6)):
        Gradients(strategy, clips_per_pass)(clips, progress)
        gradients.append(strategy.posterior.hypernetwork.mlp.last.weight.grad.clone())
    whole, in_passes, next_step = gradients
    assert (in_passes - whole).norm() < 1e-3 * whole.norm() < (next_step - whole).norm()


def test_the_task_with_the_narrowest_posterior_is_the_least_uncertain():
    strategy, clips = with_tasks(3, rank=None, chunk=None, hidden=[8]), random_clips(SHAPE)
    wanted = torch.zeros(3, 2, strategy.posterior.family.size // 2)
    wanted[:, 1] = torch.tensor([[2.0], [-2], [1]])
    strategy.posterior.hypernetwork.fit(wanted.flatten(1))
    context = clips.split(4)[0]
    assert least_uncertain_task(strategy, context, 3, 3, clips.noise, 4).tolist() == [1] * 4
    together = forecast_variance(strategy, context, 3, torch.tensor([0, 1, 2, 0]), clips.noise, 4)
    alone = forecast_variance(strategy, context[2:3], 3, torch.tensor([2]), clips.noise[2:3], 4)
    assert together.shape == (4, 3, 16, 16)
    torch.testing.assert_close(alone, together[2:3], rtol=0.01, atol=1e-9)


@pytest.mark.slow
def test_a_run_compares_both_inferences_on_one_training_and_maps_the_uncertainty(tiny_data, tmp_path):
    out = run_tiny(tiny_data, tmp_path, {"methods": ["meta-replay-uncertainty", "meta-replay"]})
    context, uncertainty = (RunFolder.of(out, name, 0) for name in ("meta-replay", "meta-replay-uncertainty"))
    assert context.checkpoint_after(3).read_bytes() == uncertainty.checkpoint_after(3).read_bytes()
    labels = [list(read_table(run.path / "clip_scores.csv")["label"])[-12:] for run in (context, uncertainty)]
    assert labels[0] != labels[1]
    again = rescored(context, CPU, overrides={"evaluation.inference": "uncertainty"})
    assert list(read_scores(again)["psnr"])[-3:] == list(read_scores(uncertainty.path)["psnr"])
    assert read_table(out / "leaderboard.csv")["task_accuracy"].notna().sum() == 2

    maps = Examples.read(context.examples).uncertainty
    assert maps.shape == (3, 3, 16, 16) and np.ptp(maps) > 0
    assert "± meta-replay" in (out / "index.html").read_text(encoding="utf-8")
    with real("figures"):
        write_forecasts({"meta-replay": Examples.read(context.examples)}, out / "forecasts.gif")
    with Image.open(out / "forecasts.gif") as gif:
        assert gif.width // 132 == 3  # the truth, the forecast and its map


def test_a_dirac_posterior_is_refused_inference_by_uncertainty():
    with pytest.raises(UserError, match="no uncertainty"):
        built("meta-replay-uncertainty", SHAPE, tiny_recipe({"meta_replay.family": "dirac"}).settings)


def test_draws_on_the_device_follow_the_seed_the_task_and_the_step(monkeypatch):
    monkeypatch.setattr(meta_replay, "DRAWN_ON_THE_HOST", ())
    strategy = with_tasks(1)

    def noise(progress):
        return strategy.posterior.family.noise(2, 5000, strategy.draws(progress)).flatten()

    drawn = [noise(0.3), noise(0.3 + 1 / 30_000)]
    assert torch.equal(drawn[0], noise(torch.tensor(0.3)))
    strategy.begin_task(None)
    drawn.append(noise(0.3))
    strategy.seed += 1
    drawn.append(noise(0.3))
    torch.testing.assert_close(torch.stack(drawn).cov(), torch.eye(4), atol=0.05, rtol=0)


def test_the_regulariser_keeps_all_its_digits_under_bf16():
    strategy, clips = with_tasks(2), random_clips(SHAPE, 2)
    exact, rounded = (Gradients(strategy, bf16=bf16)(clips, 0.3) for bf16 in (False, True))
    assert (rounded["meta"], rounded["prior"]) == (exact["meta"], exact["prior"])
