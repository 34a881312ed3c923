"""From a data set's name and `prepare`'s options to its plan, and to its usual folder."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from inspect import signature
from pathlib import Path

from cplvid.core.errors import UserError
from cplvid.core.locks import taking_turns
from cplvid.core.sizes import SIZE_STEP, FrameSize, sides, size_of
from cplvid.data.manifest import MANIFEST
from cplvid.ingest import limits
from cplvid.ingest.destination import Destination
from cplvid.ingest.plan import Plan
from cplvid.ingest.preparation import write_prepared
from cplvid.ingest.sources.arrays.axes import LEAST_SIDE
from cplvid.ingest.sources.catalogue import SOURCES, source_named

FLAGS = {"size": "--frame-size", "levels": "--range"}


def plan_for(
    name: str,
    source: Path | None = None,
    tasks: Sequence[str] | None = None,
    *,
    frame_size: FrameSize | None = None,
    workers: int | None = None,
    destination: Destination | None = None,
    **options: object,
) -> Plan:
    """A source takes the options that its plan function has parameters for."""
    if source_named(name).simulated and source:
        raise UserError(f"{name} is simulated here, so it takes no --source.")
    options["size"] = None if frame_size is None else checked_size(frame_size, name)
    given = {key: value for key, value in options.items() if value}
    takes = signature(planner(name)).parameters
    for key in given:
        if key not in takes:
            takers = [other for other in SOURCES if key in signature(planner(other)).parameters]
            flag = FLAGS.get(key, f"--{key.replace('_', '-')}")
            raise UserError(f"Only {', '.join(takers)} take{'s' * (len(takers) == 1)} {flag}.")
    given |= {"name": name, "source": source, "tasks": tasks, "workers": workers, "destination": destination}
    return planner(name)(**{key: given[key] for key in given if key in takes})


def planner(name: str) -> Callable[..., Plan]:
    return import_module(f"{__package__}.{SOURCES[name].module}").plan


def checked_size(given: FrameSize, name: str) -> FrameSize:
    least, step = (LEAST_SIDE, 1) if name == "arrays" else (SIZE_STEP, SIZE_STEP)
    with suppress(ValueError):
        if all(side in range(least, limits.FRAME_SIZE + 1, step) for side in sides(given)):
            return size_of(*sides(given))
    side = f"a multiple of {step}," if step > 1 else f"a number from {least}"
    raise UserError(
        f"--frame-size takes {side} up to {limits.FRAME_SIZE}, or a height and a width as in 48x64."
    )


def default_folder(name: str) -> Path:
    """Return where `prepare NAME` writes, having built the data there if that needs no download."""
    path, source = Path("data", name), SOURCES.get(name)
    if not (path / MANIFEST).exists():
        if not (source and source.simulated):
            download = " With no --source, `prepare` downloads it." if source and source.downloaded else ""
            raise UserError(
                f"There is no prepared data in {path}. Run `cplvid prepare {name} --source FOLDER` first, "
                f"or name a prepared folder in --data.{download}"
            )
        with taking_turns([path.with_name(f".{name}.lock")]):
            if not (path / MANIFEST).exists():  # another job of an array may have built it meanwhile
                write_prepared(plan_for(name), path)
    return path
