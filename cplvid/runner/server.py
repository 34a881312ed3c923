"""The server that workers are forked from. It imports torch while the command does, so this must not."""

from typing import Any

from cplvid.core.processes import worker_context
from cplvid.core.resources import cores, threads_are_given


def job_context() -> Any:
    return worker_context(["cplvid.runner.server_imports"])


def start_server_early(jobs: int | None) -> None:
    if cores() > 1 and (jobs > 1 if jobs else not threads_are_given()):
        job_context()
