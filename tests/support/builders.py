"""Small data, files and runs for the tests."""

import io
import struct
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
import torch
from markdown_it import MarkdownIt
from PIL import Image

from cplvid.core.noise import Noise
from cplvid.data.clips import Clips
from cplvid.experiment import Experiment, load_recipe, read_result, rescore
from cplvid.forecasting.evaluation.evaluator import Evaluator
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.models.base import Forecaster, Rollout
from cplvid.forecasting.prediction.predictor import Predictor
from cplvid.ingest import preparation
from cplvid.ingest.plan import FrameSequence, Plan, Recording
from cplvid.ingest.sources.pushers import record_episode
from cplvid.nn.task_table import grow_task_tables
from cplvid.reports.analysis.results import by_method
from cplvid.reports.export.merging import write_report

CPU = torch.device("cpu")
DOCS = Path(__file__).parents[2] / "docs"
TINY = {
    "budget": "smoke",
    "frame_size": 16,
    "context": 4,
    "horizon": 3,
    "training.steps": 6,
    "training.batch_size": 2,
}
# The published architecture, narrowed.
NARROW_PAPER = TINY | {
    "budget": "paper",
    "mixture": {"layers": 2, "hidden": 4, "latent_size": 3, "latent_width": 4, "latent_hidden": 5},
    "mixture.free_nats": 0,
    "predrnn": {"layers": 2, "hidden": 4},
    "svg": {"widths": [4, 4], "code_size": 6, "lstm_size": 5, "latent_size": 3},
    "phydnet": {"hidden": 4, "lstm_widths": [3]},
    "simvp": {"hidden": 4, "width": 6, "blocks": 2, "mlp_ratio": 2},
    "diffusion": {"widths": [4, 4], "blocks": 1, "code_size": 8},
    "unet": {"widths": [4, 4], "hidden": 4, "code_size": 8},
    "ewc.clips": 2,
    "rehearsal.clips": 2,
    "generator": {"widths": [4, 4], "latent_size": 3},
    "evaluation.samples": 2,
    "adaptation.steps": 1,
}
# Numbers of clips that two processes cannot share equally.
UNEVEN = {"training.batch_size": 3, "speed.clips_per_pass": 1, "evaluation.max_clips": 5}
ACTION_FLOW = TINY | {
    "world_model": "action-flow",
    "action_flow": {"hidden": 4, "code_size": 8, "refiner": 4},
}
SIZES = {"fast": TINY, "paper": NARROW_PAPER, "action-flow": ACTION_FLOW}


def tiny_recipe(overrides=None, size="fast"):
    return load_recipe("quickstart", SIZES[size] | (overrides or {}))


def run_tiny(data, out, overrides=None, size="fast", overwrite=False):
    run_recipe(tiny_recipe(overrides, size), data, out, CPU, overwrite, summary=True)
    return out


def run_recipe(recipe, data, out, device, overwrite=False, summary=False):
    """Drawing the summary takes longer than a tiny run, so it is left out unless asked for."""
    with nullcontext() if summary else patch("cplvid.experiment.write_summary"):
        Experiment.of(recipe, data, device).run(out, overwrite)


def rescored(*arguments, **options):
    return rescore(*arguments, **options).folder.path


def report(sources, out, **options):
    return write_report(sources, out, read_result, **options)


def read_results(folders):
    return by_method(map(read_result, folders))


def evaluator_for(strategy, seen, settings, adapts=False, pure=False):
    return Evaluator(Predictor(strategy, len(seen), settings, adapts, pure), seen, 0, CPU)


def set_options(overrides):
    return [f"--set={key}={value}" for key, value in overrides.items()]


def built(method, shape, settings):
    return find_method(method, settings).build(shape, settings)


def scrambled(method, shape, settings, tasks=3):
    """Build a strategy whose forecasts depend on all of its inputs, as an untrained one's do not."""
    strategy = built(method, shape, settings)
    grow_task_tables(strategy, tasks)
    with torch.no_grad():
        for parameter in strategy.trainable():
            parameter += 0.05 * torch.randn_like(parameter)
    return strategy


class Brightening(Forecaster):
    """Under task k, each frame is k grey levels brighter than the last."""

    uses_task = True

    def __init__(self, levels=255):
        super().__init__()
        self.levels, self.calls = levels, []

    def forward(self, frames, actions, task, horizon, noise):
        self.calls.append((task, noise.keys))
        steps = task[:, None] * torch.arange(1, horizon + 1)
        return Rollout(frames[:, -1:] + steps[..., None, None, None] / self.levels)


def random_clips(shape, clips=4, task=0):
    frames = torch.rand(clips, shape.length, *shape.frame)
    actions = torch.randn(clips, shape.length - 1, shape.action_size) if shape.action_size else None
    return Clips(frames, actions, torch.full((clips,), task), Noise.fresh(clips))


