"""A key that no method reads is refused, and one that is read in any way is not."""

import copy
import json
import sys

import pytest
from builders import CPU, TINY, run_recipe, tiny_recipe
from pydantic import BaseModel

from cplvid.config.options import noting_reads
from cplvid.core.errors import UserError
from cplvid.experiment import Experiment, load_recipe
from cplvid.tuning.request import Request, parse_grid
from cplvid.tuning.tuner import show_findings, tune

SMALL = {"training.steps": 1, "evaluation.max_clips": 1}
HEAD = """
from cplvid.api import AgentStrategy, Strategy

class Base(Strategy):
    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        self.options = settings.options
"""
AT_ONCE = """
class Mine(Base):
    search = {"options.pul": (1, 10)}

    def begin_task(self, task):
        self.options.get("pull", 0)
"""
ON_THE_LAST_TASK = """
class Mine(Base):
    def end_task(self, task):
        if task.index == 2:
            self.options.get("pull", 0)
"""
COMPOSED = """
class Mine(Base):
    def begin_task(self, task):
        self.options.get(f"pull{task.index}", 0)
"""
UNPACKED = """
class Mine(Base):
    def begin_task(self, task):
        self.configure(**self.options)

    def configure(self, pull=0):
        self.pull = pull
"""
IN_CONTROL = """
class Mine(AgentStrategy):
    def __init__(self, action_size, settings):
        super().__init__(action_size, settings)
        self.pull = settings.options.get("pull", 0)
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """Write a module, whose text then holds no key but its own."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("cplvid.tuning.tuner.save_figure", lambda figure, path: None)

    def write(text):
        (tmp_path / "with_options.py").write_text(HEAD + text)
        return "with_options:Mine"

    yield write
    sys.modules.pop("with_options", None)


def tuned(data, out, method, grid=(), keys=None):
    request = Request(
        "quickstart", TINY | SMALL | {"methods": [method]} | (keys or {}), parse_grid(grid), None
    )
    return tune(request, data, out, CPU)


class Config(BaseModel):
    pull: float = 0


@pytest.mark.parametrize(
    "use",
    [
        lambda options: options["pull"],
        lambda options: copy.deepcopy(options).pop("pull"),
        lambda options: {**options},
        lambda options: {"pull": 0} | options,
        lambda options: options | {"push": 0},
        lambda options: options.copy(),
        lambda options: Config(**options),
        Config.model_validate,
        copy.copy,
        dict,
        json.dumps,
    ],
)
def test_every_way_to_a_value_is_a_read(use):
    settings = tiny_recipe({"options.pull": 1}).settings
    with noting_reads() as read:
        copy.deepcopy(settings).flat()
        assert not read
        use(settings.options)
    assert read == {"pull"}


@pytest.mark.parametrize("grid", [[], ["options.pul=1,10"]])
def test_tune_refuses_a_misspelt_option_before_any_trial(mine, tiny_data, tmp_path, grid):
    with pytest.raises(UserError, match=r"options\.pul\b.*options\.pull"):
        tuned(tiny_data, tmp_path / "out", mine(AT_ONCE), grid)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_tune_searches_an_option_that_is_read_as_a_keyword(mine, tiny_data, tmp_path):
    findings = tuned(tiny_data, tmp_path, name := mine(UNPACKED), ["options.pull=1,10"], {"tasks": ["oak"]})
    assert len(findings.methods[name].trials) == 2


@pytest.mark.parametrize("place", ["--set", "entry", "recipe"])
def test_run_refuses_a_misspelt_option_before_training(mine, tiny_data, tmp_path, place):
    name, keys = mine(AT_ONCE), {"options.pul": 1}
    recipe = {"extends": "quickstart", "methods": [{"name": name, "set": keys if place == "entry" else {}}]}
    (path := tmp_path / "r.yaml").write_text(json.dumps(recipe | (keys if place == "recipe" else {})))
    with pytest.raises(UserError, match=r"options\.pul\b.*options\.pull"):
        Experiment.of(load_recipe(path, TINY | (keys if place == "--set" else {})), tiny_data, CPU)


def test_built_in_methods_take_a_recipes_options_but_none_from_the_command_line(tiny_data, tmp_path):
    (path := tmp_path / "r.yaml").write_text("extends: quickstart\noptions: {pull: 1}")
    assert Experiment.of(load_recipe(path, TINY | {"methods": ["svg"]}), tiny_data, CPU).records
    with pytest.raises(UserError, match=r"options\.pull"):
        Experiment.of(tiny_recipe({"methods": ["svg"], "options.pull": 1}), tiny_data, CPU)


def test_control_refuses_a_misspelt_option(mine):
    keys = {"budget": "smoke", "methods": [mine(IN_CONTROL)], "options": {"pull": 1, "pul": 1}}
    with pytest.raises(UserError, match=r"options\.pul\b.*options\.pull"):
        Experiment.of(load_recipe("control_quickstart", keys), None, CPU)


@pytest.mark.parametrize(
    ("text", "key"), [(ON_THE_LAST_TASK, "pull"), (COMPOSED, "pull2")], ids=["late", "composed"]
)
@pytest.mark.release
def test_an_option_that_is_read_late_runs(mine, tiny_data, tmp_path, text, key):
    run_recipe(tiny_recipe(SMALL | {"methods": [mine(text)], "options": {key: 1}}), tiny_data, tmp_path, CPU)
    assert json.loads((tmp_path / "with_options.Mine/seed0/run.json").read_text())["finished"]


@pytest.mark.release
def test_what_only_a_whole_run_shows_is_refused_after_one_seed_and_stays_so(mine, tiny_data, tmp_path):
    recipe = tiny_recipe(SMALL | {"methods": [mine(COMPOSED)], "options.pull7": 1, "seeds": [0, 1]})
    for _ in range(2):
        with pytest.raises(UserError, match=r"options\.pull7"):
            run_recipe(recipe, tiny_data, tmp_path, CPU)
    assert not (tmp_path / "with_options.Mine/seed1").exists()
    with pytest.raises(UserError, match=r"options\.pull7"):
        tuned(tiny_data, tmp_path / "t", "with_options:Mine", ["options.pull7=1"])


@pytest.mark.slow
def test_a_key_that_changes_no_score_has_no_best_value(mine, tiny_data, tmp_path, capsys):
    grid, keys = (
        ["training.momentum=0.1,0.5", "training.learning_rate=0.001,0.01"],
        {"tasks": ["oak"], "training.steps": 3},
    )
    findings = tuned(tiny_data, tmp_path, "cpl-base", grid, keys)  # Adam has no use for the momentum
    capsys.readouterr()
    show_findings(findings)
    assert "momentum" not in capsys.readouterr().out + (tmp_path / "tuned.yaml").read_text()
    assert list(findings.methods["cpl-base"].best_values) == ["training.learning_rate"]
