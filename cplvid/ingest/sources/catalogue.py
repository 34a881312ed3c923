"""The data sets that `prepare` knows by name. It imports no source, so that `cplvid list` needs no torch."""

from typing import NamedTuple


class Source(NamedTuple):
    function: str  # module:function in this package, which returns a `Plan`
    about: str
    downloaded: bool = False  # if no --source is given
    simulated: bool = False

    @property
    def plan(self) -> str:
        return f"{__package__}.{self.function}"


SOURCES = {
    "kth": Source("kth:plan", "Six human actions, in grey", downloaded=True),
    "kth_action": Source("kth_action:plan", "KTH as trimmed frames, which give the CPL paper's clips"),
    "robonet": Source(
        "robonet.tfds:plan_either_form", "Robot arms in four labs, with actions", downloaded=True
    ),
    "cifar10": Source(
        "cifar10:plan", "Small images of ten classes, for the supervised problems", downloaded=True
    ),
    "folder": Source("folder.source:plan", "Your own videos or images, with a folder for each task"),
    "arrays": Source("arrays.folder:plan", "Your own arrays or deep images, with their values kept exactly"),
    "lerobot": Source("lerobot.source:plan", "Robots in LeRobot's format, from folders or the Hub"),
    "pushers": Source("pushers:plan", "The built-in stream: a hand and a puck in four labs", simulated=True),
    "labs": Source("pushers:plan", "A long built-in stream: twenty labs of that world", simulated=True),
    "walker": Source("simulated:plan", "Four walkers, recorded under random actions", simulated=True),
    "metaworld": Source(
        "simulated:plan", "Four Meta-World tasks, recorded under noisy scripts", simulated=True
    ),
}
