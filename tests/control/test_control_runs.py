import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from builders import CPU, read_results, report, run_recipe, same_state
from control_builders import TINY_CONTROL, control_recipe, needs_simulators, run_control, stop_at
from PIL import Image

from cplvid import api
from cplvid.config.control import ControlSettings
from cplvid.config.validation import change_settings
from cplvid.control.methods import METHODS, find_method
from cplvid.core.errors import UserError
from cplvid.evaluate import evaluate
from cplvid.experiment import load_recipe
from cplvid.records.examples import Showcase
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_scores, read_table, write_table
from cplvid.runner.checkpoint import Checkpoint

TABLE = load_recipe("dmc").methods


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "control #1 [é]"
    api.run("control_quickstart", TABLE, out=out, overrides=TINY_CONTROL, device="cpu")
    return out


def test_the_matrix_has_every_cell_and_is_the_mean_of_its_episodes(played):
    for method in ("random", *TABLE):
        folder = RunFolder.of(played, method, 0).path
        scores, each = read_scores(folder), read_table(folder / "episode_scores.csv")
        rows = ["ice"] if method in ("joint", "single") else ["oak", "ice"]
        assert scores[["after_task", "task", "episodes"]].values.tolist() == [
            [after, task, 2] for after in rows for task in ("oak", "ice")
        ]
        means = each.groupby(["after_task", "task"], sort=False)["return"].mean()
        assert scores["return"].tolist() == pytest.approx(means.tolist())


def test_the_leaderboard_comes_from_the_matrices(played):
    board = pd.read_csv(played / "leaderboard.csv", index_col="method")
    r = read_scores(played / "dreamer" / "seed0")["return"]
    assert board.loc["dreamer", "return"] == pytest.approx((r[2] + r[3]) / 2)
    assert board.loc["dreamer", "forgetting_return"] == pytest.approx(r[0] - r[2])
    assert board["return"].is_monotonic_decreasing
    assert board.loc["cpl-full", "optimiser_steps"] > board.loc["cpl-full", "real_steps"]
    assert board.loc[["dreamer", "cpl-full", "joint", "single"], "real_steps"].nunique() == 1
    assert board["success"].isna().all()


def test_every_method_plays_as_many_steps(played):
    for method in TABLE:
        curve = read_table(RunFolder.of(played, method, 0).learning_curve)
        assert curve.groupby("task")["steps"].max().to_dict() == {"oak": 24, "ice": 24}


@pytest.mark.parametrize(("single", "scaled"), [([20, 14], (0.5 + 1.5) / 2), ([20, 9], float("nan"))])
def test_returns_are_scaled_task_by_task(played, single, scaled):
    results = read_results(RunFolder.all_in(played))
    for method, returns in (("random", [10] * 4), ("single", single), ("dreamer", [0, 0, 15, 16])):
        results[method][0].scores["return"] = returns
    assert results["dreamer"][0].scaled_return(results) == pytest.approx(scaled, nan_ok=True)


@pytest.mark.slow
@pytest.mark.figures
def test_the_figures_are_drawn(tmp_path):
    api.run("control_quickstart", "cpl-full", out=tmp_path, overrides=TINY_CONTROL, device="cpu")
    pictures = ["heatmaps_return.png", "learning.png", "returns.png", "drift.png", "episodes.gif"]
    pictures += [f"cpl-full/seed0/{name}" for name in ("forecasts.png", "imagination.png", "replay.gif")]
    assert all(len(Image.open(tmp_path / name).convert("RGB").getcolors(2**24)) > 9 for name in pictures)


def test_the_footage_and_the_drift_are_recorded(played):
    shown = Showcase.read(RunFolder.of(played, "cpl-full", 0).showcase)
    assert (shown.imagined_then[0] != shown.imagined[0]).any()
    assert (shown.imagined_then[1] == shown.imagined[1]).all()  # the last task has only just been learned
    assert (shown.forecasts[:, :2] == 255).all()
    assert (shown.forecasts[:, 2:] != shown.truth[:, 2:]).any((2, 3, 4)).all()
    drift = read_table(RunFolder.of(played, "dreamer", 0).drift)
    assert (drift["reward"].nunique(), drift["predicted_reward"].nunique()) == (1, 2)


