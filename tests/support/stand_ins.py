"""A pytest plug-in that skips figures and worker processes, which take longer than a tiny run.

A test gets the real ones with the mark `figures` or `workers`. A fixture that is shared by several
tests gets them inside `with real("figures"):`.
"""

import pkgutil
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from inspect import isfunction
from itertools import chain

import pytest
from matplotlib.figure import Figure
from PIL import Image

from cplvid import reports, tuning
from cplvid.core.errors import UnusableFile
from cplvid.ingest import workers

wanted = set()


@contextmanager
def real(*features):
    added = set(features) - wanted
    wanted.update(added)
    try:
        yield
    finally:
        wanted.difference_update(added)


def switched(feature, function, stand_in):
    @wraps(function)
    def either(*arguments, **options):
        return (function if feature in wanted else stand_in)(*arguments, **options)

    return either


def run_here(in_flight, waiting, workers):
    for job in chain(in_flight, waiting):
        try:
            yield job()
        except UnusableFile as problem:
            yield problem


def save_pixel(figure, path, **options):
    Image.new("L", (1, 1)).save(path, "PNG")


def write_pixel(clips, rows, columns, captions, path, *options):
    Image.new("L", (1, 1)).save(path, "GIF")


def drawing_stand_in(function):
    """Functions that build a figure are known by their return type. An optional figure is left out."""
    if function.__name__ == "write_grid":
        return write_pixel
    by_type = {Figure: lambda *_, **__: Figure(), Figure | None: lambda *_, **__: None}
    return by_type.get(function.__annotations__.get("return"))


def modules_of(package):
    found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    return [import_module(one.name) for one in found]


@pytest.fixture(scope="session", autouse=True)
def stand_ins():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workers, "run_in_pool", switched("workers", workers.run_in_pool, run_here))
        patch.setattr(Figure, "savefig", switched("figures", Figure.savefig, save_pixel))
        for module in [*modules_of(reports), *modules_of(tuning)]:
            for name, value in list(vars(module).items()):
                if isfunction(value) and (stand_in := drawing_stand_in(value)):
                    patch.setattr(module, name, switched("figures", value, stand_in))
        yield


@pytest.fixture(autouse=True)
def real_where_marked(request):
    with real(*(name for name in ("figures", "workers") if request.node.get_closest_marker(name))):
        yield


@pytest.fixture
def no_flops(monkeypatch):
    """Counting them takes a fifth of a tiny run."""
    for name in ("step_flops", "forecast_flops"):
        monkeypatch.setattr(f"cplvid.forecasting.learner.{name}", lambda *arguments: 1.0)
