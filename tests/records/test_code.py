"""Runs record the code that made them, and a row holds one code unless the user allows more."""

import importlib
import linecache
import runpy
import sys
import types

import pytest
from builders import TINY, report

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.core.sources import digest, plugin_hash
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.records.code import Code
from cplvid.records.revisions import REVISIONS, revisions_of
from cplvid.records.run import RunFolder

MINE = """\
import torch
from cplvid import api
from own_parts import gains

SHIFT = 0.0


class Net(api.Forecaster):
    def __init__(self, shape, settings):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.zeros(()))

    def forward(self, frames, actions, task, horizon, noise, targets=None, progress=0.0):
        forecast = frames[:, -1:].expand(-1, horizon, -1, -1, -1) * gains.GAIN + SHIFT + self.bias
        losses = {} if targets is None else {"error": (forecast - targets).square().mean()}
        return api.Rollout(forecast, losses)


class Error(api.Metric):
    higher_is_better = False

    def __call__(self, forecast, truth, context):
        return (forecast - truth).abs().mean(dim=(2, 3, 4))


if __name__ == "__main__":
    print("seeds", [0])
"""
FILES = {
    "own_net.py": MINE,
    "own_parts/gains.py": "from .deep import GAIN\n",
    "own_parts/deep.py": "GAIN = 1.0\n",
}
NET = "own_net:Net"


def forget_modules():
    importlib.invalidate_caches()
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Write the plug-in. Return a function that edits one of its files, as between two commands."""
    (tmp_path / "own_parts").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def replace(old="SHIFT = 0.0", new="SHIFT = 0.1", name="own_net.py"):
        text = (tmp_path / name).read_text()
        assert old in text
        (tmp_path / name).write_bytes(text.replace(old, new).encode())
        forget_modules()

    yield replace
    forget_modules()


@pytest.fixture
def run(tiny_data, tmp_path):
    def start(*seeds, out="out", method=NET, keys=None, **options):
        keys = TINY | {"seeds": list(seeds), "tasks": ["oak"], "training.steps": 2} | (keys or {})
        table = api.run(
            "quickstart", method, data=tiny_data, out=tmp_path / out, overrides=keys, device="cpu", **options
        )
        return table.set_index("method").loc[method]

    return start


@pytest.mark.parametrize(
    ("old", "new", "name", "counts"),
    [
        ("SHIFT = 0.0", "SHIFT = 0.1", "own_net.py", True),
        ("square()", "abs()", "own_net.py", True),
        ("if __name__", "Net.stochastic = True\nif __name__", "own_net.py", True),
        ("1.0", "0.9", "own_parts/deep.py", True),
        ("\n", "\r\n", "own_net.py", False),
        ("import torch\n", "\ufeff# My model.\nimport math\nimport torch\n", "own_net.py", False),
        ("abs()", "square()", "own_net.py", False),
        ("[0]", "[0, 1]", "own_net.py", False),
    ],
)
def test_the_hash_follows_what_the_class_is_made_of(edit, old, new, name, counts):
    before = plugin_hash(NET)
    edit(old, new, name)
    assert (plugin_hash(NET) != before) == counts


def test_the_hash_is_of_the_code_that_is_loaded(edit, tmp_path):
    before = plugin_hash(NET)
    (tmp_path / "own_net.py").write_text(MINE.replace("0.0", "0.5"))
    assert plugin_hash(NET) == before


def test_a_script_can_change_its_seeds_but_not_its_class(tmp_path):
    def hash_with(gain, seeds):
        (script := tmp_path / "train.py").write_text(
            f"from cplvid.core.sources import plugin_hash\nGAIN = {gain}\nseeds = {seeds}\n"
            "class Net:\n    gain = GAIN\nfound = plugin_hash('__main__:Net')"
        )
        return runpy.run_path(str(script), run_name="__main__")["found"]

    assert hash_with(1, [0]) == hash_with(1, [0, 1]) != hash_with(2, [0])


NOTEBOOK = """\
import torch
CONFIG, shift, LOG, seed = {"gain": 11}, 12, [], 0
def up(x): return x + 13
class Base(torch.nn.Module):
    def __init__(self): super().__init__(); self.size = 14
