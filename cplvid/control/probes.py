"""Diagnostics of a finished run: how its world model and critic now do on the earlier tasks."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from cplvid.control.dreamer.agent import Dreamer
from cplvid.control.dreamer.cpl import CPL
from cplvid.control.dreamer.experts import Experts
from cplvid.control.episodes import Episodes
from cplvid.control.learner import ControlLearner
from cplvid.data.clips import as_pictures, to_uint8
from cplvid.records.examples import Showcase
from cplvid.records.run import Costs, RunFolder
from cplvid.records.scores import write_table
from cplvid.runner.checkpoint import Checkpoint

CONTEXT, CLIP_FRAMES = 5, 50  # of the paper's Figures 8 and 9
EPISODE_FRAMES = 100  # shown of an episode
DRIFT_EPISODES = 10
REPLAY_EXAMPLES = 4


class ProbedLearner(ControlLearner):
    def finish(self, folder: RunFolder, costs: Costs) -> dict[str, float]:
        """The probes load the run's checkpoints, so the learner cannot be trained afterwards."""
        totals, self.folder = super().finish(folder, costs), folder
        if (drift := self.drift()) is not None:
            write_table(drift, folder.drift)
        self.showcase().write(folder.showcase)
        return totals

    def load_checkpoint(self, seen: int) -> None:
        Checkpoint.read(self.folder.checkpoint_after(seen)).restore_strategy(self.state)

    @torch.no_grad()
    def drift(self) -> pd.DataFrame | None:
        """Figure 6: the reward and the value that each checkpoint gives the same first-task episodes."""
        agent, rows = self.agent_for(0), []
        # The first task's expert never changes, so `Experts` has no drift.
        if not isinstance(agent, Dreamer) or isinstance(agent, Experts) or self.method.role:
            return None
        self.load_checkpoint(1)
        count = min(DRIFT_EPISODES, self.settings.evaluation.episodes)
        episodes = Episodes.joined(list(self.evaluate(0, 1, "drift", count)))
        frames, actions, rewards, task = agent.trajectory(episodes.to(agent.device))
        for done, name in enumerate(self.tasks, start=1):
            self.load_checkpoint(done)
            codes = torch.cat([agent.world.encode(part, task) for part in frames.split(CLIP_FRAMES)])
            states = agent.world.observe(codes, actions, task, sample=False)[0][1:]
            predicted, true = agent.world.reward(states, task), rewards[1:]
            values = {
                "reward": true,
                "predicted_reward": predicted,
                "reward_error": (predicted - true).abs(),
                "value": agent.critic(states, task),
            }
            means = {key: float(value.mean()) / agent.reward_scale for key, value in values.items()}
            rows.append({"after_task": name, **means})
        return pd.DataFrame(rows)

    @torch.no_grad()
    def showcase(self) -> Showcase:
        tasks = range(last := len(self.tasks))
        self.load_checkpoint(last)
        played = [self.episode(task, last) for task in tasks]
        episodes = pictures([one.frames[0, :: -(-one.frames.shape[1] // EPISODE_FRAMES)] for one in played])
        if not isinstance(agent := self.agent_for(0), Dreamer):
            return Showcase(self.tasks, episodes)
        imagined_then = []
        for task in tasks:
            seen = min(one.seen for one in self.schedule if one.scored and one.seen > task)
            self.load_checkpoint(seen)
            if seen < last:
                played[task] = self.episode(task, seen)
            imagined_then.append(self.imagination(played[task]))
        return Showcase(
            self.tasks,
            episodes,
            pictures([one.frames[0, :CLIP_FRAMES] for one in played]),
            pictures([self.forecast(one) for one in played]),
            pictures(imagined_then),
            pictures([self.imagination(one) for one in played]),
            replayed(agent, last - 1) if isinstance(agent, CPL) and last > 1 else None,
        )

    def episode(self, task: int, seen: int) -> Episodes:
        return next(self.evaluate(task, seen, "showcase", 1))

    def observed(self, episode: Episodes, context: int) -> tuple[Dreamer, Tensor, Tensor, Tensor]:
        """Return the episode's agent, its states in the first frames, the actions to show, and the task."""
        agent = self.agent_for(int(episode.task))
        assert isinstance(agent, Dreamer)
        agent = agent.expert_for(int(episode.task)) if isinstance(agent, Experts) else agent
        frames, actions, _, task = agent.trajectory(episode.to(agent.device))
        codes = agent.world.encode(frames[:context], task)
        states, _ = agent.world.observe(codes, actions[:context], task, sample=False)
        return agent, states, actions[:CLIP_FRAMES], task

    def forecast(self, episode: Episodes) -> Tensor:
        """Figure 8: observe a few frames, and then predict open-loop from the true actions."""
        context = min(CONTEXT, episode.frames.shape[1] // 2)
        agent, [*path], actions, task = self.observed(episode, context)
        for action in actions[context:]:
            path.append(agent.world.predict(path[-1], action, task, sample=False))
        forecast = agent.world.decode(torch.stack(path), task)[:, 0]
        forecast[:context] = 1  # the context is left white
        return to_uint8(forecast)

    def imagination(self, episode: Episodes) -> Tensor:
        """Figure 9: observe one frame, and then roll the actor out in the model."""
        agent, [state], actions, task = self.observed(episode, 1)
        self.seed_for("imagine")
        path, _ = agent.imagine(state, task, len(actions) - 1)
        return to_uint8(agent.world.decode(path, task)[:, 0])


def replayed(agent: CPL, earlier_tasks: int) -> NDArray[np.uint8]:
    clips = []
    for task in range(earlier_tasks):
        batch = agent.replay_batch(torch.full((REPLAY_EXAMPLES,), task)).to(agent.device)
        first = agent.first_frames(batch)
        rollout = agent.generate_rollout(first, batch.task)
        clips.append(to_uint8(torch.cat([first[None], rollout.frames]).transpose(0, 1)))
    return pictures(clips)


def pictures(clips: list[Tensor]) -> NDArray[np.uint8]:
    return as_pictures(torch.stack(clips))
