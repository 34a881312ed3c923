"""`cpl-plus`: packed experts, and forecasts weighted by backtests."""

import math
from copy import deepcopy
from dataclasses import replace

import pytest
import torch
from builders import (
    CPU,
    SIZES,
    Brightening,
    built,
    evaluator_for,
    pushers_plan,
    random_clips,
    rescored,
    run_tiny,
    same_state,
    scrambled,
    tiny_recipe,
    with_predictor,
    written,
)

from cplvid import api
from cplvid.config.forecasting import EvaluationSettings
from cplvid.core.errors import UserError
from cplvid.core.noise import Noise
from cplvid.data.clips import ClipShape, Context
from cplvid.data.streams import TrainingTask
from cplvid.experiment import load_recipe
from cplvid.forecasting.catalogue import MODELS
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.methods import Method
from cplvid.forecasting.prediction.inference import backtest_cuts, task_weights
from cplvid.forecasting.strategies.experts.packed import PackedWeights
from cplvid.forecasting.strategies.experts.strategy import Experts
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_scores, read_table
from cplvid.runner.benchmark import sizes
from cplvid.runner.checkpoint import Checkpoint

pytestmark = pytest.mark.usefixtures("no_flops")
SHAPE = ClipShape(context=4, horizon=3, channels=3, size=16, action_size=2)


def begin(strategy, task):
    strategy.begin_task(TrainingTask("task", task, [], strategy.shape))


def three_experts(model="cpl-base", size="fast"):
    """Return the strategy, and each task's model as it was before packing."""
    strategy, models = scrambled(f"{model}+experts", SHAPE, tiny_recipe(size=size).settings, tasks=1), []
    for task in range(3):
        begin(strategy, task)
        with torch.no_grad():
            for parameter in strategy.trainable():
                parameter += 0.05 * torch.randn_like(parameter)
            strategy.train()(random_clips(SHAPE, task=task), 0.5)  # moves BatchNorm's statistics
        models.append(deepcopy(strategy.model).eval())
    return strategy.eval(), models


def brightening(*speeds):
    frames = torch.tensor(speeds)[:, None] * torch.arange(4) / 100
    context = Context(frames[..., None, None, None].expand(-1, -1, 1, 2, 2), None)
    return api.Strategy(Brightening(levels=100), SHAPE, None), context, Noise.fresh(len(speeds))


def test_packing_rounds_each_tensor_at_its_own_scale():
    tensors = [1000 * torch.randn(3), 1e-3 * torch.randn(5, 30), torch.zeros(64), torch.tensor(-2.0)]
    packed, flat = PackedWeights(one.shape for one in tensors), torch.cat([one.flatten() for one in tensors])
    packed.append(flat)
    packed.append(-flat)
    assert torch.equal(packed.unpacked(1), -packed.unpacked(0))
    for tensor, unpacked in zip(tensors, packed.unpacked(0).split([3, 150, 64, 1]), strict=True):
        assert (unpacked - tensor.flatten()).abs().max() <= tensor.abs().max() / 253


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("size", SIZES)
def test_each_clip_is_forecast_by_its_tasks_weights_and_statistics(model, size):
    (strategy, models), clips = three_experts(model, size), random_clips(SHAPE)
    context, tasks = clips.split(4)[0], torch.tensor([2, 0, 1, 0])
    with torch.no_grad():
        forecasts = strategy.predict(context, 3, tasks, clips.noise).frames
        alone = [one(context.frames, context.actions, clips.task, 3, clips.noise).frames for one in models]
    distances = (torch.stack(alone) - forecasts).abs().flatten(2).mean(2)
    nearest = distances.sort(0)
    assert nearest.indices[0].tolist() == tasks.tolist()
    assert (nearest.values[0] < nearest.values[1] / 10).all()


@pytest.mark.parametrize("model", ["mixture", "predrnn", "svg", "phydnet"])
@pytest.mark.release
def test_it_keeps_the_contract_with_every_model(tiny_data, model):
    assert api.check(f"{model}+experts", data=tiny_data, overrides=SIZES["paper"], device="cpu") is None


