"""Sharing the cases of one test among the tiers."""

import pytest


def tiered(cases, quick=(), slow=()):
    """Return the cases for `parametrize`. Those that are neither quick nor slow are marked `release`."""
    cases = list(cases)
    assert all(case in cases for case in (*quick, *slow))

    def marks(case):
        return () if case in quick else pytest.mark.slow if case in slow else pytest.mark.release

    return [pytest.param(*case if isinstance(case, tuple) else [case], marks=marks(case)) for case in cases]
