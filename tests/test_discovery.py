"""`list`, `--version` and `run --dry-run`."""

import subprocess
import sys
from importlib.metadata import version

import pytest
from builders import TINY, set_options

from cplvid.config.recipe_files import bundled_recipes
from cplvid.experiment import KINDS, load_recipe
from cplvid.forecasting.catalogue import METRICS, MODELS, STRATEGIES
from cplvid.ingest.sources.catalogue import SOURCES

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from cplvid.cli import main; main()"


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["--help"], "prepare"),
        (["run", "--help"], "dry"),
        (["list"], "cpl-plus"),
        (["--version"], version("cplvid")),
    ],
)
def test_these_answer_without_torch(arguments, text):
    assert text in subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, *arguments], text=True)


@pytest.mark.parametrize(
    ("subject", "names"),
    [
        ("recipes", bundled_recipes()),
        ("methods", [name for kind in KINDS.values() for name in kind.benchmark.methods]),
        ("models", MODELS),
        ("strategies", STRATEGIES),
        ("metrics", METRICS),
        ("data", SOURCES),
    ],
)
def test_list_describes_each_name_in_a_line(cplvid, subject, names):
    lines = [line.split() for line in cplvid("list", subject)[1].splitlines() if line.startswith(" ")]
    assert [words[0] for words in lines] == list(names)
    assert min(map(len, lines)) > 2


def test_a_dry_run_needs_no_data_writes_nothing_and_prints_a_recipe(cplvid, tmp_path):
    methods = "methods=[joint, {name: svg, as: mine, set: {training.steps: 60, training.batch_size: 12}}]"
    status, printed, _ = cplvid(
        "run",
        "kth",
        "--dry-run",
        "--seeds=0,1",
        "--set",
        methods,
        "--set=tasks=[boxing, running]",
    )
    assert not status and not list(tmp_path.iterdir())
    assert "joint: boxing+running 240; scored after the last" in printed
    assert "mine: boxing 60, running 60; scored after each" in printed
    assert "6 runs of at most 720 steps" in printed
    (tmp_path / "again.yaml").write_text(printed)
    again = load_recipe(tmp_path / "again.yaml")
    assert (again.methods, again.entries[1].settings.training.steps, again.settings.context) == (
        ["joint", "mine"],
        60,
        10,
    )


def test_a_dry_run_with_data_checks_it(cplvid, tiny_data, finished, tmp_path):
    assert (
        "oak 6, ice 6, felt 6"
        in cplvid("run", "quickstart", "--dry-run", "--data", tiny_data, *set_options(TINY))[1]
    )
    assert (
        "never enlarged"
        in cplvid("run", "quickstart", "--dry-run", "--data", tiny_data, "--set=frame_size=400")[2]
    )
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("recipe", "line"),
    [
        ("control_quickstart", "random: oak 0,"),
        ("control_quickstart", "updates in all"),
        ("posterior_regression", "chance: left 0,"),
    ],
)
def test_every_kind_has_a_dry_run(cplvid, tmp_path, recipe, line):
    assert line in cplvid("run", recipe, "--dry-run", "--budget=smoke")[1]
    assert not list(tmp_path.iterdir())
