"""What `init` names: a trained model's weights, and what they were trained on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import BaseModel, Field
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save
from torch import Tensor

from cplvid.core.errors import UserError
from cplvid.core.files import atomic
from cplvid.data.scales import ActionScale
from cplvid.forecasting.methods import Method
from cplvid.forecasting.prediction.predictor import last_label
from cplvid.forecasting.prediction.trained import TrainedModel
from cplvid.forecasting.sharing import hub
from cplvid.forecasting.sharing.building import forecasting_parts
from cplvid.forecasting.sharing.config import CONFIG, WEIGHTS, read_config
from cplvid.forecasting.sharing.folder import is_export
from cplvid.forecasting.strategies.base import Strategy
from cplvid.nn.task_table import TaskTable
from cplvid.posterior.target import slots_of
from cplvid.records.run import RunFolder, RunRecord
from cplvid.records.scores import read_table
from cplvid.records.tables import check_sources
from cplvid.runner.checkpoint import checksum


class Source(BaseModel):
    name: str  # as `init` gave it
    sha256: str  # of the weights
    fingerprint: str  # of its data
    split: str
    tasks: list[str]
    videos: list[tuple[str, str]] = []  # each with its task
    lists_all_videos: bool = False  # an export lists none
    inherits: bool = False  # whether it had an `init` itself
    copies: list[tuple[str, str]] = []  # held-out videos of the new data that share frames with those
    action_size: int
    action_scales: dict[str, ActionScale]
    robots: dict[str, str]
    record: RunRecord | None = Field(default=None, exclude=True, repr=False)  # which says where its data lies
    packed: bytes = Field(default=b"", exclude=True, repr=False)  # unlike tensors, any process can be sent it

    @property
    def pin(self) -> str:
        """What a record has in place of the name."""
        return f"sha256:{self.sha256[:16]}"

    @property
    def weights(self) -> dict[str, Tensor]:
        return load(self.packed)

    @classmethod
    def named(
        cls, name: str, methods: Sequence[Method] = (), options: Mapping[str, Any] | None = None
    ) -> Self:
        """Take a run, a checkpoint in it, an export, or OWNER/NAME@REVISION.

        An export may need the classes of the recipe's `methods`, and the paths among its `options`.
        """
        path = Path(name).expanduser()
        if path.is_file() and path == RunFolder(path.parent.parent).init:
            return cls.read(path)
        path = path.parent if path.name == WEIGHTS else path
        with torch.random.fork_rng(devices=[]):
            if is_run := path.exists() and not is_export(path):
                model = TrainedModel(path, "cpu")
            else:
                repo, _, revision = (str(path), "", "") if path.exists() else name.partition("@")
                folder = hub.locate(repo, revision or None, False, None, None)
                withheld = read_config(folder / CONFIG).withheld_options
                paths = {key: value for key, value in (options or {}).items() if key in withheld}
                classes = [one for method in methods for one in forecasting_parts(method).values()]
                model = TrainedModel.from_pretrained(folder, device="cpu", classes=classes, options=paths)
        config, labels = model._config, model.labels
        label = last_label(labels, config.visits[-1]) if config.visits[-1] in labels else len(labels) - 1
        weights = weights_for(model.strategy, label)
        source = cls(
            name=name,
            sha256=checksum("", weights),
            fingerprint=config.origin.fingerprint,
            split=model.settings.split,
            inherits=bool(model.settings.init),
            tasks=[*model.settings.pretrain.tasks, *model.tasks],
            action_size=model.shape.action_size,
            action_scales=model.action_scales,
            # Unless the new data has the task, an export's robot is not known, and is taken for no other.
            robots={task: f"the robot of {task}" for task in model.action_scales},
            packed=save(weights),
        )
        if is_run and model.record.finished:
            run, record = model._run, model.record
            check_sources(run, record)
            table = read_table(run.training_sources, ["task", "source"])
            source.videos = list(zip(table["task"], table["source"], strict=True))
            source.lists_all_videos = not run.init.exists() or cls.read(run.init).lists_all_videos
            source.record, source.robots = record, source.robots | record.data.robots
        return source

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the copy that a run keeps."""
        damaged = UserError(
            f"{path} is missing or damaged. Delete it, and repeat the run with its source in `init`."
        )
        try:
            with safe_open(path, "pt") as file:
                source = cls.model_validate_json((file.metadata() or {})["source"])
        except (SafetensorError, FileNotFoundError, KeyError, ValueError) as error:
            raise damaged from error
        source.packed = path.read_bytes()
        if checksum("", source.weights) != source.sha256:
            raise damaged
        return source

    def write(self, path: Path) -> None:
        with atomic(path) as partial:
            partial.write_bytes(save(self.weights, {"source": self.model_dump_json()}))


@torch.no_grad()
def weights_for(strategy: Strategy, label: int) -> dict[str, Tensor]:
    """Return the state of a model for one task, which forecasts as the strategy does under this label."""
    model, replaced = strategy.model, strategy.replaced_weights(label)
    state, slots = model.state_dict(), slots_of(model)
    state = {name: replaced.get(slots.get(name, name), tensor) for name, tensor in state.items()}
    for name, module in model.named_modules():
        if isinstance(module, TaskTable):
            state[f"{name}.rows"] = state[f"{name}.rows"][: label + 1][-1:]
    return {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in state.items()}
