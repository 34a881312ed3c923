"""Whether the action files of a user's videos fit together."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cplvid.ingest.actions.columns import FileSummary
from cplvid.ingest.actions.files import Choice
from cplvid.ingest.sources.folder.layout import Found
from cplvid.ingest.wording import some

Files = Mapping[str, FileSummary]  # by the name of the video


class Conflict(NamedTuple):
    """A reason to refuse the folder, as long as these videos can be used."""

    videos: list[str]
    message: str


def conflict_among(videos: Sequence[Found], tasks: Mapping[str, Files], choice: Choice) -> Conflict | None:
    for video in videos:
        if len(video.action_files) > 1:
            names = " and ".join(path.name for path in video.action_files)
            message = f"{video.name} has two action files, {names}. Keep one, or add --no-actions."
            return Conflict([video.name], message)
    if len(named := {bool(video.action_files): video.name for video in videos}) > 1:
        return Conflict(
            [*named.values()],
            f"{named[True]} has an action file and {named[False]} has none. "
            "Give every video one of its own name, or add --no-actions.",
        )
    for files in tasks.values():
        if len(widths := {len(one.used): name for name, one in files.items()}) > 1:
            sizes = " and ".join(f"{name} has {width}" for width, name in widths.items())
            return Conflict(
                [*widths.values()],
                f"Every action of a task must have as many numbers, but {sizes}. "
                "To use only some columns, name them in --action-columns.",
            )
        if len(headers := other_headers(files)) > 1 and not choice:
            return Conflict(
                headers,
                f"The actions of a task must have the same columns, but {with_columns(headers, files)}. "
                "Rename them, or give their numbers in --action-columns to take them by position.",
            )
    return None


def other_headers(files: Files) -> list[str]:
    """Return one video for each of the first two sets of names."""
    return [*{frozenset(one.names): name for name, one in files.items() if one.names}.values()][:2]


def with_columns(videos: Sequence[str], files: Files) -> str:
    return " and ".join(f"{name} has {', '.join(files[name].names)}" for name in videos)


def column_orders(tasks: Mapping[str, Files]) -> dict[str, tuple[str, ...]]:
    """Return each task's names. Those that recur, in any task, keep the order of the first file."""
    firsts: dict[frozenset[str], tuple[str, ...]] = {}
    orders = {}
    for task, files in tasks.items():
        names = next((one.names for one in files.values() if one.names), ())
        orders[task] = firsts.setdefault(frozenset(names), names)
    return orders


def header_warnings(task: str, files: Files, order: tuple[str, ...]) -> Iterator[str]:
    """Yield a warning for each way in which a task's files differ."""
    columns = ", ".join(order)
    if moved := [name for name, one in files.items() if one.names != order and {*one.names} == {*order}]:
        yield f"The actions of {some(moved)} have another column order, and are stored as {columns}."
    if order and (unnamed := [name for name, one in files.items() if not one.names]):
        yield f"The actions of {some(unnamed)} have no header. Their columns are taken to be {columns}."
    if len(headers := other_headers(files)) > 1:
        yield f"In {task}, columns with other names are taken by position: {with_columns(headers, files)}."
