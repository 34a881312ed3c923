"""The script that wrote eea38b0.tar.xz. It runs only in a checkout of that commit."""

import io
import json
import lzma
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import numpy as np
import torch
import yaml
from PIL import Image
from safetensors.torch import save_file
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from cplvid import api
from cplvid.config import recipes
from cplvid.control.envs.suites import make_env

from . import stored
from .stored import cplvid, run_arguments

RELEASE = "eea38b0"
ROOT = stored.HERE.resolve().parents[1]
# The last commit that wrote each earlier format of run.json.
OLDER = {1: "11837ce^", 2: "ba18226^", 3: "09e1971^"}
LABS = {"airplane": "oak", "automobile": "ice", "bird": "felt", "cat": "slate"}


def git(*arguments):
    return subprocess.check_output(["git", "-C", ROOT, *arguments])


def play(task, size, steps):
    actions = np.linspace(-1, 1, 2 * steps, dtype=np.float32).reshape(2, steps).T.copy()
    with make_env("pushers", task, size=size) as env:
        first, _ = env.reset(seed=0)
        frames, rewards, *_ = zip(*map(env.step, actions), strict=True)
    return np.stack([first, *frames]), actions, np.array(rewards)


def save_images(frames, folder):
    folder.mkdir(parents=True)
    for number, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{number}.png")


def write_data():
    cplvid("prepare", "pushers", "--tasks", "oak,ice,felt", "--episodes", 1, "--workers", 1)
    for name, lab in LABS.items():
        frames, *_ = play(lab, 32, 3)
        save_images(frames[:2], Path("images", "train", name))
        save_images(frames[2:], Path("images", "test", name))
    cplvid("prepare", "cifar10", "--source", "images", "--tasks", ",".join(LABS), "--workers", 1)
    shutil.rmtree("images")
    frames, actions, rewards = play("ice", 16, 7)
    save_images(frames[:4], Path("video"))
    np.save("actions.npy", actions)
    np.savez("episode.npz", frames=frames, actions=actions, rewards=rewards)


def write_stopped(recipe, method):
    """Send SIGTERM in the second task, when the optimiser and the frozen copies hold something."""
    out, steps = Path("stopped", recipe), []
    folder = out / method.replace(":", ".") / "seed0"

    def stop(*_):
        if method == "joint" or (folder / "checkpoints" / "after-1.safetensors").exists():
            steps.append(None)
            if len(steps) == 2:
                signal.raise_signal(signal.SIGTERM)

    with register_optimizer_step_post_hook(stop):
        assert stored.status(*run_arguments(recipe, out, "--methods", method)) == 128 + signal.SIGTERM
    assert (folder / "checkpoints" / "in-progress.safetensors").exists()


def write_runs():
    for recipe in stored.RECIPES:
        cplvid(*run_arguments(recipe, f"runs/{recipe}"))
        listed = recipes.load_recipe(stored.HERE / "recipes" / f"{recipe}.yaml").methods
        for method in listed if recipe in stored.STOPPED else ():
            if not method.endswith(("-random", "-adapt", "-uncertainty", "-bw")):  # those reuse a training
                write_stopped(recipe, method)
    for run, assignment in stored.RESCORED.items():
        cplvid("evaluate", run, "--set", assignment, "--device", "cpu")
    for method in stored.CONTINUED:
        cplvid(*stored.continue_arguments(f"runs/video/{method}/seed0", "continued"))
    cplvid("report", "runs/regression", "--out", "report")


