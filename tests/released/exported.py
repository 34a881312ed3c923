"""The script that wrote exported-1.tar.xz: `python -m tests.released.exported`."""

import shutil
import sys
import tarfile
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from cplvid import api

from .stored import HERE, cplvid, pack

# A model with a user's class stores every section of the settings, so it notices any key that is renamed.
RUNS = {"experts": "video/cpl-plus", "flow": "flow/cpl-full", "own": "own_method/own_method.Drift*"}


def forecast(model, episode, **options):
    seen = episode["fields" if model.shape.value_range else "frames"][: model.shape.context]
    actions = episode["actions"] if model.shape.action_size else None
    return model.forecast(seen, 3, actions, standardised=False, **options)


if __name__ == "__main__":
    sys.path.append(str(HERE / "recipes"))
    with TemporaryDirectory() as old, TemporaryDirectory() as new, chdir(new):
        with tarfile.open(HERE / "cb75bed.tar.xz") as tar:
            tar.extractall(old, filter="data")
        episode = np.load(shutil.copy(Path(old, "episode.npz"), "."))
        for name, pattern in RUNS.items():
            [run] = Path(old, "runs").glob(f"{pattern}/seed0")
            cplvid("export", run, "--out", name)
            np.save(f"{name}.npy", forecast(api.TrainedModel(run, "cpu"), episode).frames)
        pack(HERE / "exported-1.tar.xz")
