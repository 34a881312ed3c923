"""What `tuned.yaml` remembers of the command that wrote it."""

import shutil
import sys

import pytest
import yaml
from builders import CPU, TINY, pushers_plan, written

from cplvid.core.errors import UserError
from cplvid.experiment import Experiment, load_recipe
from cplvid.tuning.request import Request, parse_grid
from cplvid.tuning.tuner import tune

RATE = "training.learning_rate"
KEYS = TINY | {"training.steps": 2, "evaluation.max_clips": 1, "methods": ["cpl-base"]}
MODULE = "from cplvid.api import Strategy\nclass Plain(Strategy): pass\n"


def tuned(recipe, data, out, keys=KEYS):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cplvid.tuning.tuner.save_figure", lambda figure, path: None)
        tune(Request(recipe, keys, parse_grid([f"{RATE}=0.002,0.016"]), None), data, out, CPU)
    return out / "tuned.yaml"


def planned(path, data=None, keys=None):
    return Experiment.of(load_recipe(path, {"methods": ["cpl-base"], **(keys or {})}), data, CPU).records[-1]


@pytest.fixture(scope="module")
def oak(tmp_path_factory):
    return written(pushers_plan(("oak",)), tmp_path_factory.mktemp("data") / "oak")


@pytest.fixture(scope="module")
def stored(oak, tmp_path_factory):
    return tuned("quickstart", oak, tmp_path_factory.mktemp("tuning"))


@pytest.fixture(params=["today's", "released"])
def path(request, stored, tmp_path, monkeypatch, tiny_data):
    """A copy, in a working folder whose usual place holds other data."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_data, tmp_path / "data" / load_recipe("quickstart").data)
    copy = shutil.copytree(stored.parent, tmp_path / "t") / stored.name
    if request.param == "released":
        keys = yaml.safe_load(copy.read_text())
        del keys["tuned_on"]
        copy.write_text("# Tuned on the validation data of 1 tasks\n" + yaml.safe_dump(keys))
    return copy


def test_it_runs_on_the_data_that_was_tuned_on_and_gives_way_to_set(path, oak, capsys):
    record = planned(path, keys={RATE: 0.123})
    assert (record.data.folder, record.settings.flat()[RATE]) == (str(oak), 0.123)
    assert (record.settings.budget, record.settings.context) == ("smoke", 4)
    assert "tuned on" not in capsys.readouterr().err


def test_other_data_or_another_budget_is_never_silent(path, oak, tiny_data, capsys):
    assert len(planned(path, tiny_data).data.tasks) == 3
    assert str(oak) in capsys.readouterr().err
    planned(path, keys={"budget": "demo"})
    assert "smoke" in capsys.readouterr().err


def test_data_that_has_moved_must_be_named(path, oak, tmp_path, capsys):
    moved = oak.rename(tmp_path / "moved")
    try:
        with pytest.raises(UserError, match="--data"):
            planned(path)
        assert planned(path, moved).data.tasks == ["oak"]
        assert "tuned on" not in capsys.readouterr().err
    finally:
        moved.rename(oak)


def test_a_file_that_is_cut_at_any_line_is_refused(stored, tmp_path):
    lines = stored.read_text().splitlines(keepends=True)
    for count in range(len(lines)):
        (cut := tmp_path / "tuned.yaml").write_text("".join(lines[:count]))
        with pytest.raises(UserError):
            load_recipe(cut)


@pytest.mark.slow
def test_a_module_beside_the_tuned_recipe_is_found_again(oak, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(before := sys.path))
    (tmp_path / "beside_a_recipe.py").write_text(MODULE)
    (recipe := tmp_path / "r.yaml").write_text("extends: quickstart")
    path = tuned(recipe, oak, tmp_path / "t", KEYS | (keys := {"methods": ["beside_a_recipe:Plain"]}))
    sys.path[:] = before
    del sys.modules["beside_a_recipe"]
    assert planned(path, keys=keys).name == "beside_a_recipe:Plain"
