"""A table that is cut short or gone is refused wherever it would be read."""

import shutil

import pytest
from builders import CPU, run_recipe, tiny_recipe
from control_builders import control_recipe

from cplvid import api
from cplvid.core.errors import UserError
from cplvid.experiment import Experiment, read_result
from cplvid.records.output import start_run
from cplvid.records.run import RunFolder

STREAM = {
    "methods": ["experts"],
    "tasks": ["oak", "ice"],
    "schedule": {"rounds": 2, "boundaries": "hidden"},
    "detector": {"warm_up": 2, "distance": 0.01},
    "probes": {"points": 1, "clips": 1},
    "evaluation.max_clips": 2,
}
CUTS = {
    "a line": lambda text: text[: text.rindex(b"\n", 0, -1) + 1],
    "within a line": lambda text: text[:-2],
    "to the header": lambda text: text[: text.index(b"\n") + 1],
    "to nothing": lambda text: b"",
    "deleted": None,
}
REPORTED = ["scores.csv", "timeline.csv", "visits.csv", "alarms.csv", "learning.csv", "drift.csv"]
DETAILS = ["clip_scores.csv", "step_scores.csv", "episode_scores.csv"]


@pytest.fixture(scope="module")
def runs(tiny_data, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    run_recipe(tiny_recipe(STREAM), tiny_data, out / "a", CPU)
    run_recipe(control_recipe({"methods": ["dreamer"]}), None, out / "b", CPU)
    return [out / "a/experts/seed0", out / "b/dreamer/seed0"]


def with_cut(runs, folder, name, cut):
    source = next(run for run in runs if (run / name).exists())
    path = shutil.copytree(source, folder / "seed0", ignore=shutil.ignore_patterns("checkpoints")) / name
    read_result(run := RunFolder(path.parent))
    if CUTS[cut]:
        path.write_bytes(CUTS[cut](path.read_bytes()))
    else:
        path.unlink()
    return run


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("name", [*REPORTED, *DETAILS, "log.csv", "training_sources.csv"])
def test_a_finished_run_with_a_cut_table_is_refused(runs, tmp_path, name, cut):
    run = with_cut(runs, tmp_path, name, cut)
    if cut == "deleted" and name not in REPORTED:  # as in a report's own copy
        assert read_result(run).record.finished
    else:
        with pytest.raises(UserError, match=name):
            api.load(tmp_path)


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("name", ["timeline.csv", "visits.csv", "learning.csv"])
def test_so_is_a_run_that_recorded_no_counts(runs, tmp_path, name, cut):
    (run := with_cut(runs, tmp_path, name, cut)).update(table_lines={})
    with pytest.raises(UserError, match=name):
        read_result(run)


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("name", DETAILS)
def test_a_stopped_run_does_not_add_to_a_cut_table(runs, tmp_path, name, cut):
    run = with_cut(runs, tmp_path / "method", name, cut)
    run.update(finished=False, table_lines={}, method="method")
    with pytest.raises(UserError, match=name):
        start_run(run.read(), tmp_path)


@pytest.mark.parametrize("cut", CUTS)
def test_no_run_goes_on_without_all_of_its_training_sources(runs, tiny_data, tmp_path, cut):
    run = with_cut(runs, tmp_path, "training_sources.csv", cut)
    with pytest.raises(UserError, match=r"training_sources\.csv"):
        Experiment.after(run, None, tiny_data, {}, CPU)


def test_a_blank_score_in_a_timeline_is_refused(runs, tmp_path):
    path = shutil.copytree(runs[0], tmp_path / "seed0") / "timeline.csv"
    path.write_bytes(path.read_bytes().rpartition(b",")[0] + b",\n")
    with pytest.raises(UserError, match=r"timeline\.csv"):
        assert api.load(tmp_path).scores is not None


def test_tables_that_windows_has_saved_give_the_same_scores(runs, tmp_path):
    for path in shutil.copytree(runs[0], tmp_path / "seed0").glob("*.csv"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert api.load(tmp_path).scores.equals(api.load(runs[0]).scores)
