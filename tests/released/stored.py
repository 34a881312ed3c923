"""What the tests share with the scripts that wrote their fixtures."""

import io
import lzma
import sys
import tarfile
from pathlib import Path
from tempfile import gettempdir
from unittest.mock import patch

import torch
from torch import nn

from cplvid import posterior
from cplvid.cli import main

HERE = Path(__file__).parent
FORECASTING = ("video", "video_paper")
RECIPES = (*FORECASTING, "control", "control_paper", "modes", "regression", "images")
STOPPED = tuple(recipe for recipe in RECIPES if recipe != "control_paper")  # which has one task
FAMILIES = ("dirac", "explicit", "implicit")
# A run of each kind, and how it was rescored.
RESCORED = {
    "runs/video/cpl-full/seed0": "evaluation.task_label=given",
    "runs/control/cpl-full/seed0": "evaluation.episodes=1",
    "runs/regression/pr-explicit/seed0": "evaluation.samples=2",
}
CONTINUED = ("cpl-full", "cpl-plus")


def status(*arguments):
    with patch.object(sys, "argv", ["cplvid", *map(str, arguments)]):
        try:
            main()
        except SystemExit as stop:
            return stop.code or 0
    return 0


def cplvid(*arguments):
    assert status(*arguments) == 0, arguments


def runs_in(folder):
    runs = [path.parent for path in sorted(folder.rglob("run.json"))]
    assert runs
    return runs


def run_arguments(recipe, out, *more):
    return "run", HERE / "recipes" / f"{recipe}.yaml", "--out", out, "--device", "cpu", *more


def continue_arguments(run, out):
    return "run", "--from", run, "--data", "data/pushers", "--out", out, "--device", "cpu"


def own_posterior(family):
    """Return the example of docs/methods.md, before its first task, and its inputs."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 2))
    settings = posterior.PosteriorSettings(
        family=family, hidden=[4], task_embedding=2, generator_hidden=[2], latent_size=2, stein_share=1
    )
    return posterior.PosteriorNetwork(network, settings), torch.linspace(-1, 1, 16).sin().view(2, 8).T


def pack(archive):
    """Pack the current folder. Figures and pages are left out, as each command writes them again."""
    paths = [path for path in Path().rglob("[!.]*") if path.is_file()]
    paths = [path for path in paths if path.suffix not in (".png", ".gif", ".html")]
    with lzma.open(archive, "wb", preset=9) as packed, tarfile.open(fileobj=packed, mode="w") as tar:
        for path in sorted(paths, key=lambda path: (path.suffix, path.parts[1:], path)):
            content = path.read_bytes()
            if path.suffix in (".json", ".yaml"):  # the only change to what was written: paths are relative
                content = content.replace(f"{Path.cwd()}/".encode(), b"")
            assert f"{gettempdir()}/".encode() not in content, path
            (member := tarfile.TarInfo(path.as_posix())).size = len(content)
            tar.addfile(member, io.BytesIO(content))
