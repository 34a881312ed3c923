"""A pytest plug-in: with `--no-skips`, a test that lacks a package or a program fails."""

import pytest


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="let tests skip only for a GPU or the samples")


def refuse_skip(report, config):
    if report.skipped and config.getoption("--no-skips") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"{report.longrepr[-1]}, which --no-skips forbids."
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    may_skip = item.get_closest_marker("gpu") or "samples" in item.fixturenames
    return report if may_skip else refuse_skip(report, item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return refuse_skip((yield), collector.config)
