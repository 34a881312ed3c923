"""What can be known of `--out` before hours go into downloading and decoding."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, NoReturn

from rich.filesize import decimal

from cplvid.core.errors import UserError
from cplvid.data.manifest import Manifest
from cplvid.data.plan import Plan
from cplvid.data.preparation import STAGING, earlier_manifest, require_same_plan


class Destination(NamedTuple):
    out: Path
    overwrite: bool = False

    def kept(self, outline: Plan) -> Manifest | None:
        """Return the data that must come out again. Refuse other tasks or options than it has."""
        if self.overwrite or not (earlier := earlier_manifest(self.out, overwrite=False)):
            return None
        require_same_plan(self.out, earlier, outline, settled=True)
        return earlier

    def refuse(self, what: str) -> NoReturn:
        raise UserError(
            f"{self.out} holds other data ({what}). Choose another --out, or add --overwrite to replace it."
        )

    def needs(self, shard_bytes: int) -> dict[Path, int]:
        """Decoded files stay until all the shards are written. A stopped command has left some of them."""
        begun = sum(path.stat().st_size for path in (self.out / STAGING).rglob("*") if path.is_file())
        return {self.out: max(0, 2 * shard_bytes - begun)}


def require_room(needs: Mapping[Path, int]) -> None:
    """Take the bytes that each folder will gain. Those on one disk count together."""
    disks: dict[int, list[Path]] = {}
    for folder in filter(needs.get, needs):
        folder.mkdir(parents=True, exist_ok=True)
        disks.setdefault(folder.stat().st_dev, []).append(folder)
    for folders in disks.values():
        if (free := shutil.disk_usage(folders[0]).free) < (total := sum(needs[one] for one in folders)):
            parts = " and ".join(f"{decimal(needs[one])} in {one}" for one in folders)
            raise UserError(
                f"This needs about {decimal(total)} on a disk that has {decimal(free)} free: {parts}. "
                "Make room, or use another disk: CPLVID_CACHE places downloads, and --out the shards."
            )
