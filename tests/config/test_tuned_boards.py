"""The settings that the recipes ship are those that the leaderboard's tuning found."""

import re

import pytest

from cplvid import api
from cplvid.core.files import bundled
from cplvid.experiment import load_recipe
from cplvid.tuning.findings import FINDINGS, Findings

BOARDS = {"kth": "kth-27-video-sample-fast", "lerobot": "lerobot-fast", "few_shot": "few-shot-demo"}
NOTHING_TO_TUNE = {"persistence", "fade"}


def findings_for(recipe):
    files = bundled("leaderboard").glob(f"tuning/{recipe}*/{FINDINGS}")
    searches = [Findings.model_validate_json(path.read_bytes()).methods for path in files]
    return {label: one for search in searches for label, one in search.items()}


@pytest.mark.parametrize("recipe", BOARDS)
def test_a_recipe_ships_the_best_of_each_search(recipe):
    found = findings_for(recipe)
    entries = load_recipe(recipe, {"methods": list(found)}).entries
    assert len(entries) == len(found) > 0
    for entry in entries:
        assert found[entry.label].chosen.items() <= entry.settings.flat().items()


@pytest.mark.parametrize("recipe", BOARDS)
def test_every_row_ran_with_the_best_of_its_search_and_as_its_name_resolves_today(recipe):
    found, rows = findings_for(recipe), api.load(bundled("leaderboard") / BOARDS[recipe]).results
    assert rows.keys() - NOTHING_TO_TUNE
    for record in (run.record for row in rows.keys() - NOTHING_TO_TUNE for run in rows[row]):
        label = re.sub(r"-([\d.]+MB|wide)$", "", record.method)  # a size is a cost, and is not searched
        assert found[label].chosen.items() <= record.settings.flat().items()
        if label == record.method:
            [entry] = load_recipe(recipe, {"methods": [label]}).entries
            assert not record.differences(record.model_copy(update={"settings": entry.settings}), exact=True)


@pytest.mark.parametrize("recipe", BOARDS)
def test_every_method_had_as_many_trials_and_none_ended_at_an_edge(recipe):
    found = findings_for(recipe)
    assert len({len(one.trials) for one in found.values()}) == 1
    # On the few-shot labs, fine-tuning is below persistence at every rate, and loses least by learning least.
    assert {label for label, one in found.items() if one.edges} == (
        {"finetune"} if recipe == "few_shot" else set()
    )