class Scaling(api.Forecaster):
    def __init__(self, dtype, learns=True):
        super().__init__()
        self.scale = torch.nn.Linear(16, 16, dtype=dtype).requires_grad_(learns)

    def forward(self, frames, actions, task, horizon, noise):
        return api.Rollout(self.scale(frames[:, -horizon:].to(self.scale.weight.dtype)).float())


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_experts_keep_the_precision_of_their_model(dtype):
    strategy, clips = (
        Method(lambda *_: Scaling(dtype), Experts).build(SHAPE, tiny_recipe().settings),
        random_clips(SHAPE),
    )
    begin(strategy, 1)
    packed, live = strategy.predict_under_each_task(clips.split(4)[0], 3, 2, clips.noise)
    torch.testing.assert_close(packed, live, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("dtype", "learns", "fault"), [(torch.float32, False, "none that learn"), (torch.cfloat, True, "complex")]
)
def test_a_model_whose_weights_cannot_be_kept_is_refused(dtype, learns, fault):
    with pytest.raises(UserError, match=f"Scaling has {fault}"):
        Method(lambda *_: Scaling(dtype, learns), Experts).build(SHAPE, tiny_recipe().settings)


def test_it_reads_nothing_back_from_the_device():
    meta = torch.device("meta")
    strategy, clips = three_experts()[0].to(meta), random_clips(SHAPE).to(meta)
    assert strategy.predict(clips.split(4)[0], 3, clips.task, clips.noise).frames.is_meta
    assert all(loss.is_meta for loss in strategy(clips, 0.5).values())


def test_six_fast_tasks_fit_in_two_and_a_half_forecasters():
    kth = ClipShape(context=10, horizon=10, channels=1, size=64, action_size=0)
    strategy = built("cpl-plus", kth, load_recipe("kth").settings)
    for task in range(6):
        begin(strategy, task)
    size = sizes(strategy, list(strategy.model.parameters()))
    assert 2.25 < size["state_bytes"] / (4 * size["parameters"]) <= 2.5


def test_it_trains_exactly_as_fine_tuning_does(finished):
    plus, base = (
        Checkpoint.read(RunFolder.of(finished, method, 0).checkpoint_after(3))
        for method in ("cpl-plus", "cpl-base")
    )
    assert same_state(plus.section("strategy/model."), base.section("strategy/model."))
    assert plus.position.costs.optimiser_steps == base.position.costs.optimiser_steps


@pytest.mark.parametrize(
    ("frames", "backtests", "cuts"),
    [(10, 3, [2, 5, 8]), (5, 3, [1, 2, 4]), (2, 3, [1]), (10, 1, [5]), (4, 100, [1, 2, 3])],
)
def test_cuts_leave_a_frame_on_either_side(frames, backtests, cuts):
    assert backtest_cuts(frames, backtests) == cuts


def test_weights_follow_the_mean_log_error_of_the_backtests():
    strategy, context, noise = brightening(0.25)

    def error(task):
        # Cuts at 1, 2 and 3 leave 3, 2 and 1 frames, and the miss grows with each.
        logs = [math.log1p(((task - 0.25) * step) ** 2) for step in (1, 2, 3)]
        return sum(sum(logs[:left]) / left for left in (3, 2, 1)) / 3

    expected = torch.tensor([math.exp(-2 * error(task)) for task in range(3)])
    weights = task_weights(strategy, context, 3, noise, EvaluationSettings(sharpness=2))
    torch.testing.assert_close(weights[:, 0], expected / expected.sum())


def test_a_clip_between_two_tasks_is_forecast_between_them():
    strategy, context, noise = brightening(0.5, 2.0)
    weights = task_weights(strategy, context, 3, noise, EvaluationSettings(sharpness=30))
    torch.testing.assert_close(weights.T, torch.tensor([[0.5, 0.5, 0], [0, 0, 1]]), atol=1e-4, rtol=0)
    forecasts = strategy.predict_weighted(context, 2, weights, noise)[..., 0, 0, 0]
    torch.testing.assert_close(100 * forecasts, torch.tensor([[2, 2.5], [8, 10]]), atol=1e-3, rtol=0)


