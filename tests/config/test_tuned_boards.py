"""The settings that the recipes ship are those that the leaderboard's tuning found."""

import pytest

from cplvid.core.files import bundled
from cplvid.experiment import load_recipe
from cplvid.tuning.findings import FINDINGS, Findings

FOLDERS = sorted(path.parent for path in bundled("leaderboard").glob(f"tuning/*/{FINDINGS}"))


def findings_in(folder):
    return Findings.model_validate_json((folder / FINDINGS).read_bytes()).methods


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_recipe_ships_the_best_of_each_search(folder):
    found = findings_in(folder)
    recipe = load_recipe(folder.name, {"methods": list(found), "budget": "fast"})
    assert len(recipe.entries) == len(found) > 0
    for entry in recipe.entries:
        chosen = found[entry.label].chosen
        assert {key: entry.settings.flat()[key] for key in chosen} == chosen


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_every_method_had_as_many_trials_and_none_ended_at_an_edge(folder):
    found = findings_in(folder).values()
    assert len({len(one.trials) for one in found}) == 1
    assert not any(one.edges for one in found)
