import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

PROBE = """
import cplvid
from cplvid.experiment import load_recipe
from cplvid.ingest.cards import read_card
print(cplvid.__file__, load_recipe("quickstart").settings.frame_size, *read_card("pushers").tasks, sep="|")
"""


@pytest.mark.slow
def test_the_wheel_finds_its_recipes_budgets_and_cards_away_from_the_checkout(tmp_path):
    [wheel] = WheelBuilder(str(Path(__file__).parents[1])).build(
        directory=str(tmp_path), versions=["standard"]
    )
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")
    found = subprocess.check_output([sys.executable, "-c", PROBE], cwd=site, text=True).strip().split("|")
    assert found == [str(site / "cplvid" / "__init__.py"), "32", "oak", "ice", "felt", "slate"]