def same_state(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != preparation.LOCK)
    return {path.relative_to(folder): path.read_bytes() for path in files}


def written(plan, folder, **options):
    preparation.write_prepared(plan, folder, **options)
    return folder


def pushers_plan(labs=("oak", "ice", "felt"), train=range(10), test=range(2), untested=()):
    recordings = [
        Recording(lab, side, f"{lab}-{side}-{episode}", partial(record_episode, lab, side, episode))
        for lab in labs
        for side, episodes in (("train", train), ("test", () if lab in untested else test))
        for episode in episodes
    ]
    return Plan("pushers", dict.fromkeys(labs, 8), recordings)


def counting_sequence(frames, offset=0, validation=False):
    """Return a sequence whose pixels hold their frame number, and whose actions hold their step number."""
    numbers = offset + np.arange(frames)
    pixels = np.broadcast_to(numbers[:, None, None, None], (frames, 16, 16, 1)).astype(np.uint8)
    return [FrameSequence(pixels, np.repeat(numbers[:-1, None], 2, 1).astype(np.float32), offset, validation)]


def counting_plan(tasks=("a", "b"), stride=5):
    sequences = [
        ("train", 12, 0, False),
        ("train", 3, 20, False),
        ("train", 9, 40, True),
        ("test", 22, 100, False),
    ]
    recordings = [
        Recording(task, side, f"{task}.{offset}.avi", partial(counting_sequence, frames, offset, validation))
        for task in tasks
        for side, frames, offset, validation in sequences
    ]
    return Plan("counting", dict.fromkeys(tasks, stride), recordings)


def avi_bytes(frames):
    """Return (T, H, W, 3) RGB frames as an uncompressed AVI."""
    count, height, width, _ = frames.shape
    size = height * width * 3

    def chunk(tag, *parts):
        return tag + struct.pack("<I", sum(map(len, parts))) + b"".join(parts)

    main = struct.pack("<14I", 40_000, 0, 0, 0, count, 0, 1, size, width, height, 0, 0, 0, 0)
    stream = b"vidsDIB " + struct.pack("<10I4H", 0, 0, 0, 1, 25, 0, count, size, 0, 0, 0, 0, width, height)
    bitmap = struct.pack("<IiiHH6I", 40, width, height, 1, 24, 0, size, 0, 0, 0, 0)
    streams = chunk(b"LIST", b"strl", chunk(b"strh", stream), chunk(b"strf", bitmap))
    pictures = [chunk(b"00db", frame[::-1, :, ::-1].tobytes()) for frame in frames]
    headers = chunk(b"LIST", b"hdrl", chunk(b"avih", main), streams)
    return chunk(b"RIFF", b"AVI ", headers, chunk(b"LIST", b"movi", *pictures))


def write_trajectory(path, frames, actions, encoding="mp4", image_format="RGB", gripper=None):
    """Write a RoboNet file. `gripper` is (low, high, states) for one that grasps automatically."""
    with h5py.File(path, "w") as file:
        env = file.create_group("env")
        env.attrs["cam_encoding"] = encoding
        if encoding == "mp4":
            # The decoder goes by content, so an AVI stands in for the mp4.
            stored = {"frames": avi_bytes(frames)}
        else:
            stored = {f"frame{t}": jpeg_bytes(frame) for t, frame in enumerate(frames)}
        for name, content in stored.items():
            env[f"cam0_video/{name}"] = np.frombuffer(content, np.uint8)
            env[f"cam0_video/{name}"].attrs["image_format"] = image_format
        low, high, states = gripper or (0, 0, np.zeros(len(frames)))
        for name, column in (("low_bound", low), ("high_bound", high), ("state", states)):
            env[name] = np.zeros((len(frames), 5))
            env[name][:, -1] = column
        file["policy/actions"] = actions
        file.create_group("metadata").attrs["primitives"] = "autograsp" if gripper else "none"
    return path


def jpeg_bytes(frame):
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "JPEG", quality=98)
    return buffer.getvalue()


def with_predictor(evaluator, **changes):
    return replace(evaluator, predictor=replace(evaluator.predictor, **changes))


def guide_blocks(page, language, section=None):
    """Return the code of a page, or of what stands under one of its headings."""
    blocks, within = [], None if section else 0
    for token, following in pairwise(MarkdownIt().parse((DOCS / page).read_text(encoding="utf-8") + "\n---")):
        if token.type == "heading_open" and section:
            if following.content == section:
                within = int(token.tag[1])
            elif within and int(token.tag[1]) <= within:
                break
        elif token.type == "fence" and token.info == language and within is not None:
            blocks.append(token.content)
    assert blocks, f"{page} has no {language} under {section}"
    return blocks
