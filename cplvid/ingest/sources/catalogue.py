"""The data sets that `prepare` knows by name. It imports no source, so that `cplvid list` needs no torch."""

from typing import NamedTuple

from cplvid.core.errors import UserError


class Clip(NamedTuple):
    """What the recipe for a user's own data expects of it, so that `prepare` can say what to change."""

    length: int
    context: int | None = None  # with none, half of a clip
    actions: bool = False


VIDEO_CLIP = Clip(10)  # as in the recipes folder and arrays
ROBOT_CLIP = Clip(12, context=2, actions=True)  # as in the recipe lerobot


class Source(NamedTuple):
    module: str  # in this package, whose function `plan` returns a `Plan`
    about: str
    downloaded: bool = False  # if no --source is given
    simulated: bool = False
    samples: str = "sequences"  # what `prepare` counts
    own: Clip | None = None  # if the data is the user's own


SOURCES = {
    "kth": Source("kth", "Six human actions, in grey", downloaded=True),
    "kth_action": Source("kth_action", "KTH as trimmed frames, which give the CPL paper's clips"),
    "robonet": Source("robonet.source", "Robot arms in four labs, with actions", downloaded=True),
    "cifar10": Source(
        "cifar10",
        "Small images of ten classes, for the supervised problems",
        downloaded=True,
        samples="images",
    ),
    "folder": Source(
        "folder.source", "Your own videos or images, with a folder for each task", own=VIDEO_CLIP
    ),
    "arrays": Source(
        "arrays.source",
        "Your own arrays or deep images, with their values kept exactly",
        samples="frames",
        own=VIDEO_CLIP,
    ),
    "lerobot": Source(
        "lerobot.source", "Robots in LeRobot's format, from folders or the Hub", own=ROBOT_CLIP
    ),
    "pushers": Source("pushers", "The built-in stream: a hand and a puck in four labs", simulated=True),
    "labs": Source("pushers", "A long built-in stream: twenty labs of that world", simulated=True),
    "few_shot": Source("pushers", "Those twenty labs, with four training episodes each", simulated=True),
    "worn": Source("pushers", "Likewise, but the labs look alike and differ in dynamics", simulated=True),
    "other_labs": Source("pushers", "Six other labs, on which to tune for those two", simulated=True),
    "walker": Source("simulated", "Four walkers, recorded under random actions", simulated=True),
    "metaworld": Source("simulated", "Four Meta-World tasks, recorded under noisy scripts", simulated=True),
    "simulator": Source("simulator", "Episodes recorded from a simulator of your own", simulated=True),
}


def source_named(name: str) -> Source:
    if name not in SOURCES:
        raise UserError(f"There is no data set '{name}'. Choose from {', '.join(SOURCES)}.")
    return SOURCES[name]
