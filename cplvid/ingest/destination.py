"""What can be known of `--out` before hours go into downloading and decoding."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, NoReturn

from rich.filesize import decimal

from cplvid.core.errors import UserError
from cplvid.data.manifest import MANIFEST, Manifest, read_manifest
from cplvid.ingest.plan import Plan

STAGING = ".partial"
SETTLED_LATE = ("fps", "actions")  # options that can change when a file proves unusable
Need = tuple[Path, int]  # a folder, and the bytes that it will gain


class Destination(NamedTuple):
    out: Path
    overwrite: bool = False

    def kept(self, plan: Plan, settled: bool = True) -> Manifest | None:
        """Return the data that must come out again. Refuse other tasks or options than it has.

        Until the plan is `settled`, only what no unusable file can change is compared.
        """
        if self.overwrite or not (self.out / MANIFEST).exists():
            return None
        earlier = read_manifest(self.out)
        tasks = [task.name for task in earlier.tasks]
        late = {key: value for key, value in earlier.options.items() if key in SETTLED_LATE and not settled}
        if earlier.name != plan.name:
            self.refuse(f"data set: {earlier.name} there, {plan.name} now")
        if tasks != [*plan.tasks] and (settled or not {*tasks} <= {*plan.tasks}):
            self.refuse(f"tasks: {tasks} there, {[*plan.tasks]} now")
        if earlier.options != plan.options | late:
            self.refuse(f"options: {earlier.options} there, {plan.options} now")
        return earlier

    def refuse(self, what: str) -> NoReturn:
        raise UserError(
            f"{self.out} holds other data ({what}). Choose another --out, or add --overwrite to replace it."
        )

    def need(self, shard_bytes: int) -> Need:
        """Decoded files stay until all the shards are written. A stopped command has left some of them."""
        begun = sum(path.stat().st_size for path in (self.out / STAGING).rglob("*") if path.is_file())
        return self.out, 2 * shard_bytes - begun


def require_room(needs: Iterable[Need]) -> None:
    """Folders on one disk count together."""
    disks: dict[int, list[Need]] = {}
    for folder, size in needs:
        folder.mkdir(parents=True, exist_ok=True)
        if size > 0:
            disks.setdefault(folder.stat().st_dev, []).append((folder, size))
    for shared in disks.values():
        if (free := shutil.disk_usage(shared[0][0]).free) < (total := sum(size for _, size in shared)):
            parts = " and ".join(f"{decimal(size)} in {folder}" for folder, size in shared)
            raise UserError(
                f"This needs {decimal(total)} on a disk that has {decimal(free)} free: {parts}. "
                "Make room, or use another disk: CPLVID_CACHE places downloads, and --out the shards."
            )
