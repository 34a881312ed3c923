"""The cases of `cplvid bench` for rollouts and plans, with the robot recipe's `cpl-plus`."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cplvid.config.recipes import read_recipe
from cplvid.data.clips import to_uint8
from cplvid.data.manifest import FRAME_SIZE, Framing
from cplvid.forecasting.inputs import open_for
from cplvid.forecasting.methods import find_method
from cplvid.forecasting.planning import planner
from cplvid.forecasting.prediction.trained import TrainedModel
from cplvid.forecasting.settings import Settings
from cplvid.speed.cases import Bench, learned
from cplvid.speed.footage import robot_episode
from cplvid.speed.timing import Case, Workload, relative_error

FLEET = "fleet"  # the folder of `fleet_plan`, within the other data's
CANDIDATES, FEW_TASKS = 256, 4


class Trial:
    """A model, a context of its first task, and candidates. One robot has all tasks, so each is possible."""

    def __init__(self, bench: Bench, tasks: int = FEW_TASKS) -> None:
        settings = read_recipe("lerobot", {"frame_size": bench.fast.frame_size}, [Settings]).settings
        stream, self.model = open_for(settings, bench.data / FLEET), TrainedModel.__new__(TrainedModel)
        model, shape = self.model, stream.shape
        model.settings, model.shape, model.action_scales = settings, shape, stream.action_scales
        model.tasks = model.labels = stream.task_names[:tasks]
        model.method, model.device, model.seed = find_method("cpl-plus", settings), bench.device, 0
        model.data_name, model.framing = "labs", Framing.of("labs", FRAME_SIZE, {})
        model.strategy = learned("cpl-plus", stream.training[:tasks], settings).to(bench.device)
        [episode] = robot_episode("test", 0, model.tasks[0])
        assert episode.actions is not None
        self.frames, self.past = episode.frames[: shape.context], episode.actions[: shape.context - 1]
        self.goal = episode.frames[shape.length - 1]
        self.candidates = np.random.default_rng(0).uniform(
            -1, 1, (CANDIDATES, shape.horizon, shape.action_size)
        )

    def rollout(self, last: int | None) -> Tensor:
        frames = self.model.rollout(self.frames, self.candidates, past_actions=self.past, last=last)
        frames[0, 0, 0, 0, 0].item()  # waits for the device
        return frames

    def forecasts(self) -> list[NDArray]:
        forecast = partial(self.model.forecast, self.frames, standardised=False)
        return [forecast(actions=np.concatenate([self.past, one])).frames for one in self.candidates]

    def error(self, last: int | None) -> float:
        made = to_uint8(self.rollout(last)).cpu()
        expected = torch.from_numpy(np.stack(self.forecasts()))[:, -made.shape[1] :]
        return relative_error(zip(made, expected, strict=True))

    def plan(self) -> None:
        planner.plan(self.model, self.frames, self.goal, past_actions=self.past, rounds=3, candidates=200)


def against_forecasts(last: int | None, bench: Bench) -> Case:
    trial = Trial(bench)
    tuned = Workload(partial(trial.rollout, last), CANDIDATES)
    return Case(Workload(trial.forecasts, CANDIDATES), tuned, partial(trial.error, last))


def after_many_tasks(tasks: int, bench: Bench) -> Case:
    """The last frame alone is the harder case, since inference then takes the largest share."""
    few, many = Trial(bench), Trial(bench, tasks)
    plain, tuned = (Workload(partial(trial.rollout, 1), CANDIDATES) for trial in (few, many))
    return Case(plain, tuned, partial(many.error, 1))


def plan(bench: Bench) -> Case:
    return Case(None, Workload(Trial(bench).plan, 1), None)
