"""Letting the workers import torch while the command does. So this module must not import it."""

from cplvid.core.processes import worker_context
from cplvid.core.resources import cores, threads_are_given

PRELOADED = ["cplvid.experiment", "torch._dynamo"]  # torch's optimisers import the second


def preload_workers(jobs: int | None) -> None:
    if cores() > 1 and (jobs > 1 if jobs else not threads_are_given()):
        worker_context(PRELOADED)
