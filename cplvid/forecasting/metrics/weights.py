"""Pretrained weights, from the Hugging Face Hub or from a folder of the user's."""

from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from cplvid.core.errors import UserError
from cplvid.data.manifest import checksum
from cplvid.ingest.downloads.models import WEIGHTS, download_model
from cplvid.ingest.downloads.transfer import root_cause


class Pretrained(NamedTuple):
    repo: str
    commit: str  # so that a score cannot change with the repository
    key: str  # the setting that names a copy

    def download(self) -> Path:
        """Return the folder. Once it is in the Hub's cache, no host is asked."""
        try:
            return download_model(self.repo, self.commit)
        except Exception as error:  # the Hub's HTTP library, and so its errors, differ between versions
            raise UserError(
                f"{self.repo} could not be downloaded: {root_cause(error)}. "
                f"You can also fetch it elsewhere with `hf download`, and name its folder in {self.key}."
            ) from error


def require_pictures(metric: str, frames: Tensor) -> None:
    if (channels := frames.shape[-3]) not in (1, 3):
        raise UserError(f"{metric} takes pictures of 1 channel or 3, and the data has {channels}.")


def weights_file(place: str | Path) -> Path:
    """Take a file, or a folder as the Hub has it."""
    path = Path(place).expanduser()
    return path / WEIGHTS if path.is_dir() else path


def hash_of(place: str | None) -> str:
    """Downloaded weights are pinned, and a missing file is reported when it is loaded."""
    return checksum(weights_file(place)) if place and weights_file(place).is_file() else ""
