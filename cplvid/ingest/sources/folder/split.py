"""Which of a user's videos train, validate and test: by the names of their folders, or else by a hash."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from cplvid.ingest.wording import some

USES = ("train", "val", "test")
# People keep an `eval` or `holdout` folder for either purpose, so the task's other folders decide.
WORDS = {
    "train": "train(?:ing)?(?:val)?|trn",
    "val": "val(?:id(?:ate|ation|ating)?)?|dev(?:el|elopment)?",
    "test": "test(?:s|ing)?|tst",
    "held": "eval(?:uate|uation)?|h[eo]ldout|unseen",
}
FILLER = (
    r"(?:\d|(?:set|subset|data|split|part|fold|video|vid|clip|frame|image|img|seq|sequence|episode|file|sample)s?"
    "|my|for|final|public|private|folder|dir)*"
)


def words_in(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def side_named(folder: str) -> str | None:
    """Return a key of `WORDS`, for a name that says nothing else: `Test1` does, and `test_tube` does not."""
    joined = "".join(words_in(folder))
    sides = (side for side, word in WORDS.items() if re.fullmatch(f"{FILLER}(?:{word}){FILLER}", joined))
    return next(sides, None)


def task_among(folders: Sequence[str]) -> str | None:
    """With no other folder, one such as `Test1` or `dev` is the task itself."""
    others = [folder for folder in folders if not side_named(folder)]
    return next(iter(others or [folder for folder in folders[:1] if folder.lower() not in USES]), None)


def deciding(folders: Sequence[str]) -> list[str]:
    """Return the folders that name a side. The first decides: a plain name, or else the outermost."""
    task = task_among(folders)
    named = [folder for folder in folders if side_named(folder) and folder != task]
    return sorted(named, key=lambda folder: folder.lower() not in USES)


def use_of_held(sides: Collection[str | None]) -> str:
    """Say what a folder such as `eval` is for, given the sides that a task's folders name."""
    return "val" if "test" in sides and "val" not in sides else "test"


def split(task: str, videos: Mapping[str, Sequence[str]]) -> tuple[dict[str, str], list[str]]:
    """Take a task's videos, each with its folders. Return the use of each, and warnings."""
    said = {name: next(map(side_named, deciding(folders)), None) for name, folders in videos.items()}
    held = use_of_held(said.values())
    warnings = [*contradictions(videos), *unread(task, videos)]
    if "test" in said.values() and (unsure := [name for name in said if said[name] == "held"]):
        purpose = "validation" if held == "val" else "testing"
        warnings.append(
            f"{task} has a test folder, and another that may be for validation or for testing. It is used "
            f"for {purpose}: {some(unsure)}. To choose, call it val or test."
        )
    sides = {name: held if side == "held" else side for name, side in said.items()}
    by_hash = sorted(videos, key=lambda name: hashlib.sha256(name.encode()).digest())
    if not (tested := {name for name in videos if sides[name] == "test"}):
        tested = {*[name for name in by_hash if sides[name] != "val"][1::5]}
    if not (validating := {name for name in videos if sides[name] == "val"}):
        validating = {*[name for name in by_hash if name not in tested][1::10]}
    if taken := [name for name in videos if name in tested and sides[name] == "train"]:
        warnings.append(
            f"{task} has no test folder with a usable video, so some of its training videos are held out for "
            f"testing: {some(taken)}. To choose them yourself, add a folder called test."
        )
    if len(tested) == len(videos):
        warnings.append(f"{task} has nothing to train on, as its folders mark every video for testing.")
    uses = {name: "test" if name in tested else "val" if name in validating else "train" for name in videos}
    return uses, warnings


def contradictions(videos: Mapping[str, Sequence[str]]) -> Iterator[str]:
    found = defaultdict(list)
    for name, folders in videos.items():
        first, *others = deciding(folders) or [""]
        if other := next((one for one in others if side_named(one) != side_named(first)), None):
            found[first, other].append(name)
    for (first, other), names in found.items():
        yield f"The folders {first} and {other} disagree on the use of {some(names)}. {first} decides."


def unread(task: str, videos: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Warn of names that may be meant as a split, as `day2_test/` and `test_01.mp4` may."""
    free = {name: folders for name, folders in videos.items() if not deciding(folders)}
    folders = {folder: None for each in free.values() for folder in each[1:] if hint_in(folder)}
    files = {hint[0]: name for name in free if (hint := hint_in(name.rpartition("/")[2]))}
    if names := [*folders] or ([*files.values()] if len(files) > 1 else []):
        yield f"In {task}, {some(names)} may be meant as a split, but only folders such as test set one."


def hint_in(name: str) -> tuple[str, tuple[str, ...]] | None:
    """Return the side that one of the name's words names, and the other words."""
    words = words_in(re.sub("(?i)(h[eo]ld)[-_ ]out", r"\1out", name))
    for place, word in enumerate(words):
        if side := side_named(word):
            return side, (*words[:place], *words[place + 1 :])
    return None


def doubtful_tasks(source: str, tasks: Collection[str], unsplit: bool) -> Iterator[str]:
    """Warn of tasks that may be the sides of a split, as `kth_train` and `kth_test` may."""
    alike: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    names = []
    for task in tasks:
        if side_named(task):
            names.append(task)
        elif hint := hint_in(task):
            alike[hint[1]][task] = hint[0]
    plain = {tuple(words_in(task)) for task in tasks}
    for rest, sides in alike.items():
        names += sides if len({*sides.values()}) > 1 or rest in plain else ()
    if names:
        yield as_tasks(names)
    if unsplit and side_named(source):
        yield (
            f"The source is called {source}, but gives both training and test videos. "
            "To use a split of your own, name the folder above it."
        )


def nesting_tasks(videos: Iterable[Sequence[str]]) -> Iterator[str]:
    """Take each video's folders. Warn of a task that holds tasks, as `test_seen/walk` beside `train/walk`."""
    below: dict[str, set[str]] = defaultdict(set)
    for folders in videos:
        if task := task_among(folders):
            below[task].update([one for one in folders if one != task and not side_named(one)][:1])
    hinted = {task: hint[0] for task in below if (hint := hint_in(task))}

    def mirrors_another_side(task: str) -> bool:
        return any(
            side != hinted.get(task, side) and below[task] & below[one] for one, side in hinted.items()
        )

    if names := [task for task, inner in below.items() if inner & below.keys() or mirrors_another_side(task)]:
        yield as_tasks(names)


def as_tasks(names: Sequence[str]) -> str:
    return (
        f"Each of these is taken as a task, and not as a side of a split: {some(names)}. "
        "For a split, use TASK/train and TASK/test."
    )
