"""Where `make_env` was first released."""

from cplvid.envs.suites import make_env

__all__ = ["make_env"]