@pytest.mark.slow
def test_one_report_holds_both_kinds_and_is_rebuilt_from_what_it_keeps(played, finished, tmp_path):
    forecasting, control = report([finished, played], tmp_path)
    page = (control.folder / "index.html").read_text(encoding="utf-8")
    assert ("psnr" in forecasting.table, "return" in control.table) == (True, True)
    assert "cpl-full on ice" in page
    assert "Table 2: metaworld" in page
    shutil.rmtree(forecasting.folder)
    [again] = report([tmp_path], tmp_path)
    pd.testing.assert_frame_equal(again.table, control.table)
    assert again.figures == control.figures


@pytest.mark.parametrize("method", ["cpl-full", "curl-ewc", "single"])
def test_evaluate_repeats_the_scores_and_can_add_episodes(played, tmp_path, method):
    folder = RunFolder.of(played, method, 0).path
    evaluate(folder, out=tmp_path, assignments=["evaluation.episodes=4"], device="cpu")
    own, again = (read_table(one / "episode_scores.csv") for one in (folder, tmp_path))
    assert len(again) == 2 * len(own)
    assert again[again["episode"] < 2]["return"].tolist() == own["return"].tolist()


@pytest.mark.parametrize("method", ["cpl-full", "curl-ewc", "joint", "single"])
@pytest.mark.slow
def test_a_stopped_run_resumes_with_its_buffer_to_the_same_end(played, tmp_path, monkeypatch, method):
    steps = stop_at(monkeypatch, 10)
    with pytest.raises(KeyboardInterrupt):
        run_control(tmp_path, method)
    saved = Checkpoint.read(RunFolder.of(tmp_path, method, 0).checkpoint_in_progress).tensors
    assert saved["strategy/buffer.frames"].dtype == torch.uint8
    assert saved["strategy/buffer.frames"].any()
    runs = run_control(tmp_path, method), RunFolder.of(played, method, 0)
    assert len(steps) == 13
    ends = [Checkpoint.read(run.checkpoint_after(2)).tensors for run in runs]
    assert same_state(*ends)
    assert not ends[0]["strategy/buffer.frames"].numel()
    assert read_scores(runs[0].path).equals(read_scores(runs[1].path))


def test_the_buffer_stays_within_its_bound(tmp_path, monkeypatch):
    stop_at(monkeypatch, 6)
    with pytest.raises(KeyboardInterrupt):
        run_control(tmp_path, "dreamer", {"dreamer.buffer_frames": 12})
    saved = Checkpoint.read(RunFolder.of(tmp_path, "dreamer", 0).checkpoint_in_progress).tensors
    assert (saved["strategy/buffer.frames"].shape[:2], saved["strategy/buffer.added"]) == ((2, 5), 6)


@pytest.mark.parametrize(("below", "restarts"), [(0, 0), (1000, 2)])
@pytest.mark.slow
def test_a_run_whose_first_task_falls_short_restarts_and_says_so(played, tmp_path, below, restarts):
    run = run_control(tmp_path, "dreamer", {"restart": {"below": below, "limit": 2}})
    assert (run.read().restarts, run.read().finished) == (restarts, True)
    assert read_scores(run.path).equals(read_scores(played / "dreamer" / "seed0")) == (not restarts)


