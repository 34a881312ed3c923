"""The commands that wrote cb75bed.tar.xz, and the script that ran them with that release's code."""

import shlex
import shutil
import signal
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
from PIL import Image
from torch.optim.optimizer import register_optimizer_step_post_hook

from cplvid import api
from cplvid.control.envs.suites import make_env

from .stored import HERE, cplvid, pack, status


def options(keys):
    return " ".join(f"--set {key}" for key in keys.split())


OPENINGS = options("openings.clips=4 openings.steps=2 openings.widths=[2] openings.latent_size=1")
OPENINGS += " --set openings.components=1"
CLIPS = f"recipes/video.yaml --set replay.form=openings {OPENINGS}"
FLOW = options(
    "world_model=action-flow action_flow.hidden=4 action_flow.fields=1 action_flow.code_size=4 "
    "action_flow.refiner=2 er.bytes=20000 data=folder"
)
OTHERS = options(
    "er.bytes=20000 der.bytes=20000 agem.bytes=20000 simvp.hidden=2 simvp.width=4 simvp.blocks=2 "
    "diffusion.widths=[4] diffusion.code_size=4"
)
SMALL = options(
    "tasks=[oak,ice] frame_size=16 horizon=2 training.steps=4 training.batch_size=2 evaluation.max_clips=8 "
    "mixture.hidden=2 mixture.patch=2 mixture.latent_size=2 mixture.latent_width=1 mixture.latent_hidden=2"
)
QUICKSTART = f"quickstart --budget fast {SMALL} {OPENINGS}"
OWN_ENV = options("data=own_parts:make tasks=[dark,bright] environment.episode_steps=8")
PLUG_IN = "own_method:Drift+own_method:StayClose"
NEVER_STOPPED = ("cpl-full-adapt", "fade")  # they take no training step of their own
TUNE = f"tune {QUICKSTART} --set data=folder --methods cpl-base,cpl-full --trials 2 --out tuning --device cpu"
# By folder: the arguments of `run`, and the methods. Each was run to its end, and also stopped part-way.
COMMANDS = {
    "video": ("recipes/video.yaml --set er.bytes=20000", "cpl-base,cpl-full,cpl-plus,er"),
    "models": (f"recipes/video.yaml {OTHERS}", "fade,svg,predrnn-lwf,phydnet,simvp,diffusion"),
    "strategies": (f"recipes/video.yaml {OTHERS}", "si,rehearsal,der++,agem,meta-replay,packnet,lora,single"),
    "clips": (CLIPS, "cpl-full,cpl-full-adapt,cpl-base-replay"),
    "weighted": (f"{CLIPS} --set evaluation.inference=weighted", "cpl-full,cpl-full-adapt,cpl-base-replay"),
    "flow": (f"recipes/video.yaml {FLOW}", "cpl-base,cpl-full,cpl-base-ewc,er"),
    "quickstart": (QUICKSTART, "cpl-full"),
    "tuned": ("tuning/tuned.yaml", "cpl-base,cpl-full"),
    "arrays": ("recipes/video.yaml --set data=arrays --set actions=false", "cpl-base"),
    "own_method": ("recipes/video.yaml --set evaluation.metrics=[own_parts:Error]", PLUG_IN),
    "control": ("recipes/control.yaml", "dreamer-ewc,cpl-full,cpl-plus,curl"),
    "own_env": (f"recipes/control.yaml {OWN_ENV}", "dreamer"),
    "modes": ("recipes/modes.yaml", "pr-explicit,pr-implicit-cs,ewc-growing,exp-replay"),
}


def run_arguments(name, out, methods=None):
    arguments, every = COMMANDS[name]
    return "run", *shlex.split(arguments), "--methods", methods or every, "--out", out, "--device", "cpu"


def play(task, seed):
    actions = np.random.default_rng(seed).uniform(-1, 1, (7, 2)).astype(np.float32)
    with make_env("pushers", task, size=16) as env:
        first, _ = env.reset(seed=seed)
        return np.stack([first, *(env.step(action)[0] for action in actions)]), actions


def write_data():
    """The manifests of pushers, folder and arrays have the formats 1, 2 and 3."""
    common = "--tasks", "oak,ice", "--workers", 1
    cplvid("prepare", "pushers", "--episodes", 1, *common)
    for task in ("oak", "ice"):
        episodes = [play(task, seed) for seed in range(3)]
        for side, (frames, actions) in zip(("train", "val", "test"), episodes, strict=True):
            (folder := Path("videos", side, task, "video")).mkdir(parents=True)
            np.save(f"{folder}.npy", 100 * actions)
            for number, frame in enumerate(frames):
                Image.fromarray(frame).save(folder / f"{number}.png")
        Path("fields", task).mkdir(parents=True)
        np.save(f"fields/{task}/heat.npy", [frames.mean(-1, dtype=np.float32) / 7 for frames, _ in episodes])
    cplvid("prepare", "folder", "--source", "videos", "--frame-size", 16, "--clip-length", 6, *common)
    cplvid("prepare", "arrays", "--source", "fields", "--axes", "NTHW", "--clip-length", 6, *common)
    frames, actions = play("ice", 3)
    np.savez("episode.npz", frames=frames[:4], actions=actions, fields=frames[:4].mean(-1) / 7)
    shutil.rmtree("videos")
    shutil.rmtree("fields")


def write_stopped(name, method):
    """Send SIGTERM in the second task, when the optimiser and the frozen copies hold something."""
    checkpoints, steps = Path("stopped", name, method.replace(":", "."), "seed0", "checkpoints"), []

    def stop(*_):
        if (checkpoints / "after-1.safetensors").exists():
            steps.append(None)
            if len(steps) == 2:
                signal.raise_signal(signal.SIGTERM)

    with register_optimizer_step_post_hook(stop):
        assert status(*run_arguments(name, f"stopped/{name}", method)) == 128 + signal.SIGTERM
    assert (checkpoints / "in-progress.safetensors").exists()


def forecast(run, **options):
    model, episode = api.TrainedModel(run, "cpu"), np.load("episode.npz")
    seen = episode["fields" if model.shape.value_range else "frames"][: model.shape.context]
    return model.forecast(seen, 3, episode["actions"] if model.shape.action_size else None, **options)


def write_all():
    shutil.copytree(HERE / "recipes", "recipes")
    write_data()
    cplvid(*shlex.split(TUNE))
    for name, (_, methods) in COMMANDS.items():
        cplvid(*run_arguments(name, f"runs/{name}"))
        for method in (method for method in methods.split(",") if method not in NEVER_STOPPED):
            write_stopped(name, method)
        for run in Path("runs", name).glob("*/seed0") if name not in ("control", "own_env", "modes") else ():
            (path := Path("forecasts", f"{run}.npz")).parent.mkdir(parents=True)
            np.savez(path, frames=(made := forecast(run)).frames, task=str(made.task))
    shutil.rmtree("recipes")
    pack(HERE / "cb75bed.tar.xz")


if __name__ == "__main__":
    with chdir(sys.argv[1]):  # an empty folder
        write_all()
