"""How many runs go at once, and with how many threads."""

import sys
from types import ModuleType

import pytest
import torch
from builders import CPU, tiny_recipe

from cplvid.core import resources
from cplvid.core.errors import UserError
from cplvid.experiment import Experiment
from cplvid.forecasting.strategies.base import Strategy
from cplvid.runner.allotment import Allotment

GB = 2**30


@pytest.fixture
def machine(monkeypatch):
    """Eight cores and plenty of memory, with no threads given."""
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr("cplvid.runner.allotment.cores", lambda: 16)  # with hyperthreads
    monkeypatch.setattr("cplvid.runner.allotment.free_bytes", lambda: 64 * GB)
    return monkeypatch


def allotted(data, jobs=None, size="fast", most=None, **keys):
    """Return the runs at a time, and the threads of each."""
    experiment = Experiment.of(tiny_recipe({"methods": ["cpl-base"]} | keys, size), data, CPU)
    allotment, record = experiment.pool(jobs, most).allotment, experiment.records[-1]
    return allotment.count if allotment.travels(record) else 1, allotment.threads(record)


def test_a_small_model_has_one_thread_however_many_run(tiny_data, machine):
    assert [allotted(tiny_data, jobs) for jobs in (None, 1, 3)] == [(8, 1), (1, 1), (3, 1)]


def test_a_large_model_has_the_machine_unless_jobs_are_asked_for(tiny_data, machine):
    assert allotted(tiny_data, size="paper") == allotted(tiny_data, **{"mixture.hidden": 192}) == (1, 8)
    assert allotted(tiny_data, 2, "paper") == (2, 4)
    assert allotted(tiny_data, 8, "paper", most=2) == (2, 4)


def test_memory_and_a_quota_bound_the_default(tiny_data, machine):
    machine.setattr("cplvid.runner.allotment.cores", lambda: 4)
    assert (allotted(tiny_data), allotted(tiny_data, size="paper")) == ((4, 1), (1, 4))
    machine.setattr("cplvid.runner.allotment.free_bytes", lambda: 5 * GB)
    assert allotted(tiny_data) == (2, 1)


def test_threads_that_the_user_gives_are_those_of_each_run(tiny_data, machine):
    machine.setenv("OMP_NUM_THREADS", "8")
    assert (allotted(tiny_data), allotted(tiny_data, 2)) == ((1, 8), (2, 8))


def test_each_gpu_takes_one_run(machine):
    machine.setattr(torch.cuda, "device_count", lambda: 4)
    assert Allotment([], torch.device("cuda"), bool).count == 4


def test_under_torchrun_nothing_changes_and_jobs_are_refused(tiny_data, machine):
    machine.setattr("cplvid.core.ranks.launched", lambda: True)
    assert allotted(tiny_data) == (1, 8)
    with pytest.raises(UserError, match="torchrun"):
        allotted(tiny_data, 2)


@pytest.mark.parametrize("module", ["__main__", "made_in_memory"])
def test_a_class_that_no_worker_can_import_stays_here(tiny_data, machine, module):
    machine.setitem(sys.modules, module, home := ModuleType(module))
    home.Mine = type("Mine", (Strategy,), {"__module__": module})
    machine.setattr("cplvid.forecasting.contract.Contract.check", lambda contract: set())
    assert allotted(tiny_data, 2, methods=[f"svg+{module}:Mine"]) == (1, 1)


@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        (
            "0::/job/step",
            {
                "job/step/cpu.max": "max 100000",
                "job/cpu.max": "350000 100000",
                "job/step/memory.max": "max",
                "job/memory.max": GB,
            },
        ),
        (
            "4:memory:/outside\n1:cpu,cpuacct:/job\n0::/",
            {
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100000,
                "cpu/job/cpu.cfs_quota_us": 300000,
                "cpu/job/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": GB,
            },
        ),
    ],
    ids=["version 2", "version 1"],
)
def test_the_limits_of_a_cgroup_or_one_above_it_hold(tmp_path, monkeypatch, memberships, files):
    for name, text in {"own": memberships, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "MEMBERSHIPS", tmp_path / "own")
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(8), raising=False)
    assert resources.cores() == 3 and resources.free_bytes() < GB
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(2))
    assert resources.cores() == 2