def write_older_runs():
    recipe = yaml.safe_load((stored.HERE / "recipes" / "video.yaml").read_text())
    keys = ("budget", "tasks", "frame_size", "context", "horizon", "mixture", "generator", "training")
    recipe = {"data": "pushers", "actions": True, "methods": ["cpl-full"]} | {
        key: recipe[key] for key in keys
    }
    Path("older.yaml").write_text(yaml.safe_dump(recipe))
    for number, commit in OLDER.items():
        with TemporaryDirectory() as code, tarfile.open(fileobj=io.BytesIO(git("archive", commit))) as tar:
            tar.extractall(code, filter="data")
            # Those commits import a video decoder that is no longer a dependency. A run does not use it.
            Path(code, "decord.py").write_text("from unittest.mock import Mock\n__getattr__ = Mock()\n")
            command = [sys.executable, "-m", "cplvid.run", "older.yaml", "--out", f"older/{number}"]
            subprocess.run([*command, "--device", "cpu"], check=True, env=os.environ | {"PYTHONPATH": code})
        run = Path(f"older/{number}/cpl-full/seed0")
        assert json.loads((run / "run.json").read_text())["format_version"] == number
        cplvid("evaluate", run, "--device", "cpu")
        with TemporaryDirectory() as report:
            cplvid("report", f"older/{number}", "--out", report)
            shutil.copyfile(*Path(report).glob("*/leaderboard.csv"), f"older/{number}.csv")


def write_forecasts():
    folders = [*(f"runs/{recipe}" for recipe in stored.FORECASTING), "continued", "older"]
    for run in (path.parent for folder in folders for path in sorted(Path(folder).rglob("run.json"))):
        model = api.TrainedModel(run, "cpu")
        forecast = model.forecast("video", 3, "actions.npy" if model.shape.action_size else None)
        spread = {} if forecast.uncertainty is None else {"uncertainty": forecast.uncertainty}
        (path := Path("forecasts", f"{run}.npz")).parent.mkdir(parents=True)
        np.savez(path, frames=forecast.frames, context=forecast.context, task=str(forecast.task), **spread)
    options = ["--actions", "actions.npy", "--horizon", 4, "--start", 0, "--task", "oak", "--device", "cpu"]
    cplvid("predict", "runs/video/cpl-full/seed0", "video", "--out", "predicted.npy", *options)


def write_own_posteriors():
    for family in stored.FAMILIES:
        model, x = stored.own_posterior(family)
        for y in ((x[:, 0] < -0.5).long(), (x[:, 1] > 0.5).long()):
            model.begin_task()
            optimiser = torch.optim.Adam(model.trainable(), 0.05)
            for _ in range(5):
                logits, penalties = model(x, samples=2)
                nll = nn.functional.cross_entropy(logits.flatten(0, 1), y.repeat(len(logits)))
                optimiser.zero_grad()
                (len(x) * nll + sum(penalties.values())).backward()
                optimiser.step()
            model.end_task()
        save_file(model.state_dict(), f"{family}.safetensors")
        np.save(f"{family}.npy", model.eval().under_each_task(x, samples=3).detach())


def write_archive():
    """Figures are left out, as each command draws them again. One page stays, to be replaced."""
    paths = [path for path in Path().rglob("[!.]*") if path.is_file() and path.suffix != ".gif"]
    paths = [path for path in paths if path.suffix != ".png" or path.parts[0] == "video"]
    paths = [path for path in paths if path.suffix != ".html" or path.parts[0] == "report"]
    with (
        lzma.open(stored.HERE / "eea38b0.tar.xz", "wb", preset=9) as packed,
        tarfile.open(fileobj=packed, mode="w") as tar,
    ):
        for path in sorted(paths, key=lambda path: (path.suffix, path.parts[1:], path)):
            content = path.read_bytes()
            if path.name == "run.json":  # the only change to what was written: the data's path is relative
                content = content.replace(f"{Path.cwd()}/".encode(), b"")
            assert not any(f"{place}/".encode() in content for place in (ROOT, gettempdir())), path
            (member := tarfile.TarInfo(path.as_posix())).size = len(content)
            tar.addfile(member, io.BytesIO(content))


if __name__ == "__main__":
    if not Path(api.__file__).is_relative_to(ROOT) or git("diff", RELEASE, "--", "cplvid", "recipes"):
        sys.exit(f"The fixtures are what {RELEASE} wrote. Run this in a checkout of that commit.")
    with TemporaryDirectory() as scratch, chdir(scratch):
        write_data()
        write_runs()
        write_older_runs()
        write_forecasts()
        write_own_posteriors()
        write_archive()
