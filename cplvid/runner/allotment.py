"""How many runs go at once, and with how many threads each.

A run's threads decide its rounding. So that a resumed run stays exact, they never depend on what is left.
Most of a `fast` step is thousands of small operations, so a second core is better spent on another run.
"""

import multiprocessing
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import torch

from cplvid.core import ranks
from cplvid.core.device import describe
from cplvid.core.errors import UserError
from cplvid.core.resources import cores, free_bytes, threads_are_given
from cplvid.core.sources import plugin_hash
from cplvid.records.run import RunRecord

SMALL_RUN_BYTES = 2 * 2**30
PLUGIN = re.compile(r'["+]([\w.]+):(\w+)(?=["+@])')  # module:Class, in JSON


class Allotment:
    def __init__(
        self,
        records: Sequence[RunRecord],
        device: torch.device,
        is_small: Callable[[RunRecord], bool],
        asked: int | None = None,
        most: int | None = None,
    ) -> None:
        """`asked` is --jobs, and `most` is how many runs could ever go at once."""
        if asked is not None and (not isinstance(asked, int) or asked < 1):
            raise UserError(f"jobs takes a whole number from 1, not {asked!r}.")
        if (asked or 1) > 1 and ranks.launched():
            raise UserError("torchrun's processes share each run, so leave out --jobs.")
        self.records, self.device, self.is_small, self.asked = records, device, is_small, asked
        self.usual = torch.get_num_threads()  # one for each physical core, unless the user has set fewer
        self.cores = min(self.usual, cores())
        self.keeps_threads = threads_are_given() or ranks.launched()
        self.count = min(asked or self.default_count(), sys.maxsize if most is None else max(1, most))
        if ranks.launched() or multiprocessing.current_process().daemon:  # which may start no processes
            self.count = 1
        self.sizes: dict[str, bool] = {}

    def default_count(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.device_count()
        if self.device.type != "cpu" or self.keeps_threads:
            return 1
        return max(1, min(self.cores, free_bytes() // SMALL_RUN_BYTES))

    def takes_one_core(self, record: RunRecord) -> bool:
        """A small model gains little from a second thread, and loses much whenever that thread must wait."""
        if self.device.type != "cpu":
            return False
        if (key := record.name + record.settings.model_dump_json()) not in self.sizes:
            self.sizes[key] = self.is_small(record)
        return self.sizes[key]

    def threads(self, record: RunRecord) -> int:
        if self.keeps_threads:
            return self.usual
        if self.cores == 1 or self.takes_one_core(record):
            return 1
        return max(1, self.cores // self.count) if self.travels(record) else self.cores

    def travels(self, record: RunRecord) -> bool:
        """Whether a worker may do it. Unless asked, a large model on a CPU has the machine to itself."""
        if self.count == 1 or not all(map(is_importable, plugins_of(record))):
            return False
        return bool(self.asked) or self.device.type != "cpu" or self.takes_one_core(record)

    def describe(self, records: Sequence[RunRecord]) -> str:
        at_once = min(self.count, sum(map(self.travels, records)))
        with using_threads(max(map(self.threads, records or self.records))):
            return describe(self.device) + (f", up to {at_once} runs at a time" if at_once > 1 else "")

    @cached_property
    def plugins(self) -> dict[str, str]:
        """The hash of each of the user's classes that a worker can import."""
        names = {name for record in self.records for name in plugins_of(record)}
        return {name: plugin_hash(name) for name in sorted(names) if is_importable(name)}


def plugins_of(record: RunRecord) -> set[str]:
    """Return the user's methods, metrics, simulators and environments that a run has loaded."""
    text = f'"{record.name}" "{record.data.name}" {record.settings.model_dump_json()}'
    return {
        f"{module}:{name}"
        for module, name in PLUGIN.findall(text)
        if module in sys.modules and callable(getattr(sys.modules[module], name, None))
    }


def is_importable(plugin: str) -> bool:
    """Whether another process would find the same file. A notebook's or a script's class is in none."""
    if (package := re.split(r"[.:]", plugin)[0]) == "__main__":
        return False
    loaded = getattr(sys.modules.get(package), "__spec__", None)
    found = next(filter(None, (finder.find_spec(package, None) for finder in sys.meta_path)), None)
    return bool(loaded and found and found.origin == loaded.origin)


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    usual = torch.get_num_threads()
    if count == usual:  # setting them also changes how MKL chooses its own
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(usual)
