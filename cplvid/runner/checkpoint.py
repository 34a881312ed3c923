"""Checkpoints: the strategy, the optimiser and how far training has come, in one safetensors file."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from cplvid.core.errors import REDO, UserError
from cplvid.core.files import atomic
from cplvid.core.formats import parse_versioned
from cplvid.records.run import Costs
from cplvid.records.scores import Lines

FORMAT_VERSION = 2  # adds the checksum


class Position(BaseModel):
    format_version: int = FORMAT_VERSION
    tasks_done: int = 0  # a task that returns counts each time
    step: int = 0  # real steps done in the segment after those tasks
    costs: Costs = Costs()
    log: Lines = []
    timeline: Lines = []  # the scores along the way
    labels: list[str] = []  # the true task behind each of the method's; if none, the tasks done in turn
    fallbacks: dict[str, str] = {}  # as in `run.json`
    choices: dict[str, str] = {}


def save_checkpoint(
    path: Path, position: Position, strategy: nn.Module, optimiser: torch.optim.Optimizer | None = None
) -> None:
    tensors = {f"strategy/{name}": tensor for name, tensor in strategy.state_dict().items()}
    for number, state in optimiser.state_dict()["state"].items() if optimiser else ():
        tensors |= {f"optimiser/{number}/{name}": tensor for name, tensor in state.items()}
    # Copied, because safetensors refuses tied weights.
    plain = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    stated = position.model_copy(update={"format_version": FORMAT_VERSION}).model_dump_json()
    with atomic(path) as partial:
        partial.write_bytes(save(plain, {"position": stated, "sha256": checksum(stated, plain)}))


def checksum(position: str, tensors: dict[str, Tensor]) -> str:
    """safetensors checks only a file's length, which a stopped copy into a preallocated file has."""
    digest = hashlib.sha256(position.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    position: Position
    tensors: dict[str, Tensor]

    @classmethod
    def read(cls, path: Path, mend: str = REDO) -> "Checkpoint":
        damaged = UserError(f"The checkpoint {path} is missing or damaged. {mend}")
        try:
            with safe_open(path, "pt") as file:
                stated = file.metadata() or {}
                position = parse_versioned(stated["position"], path, Position, FORMAT_VERSION, mend)
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (SafetensorError, FileNotFoundError, KeyError) as error:
            raise damaged from error
        if position.format_version > 1 and stated.get("sha256") != checksum(stated["position"], tensors):
            raise damaged
        return cls(position, tensors)

    def section(self, prefix: str) -> dict[str, Tensor]:
        return {
            name.removeprefix(prefix): self.tensors[name] for name in self.tensors if name.startswith(prefix)
        }

    def restore_strategy(self, strategy: nn.Module) -> None:
        load_growing(strategy, self.section("strategy/"))

    def restore_optimiser(self, optimiser: torch.optim.Optimizer) -> None:
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in self.section("optimiser/").items():
            number, key = name.split("/")
            state[int(number)][key] = tensor.clone()
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})


def load_growing(module: nn.Module, saved: Mapping[str, Tensor]) -> None:
    """Load the state. Tensors that grow with the tasks take their saved number of rows."""
    for name, tensor in module.state_dict(keep_vars=True).items():
        if name in saved and tensor.shape[:1] != saved[name].shape[:1]:
            tensor.data = tensor.new_empty(len(saved[name]), *tensor.shape[1:])
    module.load_state_dict(saved)


def saved_and_read(strategy: nn.Module) -> Checkpoint:
    """Pass its state through a file, as resuming would."""
    with TemporaryDirectory() as folder:
        save_checkpoint(path := Path(folder, "checkpoint"), Position(), strategy)
        return Checkpoint.read(path)
