"""A frozen pretrained network, which a model names and does not own."""

import hashlib
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from cplvid.core.backbones import BackboneRecord
from cplvid.core.errors import UserError
from cplvid.data.manifest import checksum
from cplvid.ingest.downloads.models import FILES, find_model
from cplvid.ingest.downloads.transfer import root_cause

AS_LOADED = torch.device("cpu"), torch.float32
HASH_BYTES, COMMIT_BYTES = 32, 20
# Each network once for each device and type. It is no submodule, so no copy, optimiser or file reaches it.
NETWORKS: dict[tuple[str, torch.device, torch.dtype], nn.Module] = {}


class Backbone(nn.Module):
    """A frozen pretrained network, which all models of a process share.

    `name` is a Hub id or a folder, and `options` go to transformers' `AutoModel.from_pretrained`.
    The network is always in evaluation mode, follows its model's `to`, and lasts until the process ends.
    To adapt a pretrained network with `lora`, hold it as an ordinary module with `requires_grad_(False)`.

    Its state is only a hash and a commit, by which a checkpoint refuses any other weights. Only the hash is
    compared, so a downloaded folder can stand in for its Hub id.

    A `revision` that is a full commit is read from the Hub's cache once it is there, whereas a branch is
    looked up whenever a model is built. HF_TOKEN, HF_HUB_CACHE and HF_HUB_OFFLINE apply, but the options of
    `TrainedModel.from_pretrained` do not.
    """

    def __init__(self, name: str | Path, revision: str | None = None, **options: Any) -> None:
        super().__init__()
        self.folder, self.options = find_model(name, revision).absolute(), options
        sha256 = hash_of(self.folder)
        self.key, self.placement = f"{sha256} {options}", AS_LOADED
        self.load()
        repo, commit = ("", "") if Path(name).expanduser().is_dir() else (str(name), self.folder.name)
        weights = sum(weight.numel() for weight in self.network.parameters())
        self.record = BackboneRecord(name=repo, commit=commit, sha256=sha256, weights=weights)
        # Of one length, so that a loader which matches tensors by shape cannot pass it over.
        state = bytes.fromhex(sha256 + commit).ljust(HASH_BYTES + COMMIT_BYTES, b"\0")
        self.identity = torch.tensor(list(state), dtype=torch.uint8)

    @property
    def network(self) -> Any:
        """The shared network, for its `config` and its other methods. Never assign it to an attribute."""
        return NETWORKS[self.key, *self.placement]

    def forward(self, *inputs: Any, **options: Any) -> Any:
        return self.network(*inputs, **options)

    @torch.inference_mode(False)  # a later user may need a gradient through it
    def load(self) -> None:
        if (first := (self.key, *AS_LOADED)) not in NETWORKS:
            if not self.key.startswith(hash_of(self.folder)):
                raise UserError(f"{self.folder} has changed since this Backbone was made.")
            NETWORKS[first] = load_network(self.folder, "Correct the Backbone.", **self.options)
        if (placed := (self.key, *self.placement)) not in NETWORKS:
            NETWORKS[placed] = deepcopy(NETWORKS[first]).to(*self.placement)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to` comes here. The network itself must not move, as other models may be using it."""
        moved = fn(torch.empty(0, device=self.placement[0], dtype=self.placement[1]))
        self.placement = moved.device, moved.dtype
        self.load()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.load()  # it may have been pickled in another process

    def get_extra_state(self) -> Tensor:
        return self.identity

    def set_extra_state(self, state: Tensor) -> None:
        sha256, commit = (bytes(part.tolist()) for part in (state[:HASH_BYTES], state[HASH_BYTES:]))
        require_backbones(self, [BackboneRecord(sha256=sha256.hex(), commit=commit.hex() * any(commit))])

    def extra_repr(self) -> str:
        return self.record.label


def backbones_of(model: nn.Module) -> list[BackboneRecord]:
    found = [one.record for one in model.modules() if isinstance(one, Backbone)]
    return list({one.sha256: one for one in found}.values())


def require_backbones(model: nn.Module, wanted: Sequence[BackboneRecord]) -> None:
    found = {one.sha256: one.label for one in backbones_of(model)}
    for one in (one for one in wanted if one.sha256 not in found):
        mend = f'Name that model with revision="{one.commit}".' if one.commit else "Name a copy of that one."
        raise UserError(
            f"The method was made with the backbone from {one.label}, and now loads "
            f"{' and '.join(f'another from {label}' for label in found.values()) or 'none'}. {mend}"
        )


def hash_of(folder: Path) -> str:
    files = [folder / name for name in FILES]
    if not all(file.is_file() for file in files):
        raise UserError(f"{folder} needs {' and '.join(FILES)}, as transformers' save_pretrained writes.")
    stats = [file.stat() for file in files]
    return hash_of_files(*files, version=tuple((one.st_size, one.st_ctime_ns) for one in stats))


@cache
def hash_of_files(*files: Path, version: object) -> str:
    """A run builds its model several times, and the weights may be gigabytes."""
    return hashlib.sha256(" ".join(map(checksum, files)).encode()).hexdigest()


def load_network(folder: Path, mend: str, **options: Any) -> Any:
    """Return the folder's network, frozen and in fp32. No code and no pickle of the folder's is run."""
    try:
        from transformers import AutoModel
    except ImportError as error:
        raise UserError(
            "A pretrained network needs an extra: run `pip install '.[pretrained]'` in cplvid's folder."
        ) from error
    if not all((folder / name).is_file() for name in FILES):
        raise UserError(f"{folder} is no folder with {' and '.join(FILES)}. {mend}")
    fixed: dict[str, Any] = {"dtype": torch.float32, "trust_remote_code": False, "use_safetensors": True}
    try:
        with torch.random.fork_rng(devices=[]):  # only a process's first model loads it
            network, loading = AutoModel.from_pretrained(folder, output_loading_info=True, **fixed, **options)
    except Exception as error:  # each architecture has its own
        raise UserError(f"transformers cannot load {folder}: {root_cause(error)}. {mend}") from error
    if missing := loading["missing_keys"]:
        raise UserError(f"{folder} lacks {min(missing)}, which would be left random. {mend}")
    return network.requires_grad_(False).eval()
