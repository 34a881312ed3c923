"""The language task of each episode, and a folder's name for it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field

from cplvid.core.errors import UnusableFile, UserError
from cplvid.ingest.sources.lerobot.episodes import Episode
from cplvid.ingest.sources.lerobot.info import read_records
from cplvid.ingest.sources.lerobot.tables import find_rows, read_counters

NAME_LENGTH = 60  # four bytes for each still fit a file name
DISPUTED = "the task_index of its rows means {!r}, but the list of episodes gives it the task {!r}"


class Task(BaseModel, coerce_numbers_to_str=True):
    task_index: int
    # In version 3 the text is a pandas index, which at first had no name.
    task: str | None = Field(None, validation_alias=AliasChoices("task", "__index_level_0__"))


def read_texts(root: Path) -> dict[int, str]:
    """Return the texts in order of `task_index`."""
    path = root / "meta" / "tasks.parquet"
    path = path if path.exists() else path.with_suffix(".jsonl")
    tasks = read_records(path, Task) if path.exists() else []
    pairs = sorted({(one.task_index, one.task) for one in tasks if one.task is not None})
    texts = dict(pairs)
    if twice := [index for index, text in pairs if texts[index] != text]:
        raise UserError(f"{path} gives task_index {twice[0]} more than one text. Mend it.")
    return texts


def with_texts(episodes: Sequence[Episode], texts: dict[int, str]) -> Iterator[tuple[str, Episode]]:
    """Yield each episode with its task. One whose rows and listing name different tasks gets a fault.

    The task is the commonest `task_index` of its rows, or else the first that the metadata lists for it.
    """
    read, known, found = lru_cache(maxsize=2)(read_counters), {*texts.values()}, []
    listings = defaultdict(set)  # what the episodes whose rows give one text are listed as
    for episode in episodes:
        listed = [texts.get(one, f"task {one}") if isinstance(one, int) else one for one in episode.tasks]
        listed = [text for text in listed if text]
        indices: list[int] = []
        with suppress(UnusableFile):  # it is skipped later, and keeps its place in the split
            indices = find_rows(episode, read).counters["task_index"].tolist()
        spoken = Counter(texts[index] for index in indices if index in texts)
        if not (spoken or listed):
            spoken = Counter(f"task {index}" for index in indices if index >= 0)
        # Of equals, `max` takes the first, which is the earliest in time.
        text = max(spoken, key=spoken.__getitem__) if spoken else next(iter(listed), "")
        if said := text if text in listed else next(iter(listed), None):
            listings[text].add(words_of(said))
        found.append((text, said, episode))
    for text, said, episode in found:
        # A text that was reworded in only one of the tables still stands for one task.
        if said and said != text and (said in known or len(listings[text]) > 1):
            yield said, replace(episode, fault=episode.fault or DISPUTED.format(text, said))
        else:
            yield text, episode


def by_language(root: Path, episodes: Sequence[Episode]) -> dict[str, list[Episode]]:
    """Return each task's name and its episodes, in order of `task_index`."""
    texts = read_texts(root)
    groups: dict[str, list[Episode]] = defaultdict(list, {text: [] for text in texts.values()})
    for text, episode in with_texts(episodes, texts):
        groups[text].append(episode)
    named: dict[str, list[Episode]] = {}
    copies: Counter[str] = Counter()
    for text, group in groups.items():
        if group:
            name = stem = folder_name(text)
            while name in named:
                copies[stem] += 1
                name = f"{stem}-{copies[stem] + 1}"
            named[name] = group
    return named


def words_of(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", text.casefold()))


def folder_name(text: str) -> str:
    """Return the first words, as in `pick-up-the-cube`."""
    name = "-".join(words_of(text))
    if len(name) > NAME_LENGTH:
        name = name[: NAME_LENGTH + 1].rpartition("-")[0] or name[:NAME_LENGTH]
    return name or "task"
