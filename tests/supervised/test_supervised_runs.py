"""The supervised problems, from a recipe to a report."""

import shutil

import pandas as pd
import pytest
import torch
from builders import CPU, report, rescored, written
from supervised_builders import SMALL_IMAGES, class_folders, run_supervised
from torch.nn import functional as F

from cplvid.config.supervised import NetworkSettings
from cplvid.core.errors import UserError
from cplvid.core.files import bundled
from cplvid.experiment import load_recipe
from cplvid.ingest.sources.dispatch import plan_for
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_scores, read_table
from cplvid.runner import runner
from cplvid.supervised.learner import SupervisedLearner
from cplvid.supervised.loop import TaskLoop
from cplvid.supervised.methods import find_method
from cplvid.supervised.networks import augmented, main_network
from cplvid.supervised.problems import Points, open_problem
from cplvid.supervised.scoring import task_scores
from cplvid.supervised.solver import Solver

RECIPES = ["posterior_regression", "posterior_modes", "split_cifar10"]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    root = tmp_path_factory.mktemp("cifar")
    classes = ["airplane", "automobile", "bird", "cat", "deer", "dog"]
    return written(plan_for("cifar10", class_folders(root / "source"), classes), root / "data")


@pytest.fixture(scope="module")
def table_1(images, tmp_path_factory):
    return run_supervised("split_cifar10", tmp_path_factory.mktemp("table"), SMALL_IMAGES, images)


def board(out):
    return read_table(out / "leaderboard.csv").set_index("method")


def learner_for(recipe, method, overrides=None, data=None):
    resolved = load_recipe(recipe, overrides)
    problem = open_problem(resolved.data, data, resolved.settings, 0)
    return SupervisedLearner(find_method(method), problem, resolved.settings, 0, CPU)


@pytest.mark.parametrize("budget", ["smoke", "demo", "fast", "paper"])
@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_loads_at_every_budget(name, budget):
    assert load_recipe(name, {"budget": budget}).settings.budget == budget


def test_the_toy_problems_are_the_published_ones():
    settings = load_recipe("posterior_modes").settings
    curves, modes = (open_problem(name, None, settings, 0) for name in ("regression", "modes"))
    assert [*map(len, curves.training + modes.training + modes.scored)] == [20] * 6 + [200] * 3
    x = torch.stack([points.inputs[:, 0] for points in curves.scored])
    truth = torch.stack([(x[0] + 3) ** 3, 2 * x[1] ** 2 - 1, -((x[2] - 3) ** 3)])
    assert (torch.stack([one.targets for one in curves.scored]) - truth).std() == pytest.approx(0.05, rel=0.1)
    assert torch.stack(x.aminmax(dim=1), 1).round().tolist() == [[-4, -2], [-1, 1], [2, 4]]
    first, last = modes.scored[0], modes.scored[2]
    assert first.inputs[first.targets == 0].mean(0).tolist() == pytest.approx([2.5, 4.33], abs=0.06)
    assert last.inputs[last.targets == 0].mean(0).tolist() == pytest.approx([-5, 0], abs=0.06)
    assert last.inputs[last.targets == 0].std(0).tolist() == pytest.approx([0.2, 0.2], abs=0.04)


def test_the_regressions_points_are_fixed_unless_each_seed_is_to_draw_its_own():
    def lowest(seed, overrides=None):
        settings = load_recipe("posterior_regression", overrides).settings
        return float(open_problem("regression", None, settings, seed).training[1].inputs.min())

    assert lowest(0) == lowest(1) == pytest.approx(-0.95883, abs=1e-5)
    assert lowest(0, {"data_seed": None}) != lowest(1, {"data_seed": None})


def test_the_paper_network_is_resnet_32():
    network = main_network(
        (3, 32, 32), 10, load_recipe("split_cifar10", {"budget": "paper"}).settings.network
    )
    assert sum(isinstance(one, torch.nn.Conv2d | torch.nn.Linear) for one in network.modules()) == 32
    assert sum(weight.numel() for weight in network.parameters()) == 464_154


def test_with_onednn_the_resnet_trains_in_bf16_and_scores_in_fp32(monkeypatch):
    torch.manual_seed(0)
    network = main_network((3, 8, 8), 2, NetworkSettings(widths=[4, 8], blocks=2))
    images = torch.randint(256, (16, 3, 8, 8), dtype=torch.uint8)

    def outputs(training, onednn):
        monkeypatch.setattr("cplvid.supervised.networks.uses_onednn", lambda: onednn)
        return network.train(training)(images)

    rounded, plain = outputs(True, True), outputs(True, False)
    assert rounded.dtype == torch.float32 and 0 < (rounded - plain).abs().max() < 0.05
    assert torch.equal(outputs(False, True), outputs(False, False))


