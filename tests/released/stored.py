"""What the tests share with the script that wrote their fixtures."""

import sys
from pathlib import Path
from unittest.mock import patch

import torch
from torch import nn

from cplvid import posterior
from cplvid.cli import main

HERE = Path(__file__).parent
ARCHIVE, SURFACE_FILE = HERE / "fixtures.tar.xz", HERE / "surface.yaml"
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


def run_arguments(recipe, out, *more):
    return "run", HERE / "recipes" / f"{recipe}.yaml", "--out", out, "--device", "cpu", *more


def continue_arguments(run, out):
    return "run", "--from", run, "--data", "data/pushers", "--out", out, "--device", "cpu"


def own_posterior(family):
    """Return the example of docs/posterior.md, before its first task, and its inputs."""
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 2))
    settings = posterior.PosteriorSettings(
        family=family, hidden=[4], task_embedding=2, generator_hidden=[2], latent_size=2, stein_share=1
    )
    return posterior.PosteriorNetwork(network, settings), torch.linspace(-1, 1, 16).sin().view(2, 8).T


def spelled(parameter):
    """Return it as in a signature, with no type, and with `~` before it if it is given by keyword only."""
    mark = {parameter.KEYWORD_ONLY: "~", parameter.VAR_POSITIONAL: "*"}.get(parameter.kind, "")
    default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
    return mark + parameter.name + default