def weighing(data, **evaluation):
    settings = tiny_recipe({"evaluation": {"inference": "weighted", **evaluation}}).settings
    task = open_for(settings, data).scored[1]
    evaluator = evaluator_for(three_experts()[0], ["oak", "ice", "felt"], settings)
    return evaluator, task.read(task.windows[:3], seed=0)


def test_neither_the_future_nor_the_true_task_nor_the_batch_reaches_the_forecast(tiny_data):
    evaluator, clips = weighing(tiny_data, sharpness=1)
    forecasts, labels = evaluator.forecast(clips, "ice")
    frames = torch.cat([clips.frames[:, :4], torch.rand_like(clips.frames[:, 4:])], dim=1)
    blinded = replace(clips, frames=frames, task=clips.task + 1)
    assert all(map(torch.equal, (forecasts, labels), evaluator.forecast(blinded, "felt")))
    alone = evaluator.forecast(clips.part(range(1, 2)), "ice")[0]
    assert (alone.int() - forecasts[:, 1:2]).abs().max() <= 1


def test_no_sharpness_averages_the_experts_that_answer_alone_when_told(tiny_data):
    evaluator, clips = weighing(tiny_data, sharpness=0)
    told = with_predictor(evaluator, settings=weighing(tiny_data, task_label="given")[0].predictor.settings)
    each = torch.stack([told.forecast(clips, task)[0] for task in told.seen]).float()
    assert (each[0] - each[1]).abs().mean() > 3
    assert (evaluator.forecast(clips, "ice")[0] - each.mean(0)).abs().max() <= 1


@pytest.mark.release
def test_it_keeps_a_lab_that_fine_tuning_forgets(tmp_path):
    data = written(pushers_plan(["oak", "felt"], test=range(4)), tmp_path / "data")
    learning = {"training": {"steps": 80, "batch_size": 6, "learning_rate": 0.01}, "context": 2}
    out = run_tiny(data, tmp_path / "runs", {"methods": ["cpl-base", "cpl-plus"], **learning})
    base, plus = (
        read_scores(RunFolder.of(out, method, 0).path).query("task == 'oak'")["psnr"].tolist()
        for method in ("cpl-base", "cpl-plus")
    )
    assert plus[0] == pytest.approx(base[0], abs=1e-6)
    assert base[0] - base[1] > 2 and plus[0] - plus[1] < 0.3


def test_any_method_with_tasks_can_be_scored_by_weights(finished, tmp_path):
    run, change = RunFolder.of(finished, "cpl-full", 0), {"evaluation.inference": "weighted"}
    best, weighted = read_scores(run.path), read_scores(rescored(run, CPU, out=tmp_path, overrides=change))
    changed = (best["psnr"] - weighted["psnr"]).abs() > 1e-6
    assert changed.groupby(best["after_task"], sort=False).any().tolist() == [False, True, True]


@pytest.mark.release
def test_it_is_the_experts_under_weighted_inference(tiny_data, finished, tmp_path):
    experts = RunFolder.of(
        run_tiny(tiny_data, tmp_path, {"methods": ["cpl-base+experts"]}), "cpl-base+experts", 0
    )
    weighted = rescored(experts, CPU, overrides={"evaluation.inference": "weighted"})
    plus = read_scores(RunFolder.of(finished, "cpl-plus", 0).path)["psnr"].tolist()
    assert plus == read_scores(weighted)["psnr"].tolist() != read_scores(experts.path)["psnr"].tolist()


def test_evaluate_gives_the_forgetting_and_warns_of_an_inference_that_it_ignores(cplvid, finished):
    run, forgot = finished / "cpl-plus/seed0", read_table(finished / "leaderboard.csv").set_index("method")
    _, output, errors = cplvid("evaluate", run, "--out", "same")
    assert f"It forgets {forgot.loc['cpl-plus', 'forgetting_psnr']:.2f} dB" in output and not errors
    errors = cplvid("evaluate", run, "--out", "other", "--set", "evaluation.inference=context")[2]
    assert "always has evaluation.inference=weighted" in errors
    assert "forgets" not in cplvid("evaluate", finished / "joint/seed0", "--out", "joint")[1]
