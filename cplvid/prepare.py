"""`cplvid prepare`."""

import json
import math
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from cplvid.core.command import free_names, launch_alone, names, numbers
from cplvid.core.console import say
from cplvid.core.errors import UserError
from cplvid.ingest.sources.catalogue import Clip, source_named
from cplvid.runner.termination import raising_terminated

if TYPE_CHECKING:
    from cplvid.data.manifest import Manifest
    from cplvid.data.shards import StoredSequence


@raising_terminated()
def prepare(
    name: Annotated[
        str,
        Argument(
            help="kth, kth_action, robonet, lerobot, folder, arrays, cifar10, simulator, or one that `run` "
            "simulates itself: pushers, labs, few_shot, worn, other_labs, walker or metaworld."
        ),
    ],
    source: Annotated[
        Path | None,
        Option(
            help="A folder or an archive; for lerobot, also Hub ids such as owner/name. "
            "With none, kth, robonet and cifar10 are downloaded."
        ),
    ] = None,
    out: Annotated[Path | None, Option(help="Where the shards go. By default, data/NAME.")] = None,
    tasks: Annotated[
        str | None, Option(help="""Only these tasks, in this order, as in boxing,walking or '"a,b",c'.""")
    ] = None,
    test_persons: Annotated[str | None, Option(help="KTH's test persons. By default, 17 to 25.")] = None,
    workers: Annotated[
        int | None, Option(min=1, help="Decoding processes. By default one a core, up to 8.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace other prepared data in --out.")] = False,
    episodes: Annotated[
        int | None, Option(min=1, help="Training episodes of each simulated task. A fifth as many test.")
    ] = None,
    frame_size: Annotated[
        str | None,
        Option(
            help="As in 64 or 48x64, the height first, in multiples of 16. By default 64, or less for small "
            "videos. Arrays keep theirs, or shrink to any size from 8."
        ),
    ] = None,
    strict: Annotated[
        bool, Option("--strict", help="Stop at an unusable file, or at test frames that also train.")
    ] = False,
    sample: Annotated[bool, Option("--sample", help="robonet: download the 126 MB sampler.")] = False,
    all_cameras: Annotated[bool, Option("--all-cameras", help="robonet: keep every view.")] = False,
    from_tfds: Annotated[
        bool, Option("--from-tfds", help="robonet: the source is a tensorflow-datasets folder.")
    ] = False,
    camera: Annotated[
        str | None, Option(help="lerobot: a camera's key or its last part. Of several, a set uses its first.")
    ] = None,
    fps: Annotated[
        float | None,
        Option(min=0.001, help="Frames a second. By default, a folder's lowest; for lerobot, 5."),
    ] = None,
    grey: Annotated[bool, Option("--grey", help="folder, lerobot: store one channel.")] = False,
    stretch: Annotated[
        bool, Option("--stretch", help="folder: keep the whole frame, not its centre.")
    ] = False,
    clip_length: Annotated[
        int | None, Option(min=3, help="Frames of context and forecast together. By default 10; lerobot: 12.")
    ] = None,
    no_actions: Annotated[
        bool, Option("--no-actions", help="folder, lerobot, arrays: ignore the actions.")
    ] = False,
    path: Annotated[Path | None, Argument(help="The same as --source.", show_default=False)] = None,
    action_columns: Annotated[
        str | None,
        Option(
            help="folder, lerobot: the columns or features that are actions, in order, as in dx,dy. "
            "folder also takes numbers from 1, as in 2-4."
        ),
    ] = None,
    levels: Annotated[
        str | None,
        Option("--range", metavar="LO,HI", help="folder, arrays: the values that become black and white."),
    ] = None,
    decoder: Annotated[str | None, Option(help="folder, kth: pyav, which is the default, or decord.")] = None,
    axes: Annotated[str | None, Option(help="arrays: their order, as in NTHW or TCHW.")] = None,
    key: Annotated[
        str | None, Option(help="arrays: which of an .npz, HDF5 or netCDF file, as in rain or */data.")
    ] = None,
    unit: Annotated[str | None, Option(help="arrays: of the values, as in mm/h.")] = None,
    missing: Annotated[
        str | None, Option(help="arrays: values that mark a missing pixel, as in -999, if no file says so.")
    ] = None,
    join: Annotated[
        str | None, Option(help="arrays: the words for each sequence's two halves, as in X,Y.")
    ] = None,
    simulator: Annotated[
        str | None, Option(help="simulator: your subclass of api.Simulator, as in mine:World.")
    ] = None,
    states: Annotated[
        bool, Option("--states", help="lerobot, arrays: also store the robot's state at each frame.")
    ] = False,
    views: Annotated[
        str | None, Option(help="lerobot, arrays: further cameras to store, as in wrist,side.")
    ] = None,
) -> None:
    """Turn a data set, or your own videos, into shards. Running it again resumes, and repairs damage.

    A second `prepare` on one folder waits for the first.
    """
    from cplvid.data.splits import index_side
    from cplvid.ingest.destination import Destination
    from cplvid.ingest.preparation import write_prepared
    from cplvid.ingest.sources.dispatch import plan_for
    from cplvid.ingest.wording import some

    if source and path:
        raise UserError(f"The source is both {source} and {path}. Put a path that has spaces in quotes.")
    if decoder not in (None, "pyav", "decord"):
        raise UserError(f"--decoder takes pyav or decord, not '{decoder}'.")
    kind = source_named(name)
    task_names = free_names if kind.own else names
    out = out or Path("data", name)
    plan = plan_for(
        name,
        source or path,
        None if tasks is None else task_names("--tasks", tasks),
        test_persons=None if test_persons is None else numbers("--test-persons", test_persons),
        episodes=episodes,
        frame_size=frame_size,
        sample=sample,
        all_cameras=all_cameras,
        from_tfds=from_tfds,
        fps=fps,
        grey=grey,
        stretch=stretch,
        clip_length=clip_length,
        no_actions=no_actions,
        camera=None if camera is None else free_names("--camera", camera),
        workers=workers,
        action_columns=None if action_columns is None else columns_in(action_columns),
        levels=None if levels is None else levels_in(levels),
        decoder=decoder,
        axes=axes,
        key=key,
        unit=unit,
        missing=None if missing is None else marks_in(missing),
        join=None if join is None else free_names("--join", join),
        simulator=simulator,
        states=states,
        views=None if views is None else free_names("--views", views),
        destination=Destination(out, overwrite),
    )
    manifest = write_prepared(plan, out, workers=workers, overwrite=overwrite, strict=strict)
    for task in manifest.tasks:
        train, test = (
            frames_in(index_side(out, task, side))
            if kind.samples == "frames"
            else sum(one.samples for one in task.shards[side])
            for side in ("train", "test")
        )
        say(f"  {task.name}: {train} training and {test} test {kind.samples}")
    skipped = f" Skipped: {len(manifest.skipped)}, named in manifest.json." if manifest.skipped else ""
    say(f"Wrote {out}, with fingerprint {manifest.fingerprint[:12]}.{skipped}")
    if manifest.value_range:
        ends = zip(manifest.value_range.low, manifest.value_range.high, strict=True)
        shown = some([f"{low:g} to {high:g}" for low, high in ends], 6)
        say(f"Models see {shown}{f' {unit}' if unit else ''} as 0 to 1. Values beyond that are kept.")
    if kind.own:
        say(what_to_run(manifest, out, kind.own, clip_length or kind.own.length))
    if simulator:
        keys = [f"planning.simulator={simulator}"]
        say(f"To plan in it:\n  {run_command('planning', manifest, out, keys)}")


