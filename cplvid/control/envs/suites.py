"""One environment of a suite, for a loop of the user's own."""

from cplvid.config.control import EPISODE_STEPS, EnvironmentSettings
from cplvid.envs.base import PixelEnv
from cplvid.envs.suites import SUITES, find_suite


def make_env(suite: str, task: str, size: int = 64, settings: EnvironmentSettings | None = None) -> PixelEnv:
    """Return a Gymnasium environment. Close it when done. By default an episode has the suite's length."""
    found = find_suite(suite)
    found.choose_tasks([task])
    if settings is None and suite in SUITES:
        settings = EnvironmentSettings(episode_steps=EPISODE_STEPS[suite])
    return found.make(task, size, settings or EnvironmentSettings())