@pytest.mark.slow
def test_validation_has_other_starts_and_seeds_have_other_orders(played, tmp_path):
    run = run_control(tmp_path / "val", "random", {"split": "val"})
    assert not set(read_scores(run.path)["return"]) & set(read_scores(played / "random" / "seed0")["return"])
    shuffled = {"shuffle_tasks": True, "seeds": [0, 1]}
    board = api.run("control_quickstart", "dreamer", out=tmp_path, overrides=TINY_CONTROL | shuffled)
    assert board["seeds"].tolist() == [2, 2]
    assert len({tuple(run.read().data.tasks) for run in RunFolder.all_in(tmp_path)}) == 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"methods": ["svg"]}, "no control method 'svg'"),
        ({"methods": ["cpl-epsilon-2"]}, "no control method"),
        ({"tasks": ["oka"]}, "Did you mean 'oak'"),
        ({"dreamer.lenght": 3}, "Did you mean 'dreamer.length'"),
        ({"dreamer.length": 50}, "must be 5 or less"),
        ({"dreamer.vision": "convolutions"}, "frame_size of 64"),
        ({"frame_size": 20}, "multiple of 8"),
        ({"methods": ["curl"], "curl.layers": 9}, "Lower curl.layers"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        run_recipe(control_recipe(overrides), None, tmp_path, CPU)
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_the_two_kinds_are_not_mixed_up(finished, tmp_path):
    with pytest.raises(UserError, match="takes no --data"):
        api.run("control_quickstart", data=tmp_path)
    with pytest.raises(UserError, match="is a control recipe"):
        api.stream("dmc")
    shutil.copytree(finished / "joint", tmp_path / "joint")
    with pytest.raises(UserError, match="one is a forecasting run"):
        run_control(tmp_path, "joint")


def test_divergence_stops_the_run(tmp_path):
    with pytest.raises(UserError, match="Training diverged"):
        run_control(tmp_path, "dreamer", {"experience.reward_scale": 1e30})


def test_a_damaged_matrix_is_refused(played, tmp_path):
    shutil.copytree(played / "random", tmp_path / "random")
    write_table(
        read_scores(folder := tmp_path / "random" / "seed0").assign(**{"return": None}), folder / "scores.csv"
    )
    with pytest.raises(UserError, match="whole matrix"):
        read_results([RunFolder(folder)])


@needs_simulators
@pytest.mark.parametrize("recipe", ["dmc", pytest.param("metaworld", marks=pytest.mark.release)])
@pytest.mark.slow
def test_a_real_stream_runs_through_its_four_tasks(tmp_path, recipe):
    short = {"budget": "smoke", "experience.steps": 8, "evaluation.episodes": 1, "cpl.every": 1}
    board = api.run(recipe, "cpl-full", out=tmp_path, overrides=short)
    scores = read_scores(tmp_path / "cpl-full" / "seed0")
    assert (len(scores), (scores["return"] > 0).sum() > 8) == (16, True)
    assert board["success"].notna().all() == (tmp_path / "heatmaps_success.png").exists() == (recipe != "dmc")


@pytest.mark.parametrize("budget", ["smoke", "demo", "fast", "paper"])
@pytest.mark.parametrize(
    "name", ["control_quickstart", "dmc", "metaworld", "table4", "dmc_epsilon", "dmc_orders"]
)
@pytest.mark.slow
def test_every_recipe_builds_its_methods_at_every_budget(name, budget):
    recipe = load_recipe(name, {"budget": budget})
    with torch.device("meta"):
        assert all(find_method(method).build(2, recipe.settings).trainable() for method in recipe.methods)


def test_the_docs_list_every_method():
    page = (Path(__file__).parents[2] / "docs" / "control.md").read_text(encoding="utf-8")
    assert [name for name in METHODS if f"`{name}`" not in page] == []


def test_a_recipes_keys_win_over_its_parents_budget_and_an_episode_has_its_suites_length(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("extends: dmc\nenvironment: {action_repeat: 3}")
    environment = load_recipe(path).settings.environment
    assert (environment.action_repeat, environment.together, environment.episode_steps) == (3, 4, 1000)
    path.write_text("kind: control\ndata: metaworld\nmethods: [curl]")
    assert load_recipe(path).settings.environment.episode_steps == 500
    for rest in ("", "experience.steps: 5"):
        path.write_text(f"data: dmc\nmethods: [curl]\n{rest}")
        with pytest.raises(UserError, match="`kind: control`"):
            load_recipe(path)


def test_only_the_methods_that_read_a_section_must_agree_on_it(played):
    for key, reader in (("generator.kl_weight", "cpl-full"), ("ewc.curl_weight", "curl-ewc")):
        records = [RunFolder.of(played, method, 0).read(ControlSettings) for method in ("dreamer", reader)]
        others = [
            one.model_copy(update={"settings": change_settings(one.settings, {key: 3})}) for one in records
        ]
        assert [len(one.differences(other)) for one, other in zip(records, others, strict=True)] == [0, 1]