def test_augmentation_shifts_and_flips_each_image_alone():
    image = torch.randint(1, 256, (3, 32, 32), dtype=torch.uint8)
    crops = [F.pad(image, (4,) * 4)[:, y : y + 32, x : x + 32] for y in range(9) for x in range(9)]
    allowed = torch.stack([*crops, *(crop.flip(-1) for crop in crops)])
    matches = (augmented(image.expand(40, -1, -1, -1))[:, None] == allowed).flatten(2).all(2)
    found = matches.float().argmax(1)
    assert matches.any(1).all() and len(found.unique()) > 25 and 10 < (found >= 81).sum() < 30


def test_an_inferred_answer_is_right_only_with_the_right_task():
    class Scripted(Solver):
        def outputs(self, inputs, seen, seed):
            return F.one_hot(torch.tensor([[0, 1, 0, 1], [0, 1, 0, 0]]))[:, None].float()

        def infer_task(self, outputs, criterion):
            return torch.tensor([1, 0, 0, 1])

    settings = load_recipe("posterior_modes").settings
    solver = Scripted(open_problem("modes", None, settings, 0), settings)
    solver.criteria = ["entropy"]
    scores = task_scores(solver, Points(torch.zeros(4, 2), torch.tensor([0, 1, 0, 1])), 1, 2, 0)
    assert scores == {"examples": 4, "tgiven": 75, "tinfer": 25, "task_accuracy": 0.5}


def test_table_1_has_the_published_rows_and_columns(table_1):
    ours, theirs = board(table_1), pd.read_csv(bundled("leaderboard") / "published_posterior.csv")
    theirs = theirs.set_index(theirs["method"].str.lower())
    assert {*ours.index} == {*theirs.index, "chance"} and not ours["partial"].any()
    for column in ("tgiven_during", "tgiven_final", "tinfer_final"):
        assert list(ours.loc[theirs.index, column].isna()) == list(theirs[column].isna())
    assert list(ours.loc["chance", ["tgiven_final", "tinfer_final"]]) == pytest.approx([50, 100 / 6])
    matrix = read_scores(table_1 / "pr-dirac/seed0").pivot(
        index="after_task", columns="task", values="tgiven"
    )
    assert ours.loc["pr-dirac", "tgiven_during"] == pytest.approx(matrix.to_numpy().trace() / 3)
    assert ours.loc["pr-dirac", "tgiven_final"] == pytest.approx(matrix.iloc[-1].mean())
    page = (table_1 / "index.html").read_text(encoding="utf-8")
    assert page.index("Reported in that paper") < page.index("61.90")


def test_batch_wise_inference_shares_a_training_and_stands_apart(table_1):
    ours, (plain, batched) = (
        board(table_1),
        (RunFolder.of(table_1, f"pr-explicit{end}", 0) for end in ("", "-bw")),
    )
    assert plain.checkpoint_after(1).read_bytes() == batched.checkpoint_after(1).read_bytes()
    assert read_scores(plain.path)["tgiven"].equals(read_scores(batched.path)["tgiven"])
    assert ours.index[-1] == "pr-explicit-bw" and list(ours["batch_wise"]) == [False] * 7 + [True]
    assert "pr-explicit-bw" not in (table_1 / "comparisons.csv").read_text()
    assert (read_scores(batched.path)["task_accuracy"].dropna() * 3).round(6).isin([0, 1, 2, 3]).all()


def test_a_variant_takes_the_training_of_the_entry_that_has_its_settings(tmp_path, monkeypatch):
    begun, begin = [], SupervisedLearner.begin
    monkeypatch.setattr(SupervisedLearner, "begin", lambda *one: (begun.append(one[0].state), begin(*one)))
    own = {"set": {"explicit.beta": 3}}
    entries = [{"name": f"pr-explicit{end}", "as": f"firm{end}", **own} for end in ("-bw", "")]
    run_supervised("posterior_modes", tmp_path, {"methods": ["pr-explicit", *entries], "seeds": [0]})
    assert begun and not any(solver.batch_wise for solver in begun)
    usual, firm, batched = (
        RunFolder.of(tmp_path, name, 0).checkpoint_after(3).read_bytes()
        for name in ("pr-explicit", "firm", "firm-bw")
    )
    assert usual != firm == batched


def test_a_coreset_is_held_out_and_fine_tunes_a_copy():
    learner = learner_for("posterior_modes", "pr-explicit-cs", {"budget": "smoke"})
    for segment in learner.schedule:
        learner.begin(segment)
        trained_on = learner.loop(segment).points.inputs
        learner.end(segment)
        kept = learner.state.coreset.inputs[-4:]
        assert len(trained_on) == 16 and len(torch.cat([trained_on, kept]).unique(dim=0)) == 20
    assert learner.final_solver().network.posterior.hypernetwork().any()
    assert not learner.state.network.posterior.hypernetwork().any()


@pytest.mark.parametrize(("method", "penalty"), [("ewc-growing", "ewc"), ("exp-replay", "replay")])
def test_a_baselines_softmax_grows_and_its_penalty_has_a_gradient(method, penalty):
    learner = learner_for("posterior_modes", method, {"budget": "smoke"})
    first, second, _ = learner.schedule
    learner.begin(first)
    learner.loop(first).step(0)
    learner.end(first)
    head = learner.state.network[-1].weight
    assert head.grad.any(1).tolist() == [True] * 2 + [False] * 4
    learner.loop(second).step(0)
    loss = learner.state(learner.points(second), 1, 20)[penalty]
    assert loss > 0 and torch.autograd.grad(loss, head)[0].any()


