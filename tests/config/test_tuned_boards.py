"""The settings that the recipes ship are those that the leaderboard's tuning found."""

import re

import pytest

from cplvid.core.files import bundled
from cplvid.experiment import SCHEMAS, load_recipe
from cplvid.records.run import RunFolder
from cplvid.tuning.findings import FINDINGS, Findings

FOLDERS = sorted(path.parent for path in bundled("leaderboard").glob(f"tuning/*/{FINDINGS}"))
BOARDS = {"kth": "kth-27-video-sample-fast", "lerobot": "lerobot-fast"}
NOTHING_TO_TUNE = {"persistence", "fade"}


def findings_in(folder):
    return Findings.model_validate_json((folder / FINDINGS).read_bytes()).methods


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_recipe_ships_the_best_of_each_search(folder):
    # An entry with a label of its own is in no recipe. The next test checks its row.
    found = {label: one for label, one in findings_in(folder).items() if label == one.name}
    recipe = load_recipe(folder.name, {"methods": list(found), "budget": "fast"})
    assert len(recipe.entries) == len(found) > 0
    for entry in recipe.entries:
        chosen = found[entry.label].chosen
        assert {key: entry.settings.flat()[key] for key in chosen} == chosen


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_every_row_of_the_board_ran_with_the_best_of_its_search(folder):
    found, runs = findings_in(folder), RunFolder.all_in(folder.parents[1] / BOARDS[folder.name] / "scores")
    records = [run.read(*SCHEMAS) for run in runs if run.path.parent.name not in NOTHING_TO_TUNE]
    assert records
    for record in records:
        label = re.sub(r"-([\d.]+MB|wide)$", "", record.method)  # a size is a cost, and is not searched
        assert found[label].chosen.items() <= record.settings.flat().items()


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_every_method_had_as_many_trials_and_none_ended_at_an_edge(folder):
    found = findings_in(folder).values()
    assert len({len(one.trials) for one in found}) == 1
    assert not any(one.edges for one in found)