def frames_in(sequences: Sequence["StoredSequence"]) -> int:
    """The pieces of a long sequence come in order, and overlap."""
    ends = {one.source: one.first_frame + len(one.frames) for one in sequences}
    starts = {one.source: one.first_frame for one in reversed(sequences)}
    return sum(ends.values()) - sum(starts.values())


def columns_in(text: str) -> list[str]:
    """Return names and numbers, with each span such as 2-4 written out."""
    columns = []
    for part in free_names("--action-columns", text):
        if not (span := re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part)):
            columns.append(part)
        elif 1 <= (first := int(span[1])) <= (last := int(span[2] or first)):
            columns += map(str, range(first, last + 1))
        else:
            raise UserError(f"--action-columns counts upwards from 1, so it cannot take {part}.")
    return [*dict.fromkeys(columns)]


def levels_in(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise UserError(f"--range takes a number and a higher one, as in 0,4095, not '{text}'.")
    return low, high


def marks_in(text: str) -> list[float]:
    try:
        return [*map(float, text.split(","))]
    except ValueError:
        raise UserError(f"--missing takes numbers, as in -999,-888, not '{text}'.") from None


def what_to_run(manifest: "Manifest", out: Path, usual: Clip, clip_length: int) -> str:
    trainable = [task for task in manifest.tasks if task.shards["train"]]
    if not any(task.shards["test"] for task in trainable):
        if manifest.value_range:
            return "No task has a clip to train on and another to test. Add frames, or lower --clip-length."
        return (
            "No task has both a training and a test video, so `run` would have nothing to score. "
            "The split is by video: add a second to a task, and prepare again with --overwrite."
        )
    keys = [] if bool(manifest.action_size) == usual.actions else [f"actions={json.dumps(not usual.actions)}"]
    if clip_length != usual.length:
        context = usual.context or max(2, clip_length // 2)
        keys += [f"context={context}", f"horizon={clip_length - context}"]
    if len(trainable) < len(manifest.tasks):
        keys.append(f"tasks={json.dumps([task.name for task in trainable], ensure_ascii=False)}")
    return f"To train on it:\n  {run_command(manifest.name, manifest, out, keys)}"


def run_command(recipe: str, manifest: "Manifest", out: Path, keys: list[str]) -> str:
    # Other data gets another folder of runs, so that the command works beside earlier ones.
    runs = Path("runs", f"{manifest.name}-{manifest.fingerprint[:6]}")
    words = ["cplvid", "run", recipe, "--data", str(out), "--out", str(runs)]
    quote = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return quote([*words, *(word for key in keys for word in ("--set", key))])


if __name__ == "__main__":
    launch_alone(prepare)
