"""Writing and reading the folder of an exported model."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import save

from cplvid.config.forecasting import ForecastingSettings
from cplvid.core.errors import UserError
from cplvid.core.files import atomic
from cplvid.data.manifest import checksum
from cplvid.forecasting.methods import Method
from cplvid.forecasting.sharing.building import build, forecasting_parts, method_of, settings_of
from cplvid.forecasting.sharing.card import card_of
from cplvid.forecasting.sharing.config import CARD, CONFIG, REDO, WEIGHTS, ModelConfig, read_config
from cplvid.forecasting.sharing.weights import check_own_strategy, load_strictly, read_weights
from cplvid.forecasting.strategies.base import Strategy
from cplvid.nn.backbone import backbones_of, require_backbones
from cplvid.records.run import RunFolder


class Exported(NamedTuple):
    config: ModelConfig
    method: Method
    settings: ForecastingSettings
    strategy: Strategy


def is_export(folder: Path) -> bool:
    return (folder / WEIGHTS).exists() or ((folder / CONFIG).exists() and not RunFolder(folder).exists())


def read_export(folder: Path, classes: Sequence[type], options: Mapping[str, Any]) -> Exported:
    if RunFolder(folder).exists() and not is_export(folder):
        raise UserError(
            f"{folder} is a run. Open it as TrainedModel(run), or export it with `cplvid export`."
        )
    config = read_config(folder / CONFIG)
    method = method_of(config, settings := settings_of(config, options), classes)
    weights = read_weights(folder / WEIGHTS)
    require_backbones(strategy := build(config, method, settings, weights), config.backbones)
    load_strictly(strategy, weights, config)
    if checksum(folder / WEIGHTS) != config.sha256.get(WEIGHTS):  # last, as the checks above say more
        raise UserError(f"{folder / WEIGHTS} is damaged, or is not the one that was exported. {REDO}")
    return Exported(config, method, settings, strategy)


def files_of(trained: Exported, device: torch.device) -> dict[str, bytes]:
    """Build the model as a reader will, and give it only the tensors that it has a place for."""
    config, state = trained.config, trained.strategy.state_dict()
    settings, classes = (
        settings_of(config, trained.settings.options),
        forecasting_parts(trained.method).values(),
    )
    exported = build(config, method_of(config, settings, list(classes)), settings, state)
    config = config.model_copy(update={"backbones": backbones_of(exported)})
    names = [name for name in exported.state_dict() if name in state]
    # Copied, because safetensors refuses tied weights.
    weights = {name: state[name].to("cpu", copy=True).contiguous() for name in names}
    if ":" in trained.method.parts[1]:
        check_own_strategy(trained.strategy, exported, weights, config, device)
    else:
        load_strictly(exported, weights, config)
    files = {WEIGHTS: save(weights), CARD: card_of(config, exported.shape.sensors).encode()}
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    return files | {CONFIG: config.model_copy(update={"sha256": hashes}).as_text().encode()}


def write_export(folder: Path, files: Mapping[str, bytes], overwrite: bool) -> None:
    """Only an earlier export's own files are ever replaced, and only while they are as it wrote them."""
    if RunFolder(folder).exists() or folder.is_file():
        raise UserError(f"{folder} is a {'file' if folder.is_file() else 'run'}. Choose a new folder.")
    ours = {}
    with suppress(UserError):
        ours = read_config(folder / CONFIG).sha256 | {CONFIG: checksum(folder / CONFIG)}
    held = [
        name for name in files if (folder / name).exists() and (folder / name).read_bytes() != files[name]
    ]
    if theirs := [name for name in held if checksum(folder / name) != ours.get(name)]:
        raise UserError(
            f"{folder / theirs[0]} was edited, or is not of an export. Move it, or choose a new folder."
        )
    if held and not overwrite:
        raise UserError(
            f"{folder} holds another model. Choose another folder, or replace it with --overwrite "
            "(overwrite=True in Python)."
        )
    with ExitStack() as replacing:  # in reverse, so the config lands last, and none before all are whole
        for name in (CONFIG, CARD, WEIGHTS):
            replacing.enter_context(atomic(folder / name)).write_bytes(files[name])
