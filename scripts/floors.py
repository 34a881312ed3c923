"""Print the oldest version of each dependency that pyproject.toml allows, as constraints for pip."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirements in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in requirements:
        # A floor for one platform alone keeps its marker, and the general floor of that package has one too.
        if floor := re.fullmatch(r"([\w.-]+)>=([\d.]+)[^;]*(;.*)?", requirement):
            print(f"{floor[1]}=={floor[2]}{floor[3] or ''}")
