"""Control as the runner sees it: one method, one stream, one seed."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from statistics import fmean

import pandas as pd
import torch
from torch import Tensor, nn

from cplvid.config.control import ControlSettings, GraphSettings
from cplvid.control.agent import Agent
from cplvid.control.buffer import EpisodeBuffer
from cplvid.control.environments import EnvironmentPool
from cplvid.control.episodes import Episodes
from cplvid.control.loop import CollectionSchedule, ControlLoop
from cplvid.control.methods import ControlMethod
from cplvid.core.noise import stable_seed
from cplvid.data.schedule import Segment, in_turn
from cplvid.nn.trials import Trials
from cplvid.records.run import Costs, RunFolder
from cplvid.records.scores import EPISODE_SCORES, Cell, Row, write_table
from cplvid.runner.benchmark import Learner, StartAgain, sizes
from cplvid.runner.checkpoint import Checkpoint, save_checkpoint

CURVE_POINTS = 40


class ControlState(nn.Module):
    """All that a checkpoint holds. The buffer is empty between segments."""

    history: Tensor  # a row for each training episode: its task and its return

    def __init__(self, agents: list[Agent], buffer: EpisodeBuffer) -> None:
        super().__init__()
        self.agents, self.buffer = nn.ModuleList(agents), buffer
        self.register_buffer("history", torch.zeros(0, 2, dtype=torch.float64))


class ControlLearner(Learner):
    state: ControlState

    def __init__(
        self,
        method: ControlMethod,
        envs: EnvironmentPool,
        settings: ControlSettings,
        seed: int,
        device: torch.device,
        restarts: int = 0,
    ) -> None:
        self.method, self.envs, self.settings, self.tasks = method, envs, settings, envs.tasks
        self.scoring_seed, self.seed = seed, stable_seed(seed, "restart", restarts)
        self.may_restart = settings.restart.below is not None and restarts < settings.restart.limit
        self.device, self.trials = device, Trials()
        self.seed_for("build")
        with_tasks = settings.model_copy(update={"tasks": self.tasks})  # so that an agent can count them
        self.agents = [
            method.build(envs.action_size, with_tasks).to(device)
            for _ in range(len(self.tasks) if method.role == "single" else 1)
        ]
        length = settings.environment.agent_steps + 1
        self.state = ControlState(self.agents, EpisodeBuffer(length, settings.frame_size, envs.action_size))
        self.collection = CollectionSchedule(settings, self.agents[0].schedule)
        steps = [self.collection.updates if self.agents[0].trainable() else 0] * len(self.tasks)
        self.schedule = in_turn(steps, len(steps) if method.role == "joint" else 1, method.role != "single")

    @property
    def method_state(self) -> nn.Module:
        return self.agents[0]

    def seed_for(self, *purpose: object) -> None:
        torch.manual_seed(stable_seed(self.seed, *purpose))

    def agent_for(self, task: int) -> Agent:
        return self.agents[task if self.method.role == "single" else 0]

    def begin(self, segment: Segment) -> None:
        for task in segment.visits:
            self.seed_for("begin", task)
            self.agent_for(task).begin_task(task)
        if segment.steps:
            capacity = self.collection.schedule.buffer_frames // self.state.buffer.frames.shape[1]
            self.state.buffer.clear(len(segment.visits) * max(1, min(capacity, self.collection.episodes)))

    def loop(self, segment: Segment) -> ControlLoop:
        return ControlLoop(
            self.agent_for(segment.visits.start),
            self.state.buffer,
            partial(self.collect, segment.visits),
            segment.steps,
            stable_seed(self.seed, segment.visits.start),
            self.speed(),
            self.trials,
        )

    def speed(self) -> GraphSettings:
        asked, allowed = self.settings.speed, self.device.type == "cuda" and not self.method.custom
        return asked.model_copy(update={"cuda_graphs": asked.cuda_graphs and allowed})

    def collect(self, tasks: range, step: int) -> dict[str, float]:
        """Play the episodes that are due before a step. In joint training, each task gets as many."""
        played = int(self.state.buffer.added) // len(tasks)
        due = self.collection.episodes_before(step // len(tasks))
        for task in tasks if played < due else ():
            agent, random = self.agent_for(task).eval(), self.collection.random_episodes
            self.seed_for("explore", task, played)
            for policy, numbers in (
                (agent.act_at_random, range(played, min(random, due))),
                (agent.policy(task, explore=True), range(max(played, random), due)),
            ):
                seeds = [stable_seed(self.seed, "train", self.tasks[task], number) for number in numbers]
                for episodes in self.envs.play(task, seeds, policy):
                    self.state.buffer.add(episodes)
                    rows = torch.stack([episodes.task.double(), episodes.returns], dim=1)
                    self.state.history = torch.cat([self.state.history, rows])
        return {"return": float(self.state.history[-self.settings.environment.together :, 1].mean())}

    def end(self, segment: Segment) -> None:
        if self.may_restart and segment.visits == range(1) and not self.method.role:
            reached = float(torch.cat([one.returns for one in self.evaluate(0, 1, "restart")]).mean())
            if reached < (self.settings.restart.below or 0):
                raise StartAgain(f"the first task ended at a return of {reached:.1f}")
        for task in segment.visits:
            self.seed_for("end", task)
            self.agent_for(task).end_task(task, self.state.buffer)
        self.state.buffer.clear()

    def evaluate(self, task: int, seen: int, purpose: str, count: int | None = None) -> Iterator[Episodes]:
        """Play with no exploration, from starts that depend on the seed and the task's name alone.

        A task that has not been learned gets the latest label, which its own would be initialised from.
        """
        numbers = range(count or self.settings.evaluation.episodes)
        seeds = [stable_seed(self.scoring_seed, purpose, self.tasks[task], number) for number in numbers]
        torch.manual_seed(seeds[0])
        policy = self.agent_for(task).eval().policy(min(task, seen - 1), explore=False)
        return self.envs.play(task, seeds, policy)

    def scored_after(self, seen: int) -> int:
        return self.settings.evaluation.episodes * len(self.tasks)

    def score(self, seen: int, advance: Callable[[int], None]) -> Row:
        cells = {}
        for task, name in enumerate(self.tasks):
            returns, success, found = [], [], []
            for episodes in self.evaluate(task, seen, self.settings.split):
                returns += episodes.returns.tolist()
                success += episodes.success.tolist()
                found += self.inferred_correctly(task, episodes)
                advance(len(episodes))
            cells[name] = cell_of(returns, success, found)
        return cells

    @torch.no_grad()
    def inferred_correctly(self, task: int, episodes: Episodes) -> list[bool]:
        inferred = self.agent_for(task).inferred_tasks(episodes.frames, episodes.actions)
        return [] if inferred is None else (torch.as_tensor(inferred) == task).view(len(episodes)).tolist()

    def take_over(self, donor: RunFolder, folder: RunFolder) -> None:
        """Repeat each `begin_task`, as the donor's checkpoints may lack the state that it adds."""
        for segment in self.schedule:
            self.begin(segment)
            theirs = Checkpoint.read(donor.checkpoint_after(segment.seen))
            own = {f"strategy/{name}": tensor for name, tensor in self.state.state_dict().items()}
            self.restore(Checkpoint(theirs.position, own | theirs.tensors), segment)
            save_checkpoint(folder.checkpoint_after(segment.seen), theirs.position, self.state)

    def finish(self, folder: RunFolder, costs: Costs) -> dict[str, float]:
        if costs.real_steps:
            write_table(self.learning_curve(), folder.learning_curve)
        return sizes(self.state.agents, self.agents[0].trainable(), self.single_task_bytes)

    def single_task_bytes(self) -> int:
        first = self.settings.model_copy(update={"tasks": self.tasks[:1]})
        (single := self.method.build(self.envs.action_size, first).to(self.device)).begin_task(0)
        return sum(weight.nbytes for weight in single.trainable())

    def close(self) -> None:
        self.envs.close()

    def learning_curve(self) -> pd.DataFrame:
        """Return the mean return of the training episodes, in up to `CURVE_POINTS` points of each task."""
        episodes = pd.DataFrame(self.state.history.numpy(), columns=["task", "return"])
        number = episodes.groupby("task").cumcount()
        episodes["steps"] = (number + 1) * self.settings.environment.agent_steps
        point = (number // math.ceil(self.collection.episodes / CURVE_POINTS)).rename("point")
        curve = episodes.groupby(["task", point]).agg({"steps": "max", "return": "mean"}).reset_index(0)
        return curve.assign(task=[self.tasks[int(task)] for task in curve["task"]])


def cell_of(returns: list[float], success: list[float], found: list[bool]) -> Cell:
    """Success is NaN on a task that does not define it."""
    each = pd.DataFrame({"episode": range(len(returns)), "return": returns, "success": success})
    if each["success"].notna().any():  # a task may report it only when it happens
        each["success"] = each["success"].fillna(0)
    summary = {"episodes": len(each), "return": each["return"].mean(), "return_std": each["return"].std()}
    accuracy = {"task_accuracy": fmean(found)} if found else {}
    return Cell(summary | {"success": each["success"].mean()} | accuracy, {EPISODE_SCORES: each})
