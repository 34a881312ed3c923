"""A pytest plug-in: `--cpu-times` prints CPU seconds, which vary less with the load than durations do.

Child processes count. A shared fixture counts towards the first test that uses it.
"""

from collections import Counter
from contextlib import suppress

import psutil
import pytest

SHOWN_TESTS = 30


def pytest_addoption(parser):
    parser.addoption("--cpu-times", action="store_true", help="print CPU seconds by test, file and tier")


def pytest_configure(config):
    if config.getoption("--cpu-times"):
        config.pluginmanager.register(CpuTimes())


def cpu_seconds():
    this, total = psutil.Process(), 0
    for process in [this, *this.children(recursive=True)]:
        with suppress(psutil.Error):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


class CpuTimes:
    def __init__(self):
        self.last, self.tests = 0, []

    def pytest_collection_finish(self):
        self.last = cpu_seconds()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        if call.when == "teardown":
            # The report carries it from a worker of pytest-xdist.
            before, self.last = self.last, cpu_seconds()
            report.cpu_seconds = max(0, self.last - before)
            marks = (name for name in ("release", "slow") if item.get_closest_marker(name))
            report.tier = next(marks, "unmarked")
        return report

    def pytest_runtest_logreport(self, report):
        if hasattr(report, "cpu_seconds"):
            self.tests.append(report)

    def pytest_terminal_summary(self, terminalreporter):
        tests, files, tiers = Counter(), Counter(), Counter()
        for test in self.tests:
            tests[f"{test.tier:8} {test.nodeid}"] += test.cpu_seconds
            files[f"{test.tier:8} {test.nodeid.split('::')[0]}"] += test.cpu_seconds
            tiers[test.tier] += test.cpu_seconds
        most = None if terminalreporter.verbosity > 0 else SHOWN_TESTS
        tables = {"test": tests.most_common(most), "file": files.most_common(), "tier": tiers.most_common()}
        for title, rows in tables.items():
            terminalreporter.section(f"CPU seconds by {title}")
            for name, seconds in rows:
                terminalreporter.line(f"{seconds:7.1f} {name}")
