"""Whole runs on a simulated Apple GPU: each operator that they use there must have an MPS kernel."""

import tomllib
from pathlib import Path

import pytest
import torch
from builders import run_recipe, tiny_recipe, written
from control_builders import NARROW_PAPER, control_recipe
from packaging.requirements import Requirement
from safetensors.torch import save_file
from simulated_mps import MPS, has_kernel, simulated_mps
from supervised_builders import CLASSES, SMALL_IMAGES, class_folders
from tiers import tiered
from torchvision.models import alexnet

from cplvid.control import methods as control
from cplvid.control.dreamer.behaviour import EDGE, standard_normal_at
from cplvid.experiment import load_recipe
from cplvid.forecasting import catalogue
from cplvid.ingest.sources.dispatch import plan_for
from cplvid.supervised import methods as supervised

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
[ON_MACOS] = [
    one.specifier
    for one in map(Requirement, PROJECT["dependencies"])
    if one.name == "torch" and one.marker.evaluate({"sys_platform": "darwin"})
]
pytestmark = pytest.mark.skipif(
    torch.__version__ not in ON_MACOS, reason=f"the list of kernels must be that of torch{ON_MACOS}"
)
BRIEF = {
    "tasks": ["oak", "ice"],
    "training.steps": 2,
    "replay.every": 1,
    "evaluation.max_clips": 2,
    "evaluation.samples": 2,
}
# Other methods run all the parts of these. A new method is tested unless it is named here.
COVERED = {
    "forecasting": "persistence fade predrnn cpl-base predrnn-ewc cpl-base-replay cpl-full meta-replay joint",
    "control": "random dreamer curl cpl-base cpl-replay cpl-explore cpl-augment joint single",
    "supervised": "chance prior-focused pr-explicit pr-dirac-bw pr-implicit-bw pr-dirac-cs pr-implicit-cs",
}
FORECASTERS = [name for name, method in catalogue.METHODS.items() if method.role != "reference"]


def uncovered(methods, kind):
    return [name for name in methods if name not in COVERED[kind].split()]


def assert_runs(recipe, data, out):
    with simulated_mps() as device:
        run_recipe(recipe, data, out, MPS)
    assert not device.faults
    assert any("backward" in name for name in device.used), "no gradient was taken on the device"


@pytest.mark.parametrize(
    ("use", "fault"),
    [
        (lambda x: torch.special.ndtri(x.exp()), "special_ndtri has no MPS kernel"),
        (lambda x: torch.vmap(torch.special.ndtri)(x), "special_ndtri has no MPS kernel"),
        (lambda x: torch.special.ndtri(torch.ones(2, device=x.device)), "special_ndtri has no MPS kernel"),
        (lambda x: torch.logspace(0, 1, 3, device=x.device), "logspace has no MPS kernel"),
        (lambda x: x.double(), "no float64"),
        (lambda x: x.to("cpu", torch.float64), "no float64"),
        (lambda x: torch.ones(2, dtype=torch.float64).to(x.device), "no float64"),
        (lambda x: x + torch.ones(2), "mixes"),
        (lambda x: x.new_tensor([1.0, 2.0]) + torch.ones(2), "mixes"),
        (lambda x: x.numpy(), "NumPy"),
        (lambda x: torch.special.ndtri(x.cpu().double()).to(x) + x * torch.tensor(2.0), None),
    ],
)
def test_the_simulation_finds_what_fails_on_the_device_and_only_there(use, fault, monkeypatch):
    # It stands for a factory with no kernel, though torch 2.16 has one.
    monkeypatch.setattr("simulated_mps.has_kernel", lambda name: has_kernel(name) and "logspace" not in name)
    with simulated_mps() as device:
        use(torch.rand(2).to(MPS))
    assert any(fault in one for one in device.faults) if fault else not device.faults


def test_the_actors_draws_and_their_gradients_are_the_cpus():
    quantiles = torch.linspace(EDGE, 1 - EDGE, 101).requires_grad_()
    expected = torch.special.ndtri(quantiles)
    with simulated_mps():
        found = standard_normal_at(quantiles.to(MPS)).cpu()
    assert torch.equal(standard_normal_at(quantiles), expected)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    slopes = [torch.autograd.grad(one.sum(), quantiles) for one in (found, expected)]
    torch.testing.assert_close(*slopes, atol=0, rtol=1e-2)


@pytest.mark.parametrize(
    ("size", "method"),
    tiered(
        [
            *(("fast", name) for name in uncovered(FORECASTERS, "forecasting")),
            *(("paper", name) for name in ("cpl-full-adapt", "svg", "phydnet", "simvp", "diffusion")),
            *(("action-flow", name) for name in ("cpl-full-adapt", "cpl-plus")),
        ],
        slow=[("action-flow", "cpl-plus")],
    ),
)
def test_forecasting(tiny_data, tmp_path, size, method):
    assert_runs(tiny_recipe(BRIEF | {"methods": [method]}, size), tiny_data, tmp_path)


@pytest.mark.release
def test_clip_replay(tiny_data, tmp_path):
    keys = {"methods": ["cpl-clips"], "openings": {"steps": 1, "clips": 4}}
    assert_runs(tiny_recipe(BRIEF | keys), tiny_data, tmp_path)


@pytest.mark.release
@pytest.mark.parametrize("optimiser", ["adamw", "sgd"])
def test_every_metric_and_the_other_settings(tiny_data, tmp_path, optimiser):
    trunk = {name: one for name, one in alexnet().state_dict().items() if "features" in name}
    save_file(trunk, weights := tmp_path / "alex.safetensors")
    metrics = [name for name in catalogue.METRICS if optimiser != "sgd" or "action" not in name]
    metrics.remove("kernel_distance")  # on a Mac, its network runs on the CPU
    changes = {
        "methods": ["fade", "cpl-plus"],
        "frame_size": 32,
        "actions": optimiser != "sgd",
        "appearance": {"weight": 1, "clips": 4},
        "training": {"optimiser": optimiser, "mirror": optimiser == "sgd", "max_grad_norm": 1},
        "evaluation": {"metrics": metrics, "lpips_weights": str(weights), "samples": 2},
    }
    assert_runs(tiny_recipe(BRIEF | changes), tiny_data, tmp_path / "out")


@pytest.mark.parametrize(
    ("size", "method"),
    tiered(
        [
            *(("fast", name) for name in uncovered(control.METHODS, "control")),
            ("paper", "cpl-full"),
        ],
        slow=[("fast", "cpl-full")],
    ),
)
def test_control(tmp_path, size, method):
    changes = {"methods": [method], "experience.steps": 16, "cpl.every": 1}
    assert_runs(control_recipe(changes | (NARROW_PAPER if size == "paper" else {})), None, tmp_path)


@pytest.mark.parametrize(
    ("recipe", "method"),
    tiered(
        [
            *(("split_cifar10", name) for name in uncovered(supervised.METHODS, "supervised")),
            *(("posterior_regression", name) for name in ("prior-focused", "pr-explicit")),
            ("posterior_modes", "pr-implicit"),
        ],
        slow=[("posterior_modes", "pr-implicit")],
    ),
)
def test_supervised(tmp_path, recipe, method):
    changes, data = {"budget": "smoke", "methods": [method], "training.max_steps": 2}, None
    if recipe == "split_cifar10":
        changes |= SMALL_IMAGES
        data = written(
            plan_for("cifar10", class_folders(tmp_path / "source"), CLASSES[:4]), tmp_path / "data"
        )
    assert_runs(load_recipe(recipe, changes), data, tmp_path / "out")
