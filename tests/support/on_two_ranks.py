"""Run by `torchrun` for test_ranks.py: several runs, of which each process reports what it did."""

import hashlib
import json
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from builders import CPU, UNEVEN, run_recipe, tiny_recipe

from cplvid.core import ranks
from cplvid.core.errors import UserError
from cplvid.data.streams import ScoredTask
from cplvid.forecasting.catalogue import METHODS, STRATEGIES, Named
from cplvid.forecasting.strategies.base import Strategy
from cplvid.forecasting.training.loop import TrainingLoop
from cplvid.nn import compiling
from cplvid.runner.runner import Runner
from cplvid.runner.termination import Terminated, raising_terminated


class Hoarding(Strategy):
    """Has what is hardest to keep alike: running statistics, dropout, and frames kept at random."""

    def __init__(self, model, shape, settings):
        super().__init__(model, shape, settings)
        self.norm = torch.nn.BatchNorm2d(shape.channels)
        self.kept = torch.nn.Parameter(
            torch.zeros(shape.channels, shape.size, shape.size), requires_grad=False
        )

    def batches(self, real, step):
        yield real
        self.kept += torch.rand(()) * real.frames[-1, 0]

    def forward(self, clips, progress):
        extra = torch.dropout(self.norm(clips.frames[:, 0]), 0.5, True).square().mean()
        return super().forward(clips, progress) | {"extra": extra}


def spy(owner, name, note):
    original = getattr(owner, name)

    def spying(*arguments):
        result = original(*arguments)
        note(*arguments)
        return result

    setattr(owner, name, spying)


def digest(module):
    return hashlib.sha256(b"".join(one.numpy().tobytes() for one in module.state_dict().values())).hexdigest()


def main(data, out):
    STRATEGIES["hoarding"], METHODS["hoarding"] = (
        SimpleNamespace(load=lambda: Hoarding, about=""),
        Named("cpl-base+hoarding"),
    )
    reports, report = {}, {}

    def note_step(loop, step):
        report["steps"].append(step)
        if len(report["steps"]) == report["stop_after"] and not ranks.is_leader():
            os.kill(os.getpid(), signal.SIGTERM)

    spy(Path, "replace", lambda _, target: report["written"].append(target.name))
    spy(Runner, "learn", lambda runner, _: report["states"].append(digest(runner.learner.state)))
    spy(TrainingLoop, "step", note_step)
    spy(
        ScoredTask,
        "batches",
        lambda task, *options: report["scored"].append([len(task), *(options[3] if options[3:] else ())]),
    )

    def run(name, changes, folder=None, stop_after=None):
        report.update(written=[], states=[], steps=[], scored=[], stop_after=stop_after, end="finished")
        try:
            run_recipe(tiny_recipe(UNEVEN | changes), data, out / (folder or name), CPU)
        except (Terminated, UserError) as error:
            report["end"] = str(error)
        reports[name] = dict(report)

    with ranks.joined(CPU), raising_terminated():
        run(
            "all",
            {"methods": [*tiny_recipe().methods, "hoarding", "predrnn-ewc", "predrnn-lwf", "rehearsal"]},
        )
        run("one clip", {"methods": ["cpl-full"], "training.batch_size": 1, "evaluation.max_clips": 1})
        standard = ["er", "der++", "agem", "si", "packnet", "lora"]
        brief = {"tasks": ["oak", "ice"], "training.steps": 2, "evaluation.max_clips": 1}
        run("standard", {"methods": standard, "world_model": "action-flow", **brief})
        openings = {"openings": {"steps": 2, "clips": 8}}
        run("openings", {"methods": ["cpl-clips"], **brief, **openings})
        hidden = {"schedule": {"rounds": 2, "boundaries": "hidden"}, "probes": {"points": 1, "clips": 2}}
        run("hidden", {"methods": ["cpl-plus", "er"], **brief, **hidden, "detector.warm_up": 2})
        compiled = {"methods": ["cpl-base"], **brief, "speed.compile": True, "speed.bf16": False}
        run("uncompiled", compiled | {"speed.compile": False})
        compiling.BACKEND = {"backend": "aot_eager"}
        run("compiled", compiled)
        compiling.BACKEND = {"backend": "aot_eager" if ranks.is_leader() else "missing"}
        run("no compiler", compiled)
        run("stopped", {"methods": ["cpl-full"]}, stop_after=8)
        run("resumed", {"methods": ["cpl-full"]}, "stopped")
        run("changed", {"training.steps": 2}, "all")
        run("diverged", {"methods": ["cpl-base"], "training.learning_rate": 1e30})
        (out / f"rank{ranks.rank}.json").write_text(json.dumps(reports))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