class Net(Base):
    sizes = (15, 1)
    @torch.no_grad()
    def go(self, x, *, by=16):
        LOG.append(by)
        self.seed = [up(one) for one in x]
        return x.relu() * CONFIG["gain"] + shift
    @staticmethod
    def a(): return 17
    @classmethod
    def b(cls): return 18
    @property
    def c(self): return 19
"""


@pytest.fixture
def notebook(monkeypatch):
    """Return a function that runs a cell and keeps its source as IPython does, and hashes the class."""
    monkeypatch.setitem(sys.modules, "notebook", module := types.ModuleType("notebook"))

    def run_cell(cell):
        name = f"<cell {hash(cell)}>"
        monkeypatch.setitem(linecache.cache, name, (len(cell), None, cell.splitlines(keepends=True), name))
        exec(compile(cell, name, "exec"), vars(module))
        return plugin_hash("notebook:Net")

    return run_cell


def test_any_edit_in_a_notebook_counts(notebook):
    before = notebook(NOTEBOOK)
    assert notebook(f"\n\nother = 5\n{NOTEBOOK}") == before
    edits = [*((str(number), "99") for number in range(11, 20)), ("relu", "tanh")]
    assert [old for old, new in edits if notebook(NOTEBOOK.replace(old, new)) == before] == []


def test_another_cell_counts_if_it_changes_what_the_class_reads(notebook):
    before = notebook(NOTEBOOK)
    assert notebook("import copy; seed = 1; copy.deepcopy(Net()).go(torch.ones(1))") == before
    cells = ("shift = 0", "CONFIG['gain'] = 0", "def up(x): return x")
    assert len({before, *map(notebook, cells)}) == 4


@pytest.mark.slow
def test_a_notebooks_run_of_format_9_gains_a_seed_unchecked(notebook, run, tmp_path, capsys):
    notebook(cell := MINE.replace("from own_parts import gains", "").replace("gains.GAIN", "1"))
    run(0, method="notebook:Net")
    old = Code(version="0.1.0", source="whole package", plugins={"notebook:Net": "bytecode"})
    RunFolder.of(tmp_path / "out", "notebook:Net", 0).update(code=[old])
    assert run(1, method="notebook:Net")["seeds"] == 2
    assert "cannot be checked" in capsys.readouterr().err
    notebook(cell.replace("SHIFT = 0.0", "SHIFT = 0.1"))
    with pytest.raises(UserError, match="notebook:Net differs"):
        run(2, method="notebook:Net")


def test_an_edited_plugin_joins_its_row_only_when_told_to(edit, run, tmp_path, capsys):
    first = run(0)["source_code"]
    assert f"{NET} {plugin_hash(NET)[:7]}" in first
    edit()
    for seeds in ([1], [0], [0, 1]):
        with pytest.raises(UserError, match=f"the source of {NET} differs.*--mix-code"):
            run(*seeds)
    assert not RunFolder.of(tmp_path / "out", NET, 1).exists()
    mixed = run(1, mix_code=True)
    assert mixed["seeds"] == 2 and first in mixed["source_code"].split("; ")
    assert "mixes code" in (tmp_path / "out/index.html").read_text()
    assert run(2)["seeds"] == 3  # that mixture was allowed
    edit("SHIFT = 0.1", "SHIFT = 0.2")
    with pytest.raises(UserError, match="other code"):
        run(0, overwrite=True)
    assert ";" not in run(0, 1, 2, overwrite=True)["source_code"]


def test_an_edited_plugin_resumes_only_when_told_to(edit, run, monkeypatch):
    with monkeypatch.context() as stopping, pytest.raises(AttributeError, match="train"):
        stopping.delattr("cplvid.runner.runner.Runner.train")
        run(0)
    edit()
    with pytest.raises(UserError, match="other code"):
        run(0)
    assert run(0, mix_code=True)["source_code"].count(NET) == 2


def upgrade(monkeypatch):
    monkeypatch.setattr("cplvid.records.code.version", lambda package: "9.0")


def versions(tmp_path, method, seed=0):
    return [code.version for code in RunFolder.of(tmp_path / "out", method, seed).read().code]


def test_a_run_resumes_and_gains_seeds_after_an_upgrade(run, monkeypatch, tmp_path, capsys):
    before = Code.of()
    with monkeypatch.context() as stopping, pytest.raises(AttributeError, match="train"):
        stopping.delattr("cplvid.runner.runner.Runner.train")
        run(0, method="cpl-base")
    upgrade(monkeypatch)
    assert before.same_release(before) and not before.same_release(Code.of())
    assert run(0, 1, method="cpl-base")["seeds"] == 2
    assert [versions(tmp_path, "cpl-base", seed) for seed in (0, 1)] == [[before.version, "9.0"], ["9.0"]]
    assert "mixes" not in capsys.readouterr().out


def test_a_revision_keeps_finished_runs_and_adds_no_seed_unasked(run, monkeypatch, capsys):
    before = run(0, method="cpl-base-ewc")
    monkeypatch.setitem(REVISIONS, "forecasting/ewc", 99)
    assert run(0, method="cpl-base-ewc").equals(before)
    assert "forecasting/ewc" in capsys.readouterr().err
    with pytest.raises(UserError, match="forecasting/ewc"):
        run(1, method="cpl-base-ewc")
    assert run(1, method="cpl-base-ewc", mix_code=True)["seeds"] == 2


def test_a_revision_applies_to_the_runs_of_its_kind_that_have_its_part(monkeypatch):
    keys = ("control", "control/ewc", "forecasting/der++", "forecasting/ewc", "forecasting/replay")
    monkeypatch.setattr("cplvid.records.revisions.REVISIONS", dict.fromkeys(keys, 1))
    assert [*revisions_of("control", "dreamer", "finetune")] == ["control"]
    assert [*revisions_of("forecasting", "svg", "der+++ewc")] == ["forecasting/der++", "forecasting/ewc"]
    assert not revisions_of("forecasting", "mixture", "clip-replay")


@pytest.mark.slow
def test_training_is_taken_over_after_an_upgrade_but_not_after_a_revision(run, monkeypatch, tmp_path):
    run(0, method="cpl-full")
    upgrade(monkeypatch)
    monkeypatch.delattr(TrainingLoop, "step")
    run(0, method="cpl-full-random")
    assert versions(tmp_path, "cpl-full-random") == ["9.0", *versions(tmp_path, "cpl-full")]
    monkeypatch.setitem(REVISIONS, "forecasting", 99)
    with pytest.raises(AttributeError, match="step"):
        run(0, method="cpl-full-random", overwrite=True)


@pytest.mark.slow
def test_a_mixture_that_format_9_allowed_is_still_ranked(edit, run, tmp_path):
    run(0, 1)
    made = [Code(version="0.1.0", source="package", plugins={NET: source}) for source in ("one", "other")]
    for seed, code in enumerate(made):
        keys = [digest(["package", source])[:12] for source in ("one", "other")] if seed else []
        RunFolder.of(tmp_path / "out", NET, seed).update(code=[code], mixed_with=keys)
    [board] = report([tmp_path / "out"], tmp_path / "report")
    assert board.table.set_index("method")["seeds"][NET] == 2


@pytest.mark.slow
def test_report_averages_other_code_only_when_told_to(edit, run, cplvid, tmp_path, capsys):
    def seeds(sources):
        [board] = report(sources, tmp_path / "report")
        return board.table.set_index("method")["seeds"][NET]

    run(0, out="one")
    edit()
    run(1, out="two")
    assert seeds([tmp_path / "one", tmp_path / "two"]) == 1
    assert f"is not ranked: the source of {NET} differs" in capsys.readouterr().err
    status, printed, _ = cplvid("report", "two", "--out", "report", "--mix-code")
    assert status == 0 and f"{NET} mixes runs of different code" in printed
    assert seeds([tmp_path / "report"]) == 2


def test_scores_of_an_edited_metric_are_not_ranked_with_the_old(edit, run, capsys):
    keys = {"evaluation.metrics": ["own_net:Error"]}
    run(0, method="persistence", keys=keys)
    edit("abs()", "square()")
    assert run(1, method="persistence", keys=keys)["seeds"] == 1
    assert "is not ranked: the hash of the metric error was" in capsys.readouterr().err


@pytest.mark.slow
def test_evaluate_and_predict_say_that_a_plugin_has_changed(edit, run, cplvid, tmp_path, capsys):
    run(0)
    folder = RunFolder.of(tmp_path / "out", NET, 0).path
    assert not cplvid("evaluate", folder, "--device", "cpu")[2]
    edit()
    assert f"The source of {NET} has changed" in cplvid("evaluate", folder, "--device", "cpu")[2]
    api.TrainedModel(folder, "cpu")
    assert f"The source of {NET} has changed" in capsys.readouterr().err
