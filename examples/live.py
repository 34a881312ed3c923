"""Learn from the built-in simulator while the lab changes under it: python examples/live.py"""

import argparse

import numpy as np

from cplvid import api

LABS = ["oak", "ice", "felt", "oak", "ice"]  # the learner is told none of this


def record(lab, random, frames=24):
    """Yield each frame of an episode, and the action that is taken at it."""
    lab.reset(int(random.integers(2**31)))
    for step in range(frames):
        if step % 4 == 0:
            action = random.uniform(-1, 1, lab.action_size)
        yield lab.render(64), action
        lab.step(action)


def psnr(learner, lab):
    """Forecast six frames of a few episodes that the learner never observes."""
    errors, random = [], np.random.default_rng(0)
    for _ in range(8):
        frames, actions = map(np.stack, zip(*record(lab, random, 8), strict=True))
        forecast = learner.forecast(frames[:2], actions=actions[:7])
        errors.append(np.square(forecast.frames / 255 - frames[2:] / 255).mean((1, 2, 3)))
    return -10 * np.log10(np.maximum(errors, 1e-10)).mean()


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--folder", default="runs/live-example", help="A second start goes on from the first.")
parser.add_argument("--episodes", type=int, default=30, help="In each lab.")
arguments = parser.parse_args()

with api.OnlineLearner("cpl-plus", arguments.folder) as learner:
    learner.end_episode()  # in case the last start was stopped within one
    random = np.random.default_rng([1, learner.frames])
    for name in LABS:
        lab = api.LabSimulator(name)
        before = f"{psnr(learner, lab):.1f} dB" if learner.steps else "nothing"
        for _ in range(arguments.episodes):
            for frame, action in record(lab, random):
                learner.observe(frame, action)
            learner.end_episode()
        print(f"{name} is {learner.task}: from {before} to {psnr(learner, lab):.1f} dB")

    lab.reset(7)
    for _ in range(6):
        lab.step([-1, 0])
    goal = lab.render(64)
    lab.reset(7)
    found = learner.plan(lab.render(64), goal)
    print(f"To repeat a push by (-1, 0), it plans a mean action of {found.actions.mean(0).round(1)}.")
    learner.save_pretrained(f"{arguments.folder}/model", overwrite=True)
    print(f"After {learner.frames:,} frames it holds {learner.state_bytes / 1e6:.1f} MB.")
