"""What can be checked on Linux of running elsewhere."""

import os
import subprocess
import sys

import pytest

WITHOUT_UNIX = """
import importlib, math, os, pkgutil, signal, sys
import filelock, psutil, torch  # a library makes its own choice by the system's name
for name in ("resource", "fcntl", "pwd", "grp", "termios"):
    sys.modules[name] = None
del os.fork, os.sched_getaffinity, signal.SIGKILL, signal.SIGUSR1, signal.SIGHUP, signal.SIGALRM
import cplvid
for module in pkgutil.walk_packages(cplvid.__path__, "cplvid."):
    if module.name != "cplvid.__main__":
        importlib.import_module(module.name)
assert math.isnan(cplvid.speed.timing.peak_megabytes(torch.device("cpu")))
"""
PRINTING = """
from cplvid.core.command import launch
from cplvid.core.console import say
launch(lambda: say("oak \\u6728"))
"""


@pytest.mark.slow
def test_every_module_loads_without_what_windows_lacks():
    subprocess.run([sys.executable, "-c", WITHOUT_UNIX], check=True)


def test_a_name_outside_the_code_page_of_a_log_does_not_end_the_command():
    printed = subprocess.check_output(
        [sys.executable, "-c", PRINTING], env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert printed.startswith(b"oak ")
