import numpy as np
import pytest
import torch
from builders import (
    CPU,
    TINY,
    Brightening,
    counting_plan,
    evaluator_for,
    run_recipe,
    scrambled,
    tiny_recipe,
    written,
)

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.experiment import read_result
from cplvid.forecasting.inputs import open_for
from cplvid.records.run import RunFolder
from cplvid.records.scores import CLIP_SCORES, SCORES, read_table

pytestmark = pytest.mark.usefixtures("no_flops")


class LastSeen(api.Metric):
    higher_is_better = True

    def __call__(self, forecast, truth, context):
        forecast.zero_()  # which must reach no other metric
        return 255 * context.frames[:, -1].mean((1, 2, 3))


class Count(api.SetMetric):
    higher_is_better = True

    def __call__(self, forecast, truth, context):
        return torch.ones(len(forecast), 2)

    def summarise(self, features):
        return features.sum()


def test_metrics_of_frames_clips_and_sets_have_their_values(tmp_path):
    metrics = ["test_own_metrics:LastSeen", "mse", "mae", "test_own_metrics:Count"]
    settings = tiny_recipe({"evaluation": {"metrics": metrics, "batch_size": 3}}).settings
    stream = open_for(settings, written(counting_plan(), tmp_path))
    cell = evaluator_for(api.Strategy(Brightening(), stream.shape, settings), ["a"], settings).score(
        stream.scored[0]
    )
    np.testing.assert_allclose(255 * cell.details["step_scores.csv"]["mae"], [1, 2, 3], rtol=1e-4)
    np.testing.assert_allclose(cell.details["clip_scores.csv"]["last_seen"], [103, 108, 113, 118], rtol=1e-4)
    assert 255**2 * cell.summary["mse"] == pytest.approx(14 / 3, rel=1e-4)
    assert cell.summary["count"] == 8


def test_forgetting_is_positive_where_an_error_grew(cplvid, finished, tmp_path):
    status, printed, _ = cplvid(
        "evaluate", finished / "cpl-base/seed0", "--out=again", "--set=evaluation.metrics=[mae]"
    )
    assert not status and "and MAE 0.0" in printed
    run = read_result(RunFolder.of(finished, "cpl-base", 0))
    run.record.metrics = [run.headline.model_copy(update={"name": "mae", "sign": -1})]
    run.scores["mae"] = [1, 9, 9, 2, 1, 9, 4, 2, 1]
    measures = run.measures({})
    assert (measures["forgetting_mae"], measures["backward_transfer_mae"]) == (2, -2)


class Vandal(api.Metric):
    higher_is_better = True

    def __call__(self, forecast, truth, context):
        for tensor in (forecast, truth, context.frames, context.actions):
            tensor.zero_()
        return torch.zeros(len(truth))


def test_a_metric_cannot_change_what_the_next_one_scores(tiny_data):
    def summary(*first):
        metrics = [*first, "moving_psnr", "action_use"]
        settings = tiny_recipe({"evaluation.metrics": metrics}).settings
        stream = open_for(settings, tiny_data)
        torch.manual_seed(0)
        strategy = scrambled("cpl-base", stream.shape, settings)
        scores = evaluator_for(strategy, stream.task_names, settings).score(stream.scored[0]).summary
        return scores["moving_psnr"], scores["action_use"]

    assert summary(f"{__name__}:Vandal") == summary()


class Undirected(api.Metric):
    pass


class Scalar(LastSeen):
    def __call__(self, forecast, truth, context):
        return forecast.mean()


class Infinite(LastSeen):
    def __call__(self, forecast, truth, context):
        return 1 / (forecast - context.frames[:, -1:]).abs().sum((2, 3, 4))


class Failing(LastSeen):
    def __call__(self, forecast, truth, context):
        return forecast.view(7)


class Argless(LastSeen):
    def __init__(self):
        pass


class Seeds(LastSeen):
    pass


class Escaping(LastSeen):
    name = "../up"


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("rmse", "no metric 'rmse'"),
        (Brightening, "subclass of cplvid.api.Metric"),
        (Undirected, "higher_is_better"),
        (Scalar, r"returns shape \(\)"),
        (Infinite, "NaN or infinity"),
        (Failing, r"trial batch: RuntimeError.*test_own_metrics.py, line"),
        (Argless, "takes the evaluation settings"),
        (Seeds, "another column's"),
        (Escaping, "small letters"),
    ],
)
def test_a_metric_that_cannot_work_is_refused_before_training(tiny_data, tmp_path, metric, message):
    overrides = TINY | {"evaluation.metrics": [metric]}
    with pytest.raises(UserError, match=message):
        api.run(
            "quickstart",
            "cpl-base",
            data=tiny_data,
            out=tmp_path / "out",
            overrides=overrides,
            device=CPU.type,
        )
    assert not (tmp_path / "out").exists()


class Deep(api.Metric):
    higher_is_better, deep = False, True

    def __call__(self, forecast, truth, context):
        return (forecast - truth).abs().mean((2, 3, 4))


@pytest.mark.parametrize("method", ["persistence", "cpl-base"])
@pytest.mark.slow
def test_a_deep_metric_can_wait_for_the_last_row_and_a_few_clips(tiny_data, tmp_path, method):
    keys = {
        "methods": [method],
        "evaluation.metrics": ["mae", f"{__name__}:Deep"],
        "evaluation.deep_clips": 2,
    }
    run_recipe(tiny_recipe(keys), tiny_data, tmp_path, CPU)
    scores, clips = (read_table(tmp_path / method / "seed0" / name) for name in (SCORES, CLIP_SCORES))
    assert scores["deep"].notna().tolist() == [False] * 6 + [True] * 3
    assert scores["mae"].notna().all()
    few = clips.dropna(subset="deep")
    assert len(few) == 3 * 2 < len(clips) / 3
    assert [*few["deep"]] == pytest.approx([*few["mae"]])
    assert [*scores["deep"][6:]] == pytest.approx([*few.groupby("task", sort=False)["mae"].mean()])
