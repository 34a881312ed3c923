"""An episode's rows in the parquet files, which are read in batches and a column at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cplvid.core.errors import UnusableFile
from cplvid.ingest.actions.files import as_actions
from cplvid.ingest.sources.lerobot.episodes import Episode
from cplvid.ingest.sources.lerobot.info import absence
from cplvid.ingest.states import as_states

BUFFER_BYTES = 2**20  # without a buffer, pyarrow reads a row group's whole column
NUMBER_BATCH = 4096
COUNTERS = ("episode_index", "frame_index", "task_index")
Counters = dict[str, NDArray[np.int64]]


class Rows(NamedTuple):
    episode: Episode
    places: NDArray[np.intp]  # in the file, in order of time
    counters: Counters  # of these rows


@contextmanager
def opened(root: Path, table: str) -> Iterator[pq.ParquetFile]:
    try:
        with (root / table).open("rb") as file:
            yield pq.ParquetFile(file, buffer_size=BUFFER_BYTES, pre_buffer=False)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise UnusableFile(f"its table {table} is damaged") from error


def read_counters(root: Path, table: str) -> Counters:
    """Return the columns `COUNTERS`, with -1 where the file has none."""
    with opened(root, table) as file:
        counters = {name: np.full(file.metadata.num_rows, -1) for name in COUNTERS}
        for name in counters.keys() & file.schema_arrow.names:
            column = file.read([name], use_threads=False)[name]
            if column.type.num_fields:  # some writers store a list of one
                column = column.combine_chunks().flatten()
            counters[name] = column.cast(pa.int64()).fill_null(-1).to_numpy().reshape(file.metadata.num_rows)
        return counters


def find_rows(episode: Episode, read: Callable[[Path, str], Counters] = read_counters) -> Rows:
    if problem := absence(episode.root / episode.table):
        raise UnusableFile(f"its table {episode.table} {problem}")
    counters = read(episode.root, episode.table)
    owners = counters["episode_index"]
    # A set that was merged or thinned may have renamed an episode's file and not renumbered its rows.
    whole_file = not episode.shares_files and len(np.unique(owners)) == 1
    if not len(places := np.flatnonzero(whole_file | (owners == episode.index))):
        raise UnusableFile(f"its table {episode.table} has no row of it")
    places = places[np.argsort(counters["frame_index"][places], kind="stable")]
    return Rows(episode, places, {name: column[places] for name, column in counters.items()})


def complete_rows(episode: Episode) -> Rows:
    """Return one row for each of the episode's frames."""
    rows = find_rows(episode)
    if len(rows.places) != episode.length:
        raise UnusableFile(f"it has {len(rows.places)} rows for {episode.length} frames")
    numbers = rows.counters["frame_index"]
    if (numbers >= 0).any() and (steps := np.diff(numbers) != 1).any():
        before = steps.argmax()
        raise UnusableFile(f"its rows go from frame {numbers[before]} to frame {numbers[before + 1]}")
    return rows


def cells(rows: Rows, column: str, batch_size: int) -> Iterator[tuple[int, Any]]:
    """Yield each row's frame number and its value in this column, in the order of the file."""
    numbers = np.argsort(rows.places)
    places = rows.places[numbers]
    with opened(rows.episode.root, rows.episode.table) as file:
        if column not in file.schema_arrow.names:
            raise UnusableFile(f"its table {rows.episode.table} has no column {column}")
        sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        starts = np.cumsum([0, *sizes])
        for group in np.unique(np.searchsorted(starts, places, "right") - 1).tolist():
            start = starts[group]
            for batch in file.iter_batches(batch_size, [group], [column], use_threads=False):
                wanted = slice(*np.searchsorted(places, [start, start + len(batch)]))
                values = batch[column].take(places[wanted] - start).to_pylist()
                yield from zip(numbers[wanted].tolist(), values, strict=True)
                if (start := start + len(batch)) > places[-1]:
                    return


def read_numbers(rows: Rows, column: str) -> NDArray[np.float64]:
    """Shape (rows, numbers)."""
    try:
        found = dict(cells(rows, column, NUMBER_BATCH))
        return np.stack([np.array(found[number], np.float64).ravel() for number in sorted(found)])
    except (TypeError, ValueError) as error:
        raise UnusableFile(f"its column {column} does not hold as many numbers in every row") from error


def read_actions(episode: Episode, columns: Sequence[str]) -> NDArray[np.float32]:
    """Shape (frames - 1, A). The last row's action leads to no frame."""
    rows = complete_rows(episode)
    leading = rows._replace(places=rows.places[:-1])
    table = np.hstack([read_numbers(leading, column) for column in columns])
    try:
        return as_actions(table)
    except ValueError as error:
        raise UnusableFile(f"its actions are unusable: {error}") from error


def read_states(episode: Episode, columns: Sequence[str]) -> NDArray[np.float32]:
    """Shape (frames, S)."""
    rows = complete_rows(episode)
    try:
        return as_states(np.hstack([read_numbers(rows, column) for column in columns]))
    except ValueError as error:
        raise UnusableFile(f"its states are unusable: {error}") from error


def read_timestamps(episode: Episode) -> NDArray[np.float64]:
    """Return each row's seconds since the start of the episode's video."""
    rows = complete_rows(episode)
    first = max(rows.counters["frame_index"][0], 0)
    with opened(episode.root, episode.table) as file:
        if "timestamp" not in file.schema_arrow.names:
            return (first + np.arange(episode.length)) / episode.fps
    seconds = read_numbers(rows, "timestamp")[:, 0]
    # Rows were cut from the start, and only one of the two says how many. Some writers count from 1.
    if first - seconds[0] * episode.fps > 1.5:
        raise UnusableFile(f"its first row has frame_index {first}, but timestamp {seconds[0]:.3f} s")
    return seconds
