"""Keeps a released import working. The code is in `cplvid.envs`."""
