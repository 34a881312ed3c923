"""The cores and the memory that this process may use, within a container's or a scheduler's limits."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS, MEMBERSHIPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*limits("", "cpu.max"), *limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([allowed, *(max(1, quota // period) for quota, period in quotas)])


def free_bytes() -> int:
    bounds = [*limits("", "memory.max"), *limits("memory", "memory.limit_in_bytes")]
    held = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(bound - held for [bound] in bounds)])


def threads_are_given() -> bool:
    return any(os.environ.get(name) for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"))


def limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Yield the numbers in these files of our cgroup and of each above it. Version 2 names no controller."""
    for line in MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        for level in (own := Path(group.lstrip("/")), *own.parents):
            with suppress(OSError):
                words = " ".join((CGROUPS / controller / level / name).read_text() for name in files).split()
                if all(map(str.isdigit, words)):  # no limit is written as max, or as -1
                    yield [int(word) for word in words]
