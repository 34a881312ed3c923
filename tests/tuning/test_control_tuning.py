from pathlib import Path

import pytest
from builders import set_options
from control_builders import TINY_CONTROL, control_recipe

from cplvid.config.validation import change_settings
from cplvid.control.loop import ControlLoop
from cplvid.control.methods import METHODS
from cplvid.experiment import load_recipe
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_scores, read_table


def test_every_agent_declares_values_that_it_reads_and_can_take():
    settings = control_recipe().settings
    for name, method in METHODS.items():
        assert bool(method.search) == (name != "random")
        for key, values in method.search.items():
            assert key.partition(".")[0] in (*method.sections, "evaluation")
            assert [change_settings(settings, {key: one}).flat()[key] for one in values] == list(values)


@pytest.mark.slow
def test_control_is_tuned_on_validation_episodes_with_no_grid(cplvid, monkeypatch):
    steps, step = [], ControlLoop.step
    monkeypatch.setattr(ControlLoop, "step", lambda loop, number: steps.append(number) or step(loop, number))
    options = ["--methods=dreamer,dreamer-ewc,cpl-plus", "--trials=2", "--out=out", "--device=cpu"]
    keys = set_options(TINY_CONTROL | {"tasks": "[oak, ice]"})
    status, _, errors = cplvid("tune", "control_quickstart", *options, *keys)
    assert not status, errors
    assert steps.count(0) == 2 * 4  # two tasks; cpl-plus takes over the training of dreamer
    trials, tuned = read_table(Path("out/trials.csv")), load_recipe("out/tuned.yaml")
    entries = {entry.label: entry.settings.flat() for entry in tuned.entries}
    for method, key in (("dreamer-ewc", "ewc.dreamer_weight"), ("cpl-plus", "evaluation.choice_steps")):
        own = trials[trials["method"] == method]
        best = own.loc[own["return"].idxmax()]
        assert best["best"] == (own["return"].nunique() > 1)  # in a tie, the recipe's value stays
        run = RunFolder(Path("out", best["folder"], "seed0"))
        assert (own[key].nunique(), entries[method][key]) == (2, best[key])
        assert abs(read_scores(run.path)["return"].mean() - best["return"]) < 1e-9
        assert (run.read().settings.split, tuned.settings.split) == ("val", "test")
