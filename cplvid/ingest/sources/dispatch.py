"""From a data set's name and `prepare`'s options to its plan, and to its usual folder."""

from collections.abc import Sequence
from contextlib import suppress
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from cplvid.core.errors import UserError
from cplvid.core.locks import taking_turns
from cplvid.core.sizes import SIZE_STEP, FrameSize, sides, size_of
from cplvid.data.manifest import MANIFEST, Levels
from cplvid.ingest import limits
from cplvid.ingest.destination import Destination
from cplvid.ingest.plan import Plan
from cplvid.ingest.preparation import write_prepared
from cplvid.ingest.sources.arrays.axes import LEAST_SIDE
from cplvid.ingest.sources.catalogue import SOURCES
from cplvid.ingest.sources.folder.source import FolderOptions
from cplvid.ingest.sources.lerobot.source import LeRobotOptions

FLAGS = {
    "size": "--frame-size",
    "levels": "--range",
    **dict.fromkeys(("sample", "all_cameras", "from_tfds"), "--sample, --all-cameras and --from-tfds"),
}


def plan_for(
    name: str,
    source: Path | None = None,
    tasks: Sequence[str] | None = None,
    test_persons: Sequence[int] | None = None,
    episodes: int | None = None,
    *,
    frame_size: FrameSize | None = None,
    own: FolderOptions | LeRobotOptions | None = None,
    camera: Sequence[str] | None = None,
    workers: int | None = None,
    action_columns: Sequence[str] | None = None,
    levels: Levels | None = None,
    decoder: str | None = None,
    destination: Destination | None = None,
    **switches: bool | str | Sequence[str | float] | None,
) -> Plan:
    """A source takes the options that its plan function has parameters for."""
    if name not in SOURCES:
        raise UserError(f"There is no data set '{name}'. Choose from {', '.join(SOURCES)}.")
    takes = {known: signature(resolve_name(one.plan)).parameters for known, one in SOURCES.items()}
    size = None if frame_size is None else checked_size(frame_size, name)
    options = {"test_persons": test_persons, "episodes": episodes, "size": size, "camera": camera}
    decoding = {"action_columns": action_columns, "levels": levels, "decoder": decoder}
    given = {key: value for key, value in (options | decoding | switches).items() if value}
    for key in given:
        if name not in (takers := [known for known in SOURCES if key in takes[known]]):
            flags = FLAGS.get(key, f"--{key.replace('_', '-')}")
            raise UserError(f"Only {', '.join(takers)} take{'s' * (len(takers) == 1)} {flags}.")
    shared = {key: getattr(own, key) for key in ("clip_length", "no_actions") if own and key in takes[name]}
    if own and own != FolderOptions(**shared) and "options" not in takes[name]:
        raise UserError(
            "Only folder takes --fps, --grey, --stretch, --clip-length and --no-actions. "
            "All but --stretch also apply to lerobot, and the last two to arrays."
        )
    if source and SOURCES[name].simulated:
        raise UserError(f"{name} is simulated here, so it takes no --source.")
    offered: dict[str, Any] = {
        "name": name,
        "source": source,
        "tasks": tasks,
        "options": own,
        "workers": workers,
        "destination": destination,
    }
    offered |= given | shared
    return resolve_name(SOURCES[name].plan)(**{key: offered[key] for key in offered if key in takes[name]})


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