@pytest.mark.parametrize("method", ["pr-explicit-cs", "pr-implicit", "ewc-growing", "exp-replay"])
@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_weights(table_1, images, tmp_path, monkeypatch, method):
    step = TaskLoop.step

    def stopping(loop, number):
        if (loop.index, number) == (1, 2):
            raise KeyboardInterrupt
        return step(loop, number)

    overrides = SMALL_IMAGES | {"methods": [method]}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(runner, "CHECKPOINT_SECONDS", 0)
        patch.setattr(TaskLoop, "step", stopping)
        run_supervised("split_cifar10", tmp_path, overrides, images)
    resumed, whole = (RunFolder.of(out, method, 0) for out in (tmp_path, table_1))
    assert resumed.checkpoint_in_progress.exists()
    run_supervised("split_cifar10", tmp_path, overrides, images)
    saved = [runner.Checkpoint.read(run.checkpoint_after(3)).tensors for run in (resumed, whole)]
    torch.testing.assert_close(*saved, rtol=0, atol=0)
    assert read_scores(resumed.path).equals(read_scores(whole.path))


def test_evaluate_repeats_the_scores_or_takes_another_criterion(table_1, tmp_path):
    run = RunFolder.of(table_1, "pr-explicit-cs", 0)
    assert read_scores(rescored(run, CPU, out=tmp_path / "same")).equals(read_scores(run.path))
    other = rescored(run, CPU, out=tmp_path / "other", overrides={"evaluation.criterion": "agreement"})
    assert read_scores(other)["tinfer"].equals(read_scores(run.path)["tinfer_by_agreement"])


@pytest.mark.slow
def test_regression_is_ranked_lowest_first_and_meta_replay_fits_both_curves(tmp_path):
    brief = {"epochs": 400}
    overrides = {"budget": "fast", "tasks": ["left", "right"], "explicit": brief, "prior_focused": brief}
    ours = board(run_supervised("posterior_regression", tmp_path, overrides))
    assert ours.index[0] == "pr-explicit" and ours["tinfer_final"].is_monotonic_increasing
    assert ours.loc["pr-explicit", "tgiven_final"] < ours.loc["chance", "tgiven_final"] / 2
    assert (tmp_path / "fits.png").exists()


@pytest.mark.slow
@pytest.mark.figures
def test_a_report_keeps_what_rebuilds_its_figures(tmp_path):
    modes = run_supervised("posterior_modes", tmp_path / "modes", {"methods": ["pr-explicit"]})
    [kept] = report([modes], out := tmp_path / "report")
    shutil.rmtree(modes)
    drawn = (figure := kept.folder / "entropy.png").read_bytes()
    figure.unlink()
    report([out], out)
    assert figure.read_bytes() == drawn


@pytest.mark.slow
def test_a_report_holds_both_kinds_and_no_path_of_the_data(table_1, finished, tmp_path):
    boards = report([table_1, finished], tmp_path)
    assert [one.reference.record.kind for one in boards] == ["posterior", "forecasting"]
    assert str(tmp_path.parent) not in (boards[0].folder / "scores/chance/seed0/run.json").read_text()


@pytest.mark.parametrize(
    ("recipe", "overrides", "message"),
    [
        ("posterior_regression", {"methods": ["pr-dirac"]}, "Dirac has none"),
        ("posterior_regression", {"methods": ["exp-replay"]}, "for classification"),
        ("posterior_regression", {"evaluation.criterion": "entropy"}, "is spread"),
        ("posterior_modes", {"methods": ["prior-focused"]}, "for regression"),
        ("posterior_modes", {"methods": ["cpl-full"]}, "no method 'cpl-full'"),
        ("posterior_modes", {"methods": ["pr-dirac-cs"], "coreset.examples": 20}, "only 20 examples"),
        ("posterior_modes", {"tasks": ["left"]}, "no task 'left'"),
        ("posterior_modes", {"data": "kth"}, "not 'kth'"),
        ("posterior_modes", {"training.augment": True}, "for images"),
        ("posterior_modes", {"implicit.divergence": "wasserstein"}, "compares Gaussians"),
        ("posterior_modes", {"explicit.bta": 1}, "Did you mean 'explicit.beta'"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, recipe, overrides, message):
    with pytest.raises(UserError, match=message):
        run_supervised(recipe, tmp_path, overrides)
    assert not any(tmp_path.iterdir())


def test_data_of_another_kind_is_refused(tiny_data, tmp_path):
    with pytest.raises(UserError, match="holds pushers"):
        run_supervised("split_cifar10", tmp_path, data=tiny_data)
    with pytest.raises(UserError, match="takes no --data"):
        run_supervised("posterior_modes", tmp_path, data=tiny_data)
