"""The data sets that `prepare` knows by name."""

from collections.abc import Sequence
from pathlib import Path

from cplvid.data import limits
from cplvid.data.manifest import MANIFEST
from cplvid.data.plan import FRAME_SIZE, Plan
from cplvid.data.preparation import write_prepared
from cplvid.data.sources import cifar10, folder, kth, pushers, robonet, simulated, tfds
from cplvid.data.sources.folder import FolderOptions
from cplvid.core.errors import UserError
from cplvid.core.locks import taking_turns

DOWNLOADED, SIMULATED = ("kth", "robonet", "cifar10"), ("pushers", *simulated.RECORDED)
SIZE_STEP = 16  # every model takes a multiple of this


def plan_for(
    name: str,
    source: Path | None = None,
    tasks: Sequence[str] | None = None,
    test_persons: Sequence[int] | None = None,
    episodes: int | None = None,
    *,
    frame_size: int | None = None,
    sample: bool = False,
    all_cameras: bool = False,
    from_tfds: bool = False,
    own: FolderOptions | None = None,
    workers: int | None = None,
) -> Plan:
    if name not in (known := (*DOWNLOADED, "folder", *SIMULATED)):
        raise UserError(f"There is no data set '{name}'. Choose from {', '.join(known)}.")
    for given, options, takers in [
        (test_persons, "--test-persons", ["kth"]),
        (episodes, "--episodes", SIMULATED),
        (frame_size, "--frame-size", ["kth", "robonet", "folder"]),
        (sample or all_cameras or from_tfds, "--sample, --all-cameras and --from-tfds", ["robonet"]),
        (
            own and own != FolderOptions(),
            "--fps, --grey, --stretch, --clip-length and --no-actions",
            ["folder"],
        ),
    ]:
        if given and name not in takers:
            raise UserError(f"Only {', '.join(takers)} take{'s' * (len(takers) == 1)} {options}.")
    if (size := frame_size or FRAME_SIZE) not in range(SIZE_STEP, limits.FRAME_SIZE + 1, SIZE_STEP):
        raise UserError(f"--frame-size takes a multiple of {SIZE_STEP}, up to {limits.FRAME_SIZE}.")
    if sample and (source or from_tfds):
        raise UserError("--sample chooses what is downloaded, so it takes no --source.")
    if from_tfds and all_cameras:
        raise UserError("TFDS holds only the first camera. Leave out --all-cameras.")
    if name == "kth":
        return kth.plan(source, tasks, test_persons or kth.TEST_PERSONS, size)
    if name == "robonet":
        return (
            tfds.plan(source, tasks, size)
            if from_tfds
            else robonet.plan(source, tasks, size, all_cameras, sample)
        )
    if name == "cifar10":
        return cifar10.plan(source, tasks)
    if name == "folder":
        return folder.plan(source, tasks, size, own, workers)
    if source:
        raise UserError(f"{name} is simulated here, so it takes no --source.")
    return pushers.plan(tasks, episodes) if name == "pushers" else simulated.plan(name, tasks, episodes)


def default_folder(name: str) -> Path:
    """Return where `prepare NAME` writes, having built the data there if that needs no download."""
    path = Path("data", name)
    if not (path / MANIFEST).exists():
        if name not in SIMULATED:
            raise UserError(
                f"There is no prepared data in {path}. "
                f"Run `cplvid prepare {name} --source FOLDER` first, or name a prepared folder in --data."
                + " With no --source, `prepare` downloads it."
                * (name in DOWNLOADED)
            )
        with taking_turns([path.with_name(f".{name}.lock")]):
            if not (path / MANIFEST).exists():  # another job of an array may have built it meanwhile
                write_prepared(plan_for(name), path)
    return path
