"""The live learner in `cplvid bench`: its frames a second, and its memory and score over a long stream."""

import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from statistics import fmean

import psutil
from numpy.typing import NDArray

from cplvid.config.recipes import read_recipe
from cplvid.core.console import say
from cplvid.core.device import describe, full_precision
from cplvid.data.streams import Stream
from cplvid.envs.pushers_world import LABS
from cplvid.forecasting.evaluation.evaluator import Evaluator
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.live.learner import OnlineLearner
from cplvid.forecasting.prediction.predictor import Predictor
from cplvid.forecasting.prediction.trained import TrainedModel
from cplvid.forecasting.settings import Settings
from cplvid.ingest.preparation import write_prepared
from cplvid.ingest.sources import pushers
from cplvid.records.run import RunFolder
from cplvid.records.scores import read_scores
from cplvid.speed.cases import Bench
from cplvid.speed.growth import measure_run
from cplvid.speed.timing import Case, Workload, in_new_process

RECIPE, METHOD = "live", "cpl-plus"
TIMED_EPISODES = 16  # of each lab, which is long enough for the detector to trust its looks
# Of each lab. A visit then ends on a whole batch, so that `run` changes task at the same frames.
EPISODES, ROUNDS = 216, 2
KEYS: dict[str, object] = {"schedule.rounds": ROUNDS, "evaluation.cells": "diagonal"}


def observe(learner: OnlineLearner, frames: NDArray, actions: NDArray) -> None:
    for frame, action in zip(frames, [*actions, None], strict=True):
        learner.observe(frame, action)
    learner.end_episode()


def frames_while_training(bench: Bench) -> Case:
    """The lab keeps changing, and the learner saves itself as often as it does by default."""
    episodes = cycle([pushers.record_episode(lab, "train", n) for lab in LABS for n in range(TIMED_EPISODES)])
    learner = OnlineLearner(METHOD, bench.data / "learner", device=bench.device.type)

    def work() -> None:
        [episode] = next(episodes)
        assert episode.actions is not None
        observe(learner, episode.frames, episode.actions)

    return Case(None, Workload(work, pushers.EPISODE_FRAMES), None)


def measure_live(device: str, scratch: Path, seed: int) -> Iterator[dict[str, object]]:
    """Yield a row for each visit of the live learner, and then one for `run` on the same single pass."""
    data, out = scratch / "data", scratch / "runs"
    write_prepared(pushers.plan(episodes=EPISODES), data)
    say("Learning live")
    yield from (rows := in_new_process(learn_live, data, scratch, device, seed))
    say("Making the same pass with `run`")
    keys = (f"--set={key}={value}" for key, value in KEYS.items())
    hardware = measure_run(data, out, device, (RECIPE, f"--methods={METHOD}", f"--seeds={seed}", *keys))[
        "hardware"
    ]
    record = (run := RunFolder.of(out, METHOD, seed)).read()
    scores = read_scores(run.path)
    yield {
        "learner": "run",
        "frames": rows[-1]["frames"],
        "steps": record.costs.real_steps,
        "psnr": scores[scores["after_task"] == scores["after_task"].iloc[-1]]["psnr"].mean(),
        "hardware": hardware,
    }


def learn_live(data: Path, scratch: Path, device: str, seed: int) -> list[dict[str, object]]:
    stream = open_for(read_recipe(RECIPE, KEYS, [Settings]).settings, data)
    overrides = {key: value for key, value in KEYS.items() if not key.startswith("schedule")}
    rows: list[dict[str, object]] = []
    with OnlineLearner(METHOD, scratch / "learner", overrides=overrides, seed=seed, device=device) as learner:
        for part, task in ((part, task) for part in range(ROUNDS) for task in stream.training):
            started, before, share = time.process_time(), learner.frames, len(task.sequences) // ROUNDS
            for episode in task.sequences[part * share : (part + 1) * share]:
                assert episode.actions is not None
                observe(learner, episode.frames.whole(), episode.actions.whole())
            rows.append(
                {
                    "learner": f"live, after {task.name}",
                    "frames": learner.frames,
                    "steps": learner.steps,
                    "tasks_found": len(learner.tasks),
                    "cpu_ms_a_frame": 1000 * (time.process_time() - started) / (learner.frames - before),
                    "memory_mb": psutil.Process().memory_info().rss / 1e6,
                    "state_bytes": learner.state_bytes,
                    "hardware": describe(learner.model.device),
                }
            )
        learner.save_pretrained(scratch / "model")
    rows[-1]["psnr"] = final_psnr(TrainedModel.from_pretrained(scratch / "model", device=device), stream)
    return rows


@full_precision()
def final_psnr(model: TrainedModel, stream: Stream) -> float:
    predictor = Predictor.of(model.method, model.strategy, len(model.labels), model.settings)
    evaluator = Evaluator(predictor, model.labels, model.seed, model.device)
    return fmean(evaluator.score(task).summary["psnr"] for task in stream.scored)
