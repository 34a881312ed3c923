"""LPIPS (Zhang et al., 2018), through the `lpips` package. Lower is better."""

import pickle
import warnings
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from cplvid.config.forecasting import EvaluationSettings
from cplvid.core.console import say
from cplvid.core.errors import UserError
from cplvid.core.locks import taking_turns
from cplvid.data.clips import Context, to_uint8
from cplvid.data.manifest import checksum
from cplvid.forecasting.metrics.base import Metric
from cplvid.forecasting.metrics.weights import Pretrained, hash_of, require_pictures, weights_file
from cplvid.ingest.downloads.transfer import FAILURES, explanation, fetch

SMALLEST_FRAME = {"alex": 31, "vgg": 16}  # or the trunk pools it to nothing
IN_TORCHVISION = {"alex": "AlexNet_Weights.IMAGENET1K_V1", "vgg": "VGG16_Weights.IMAGENET1K_V1"}
# It holds torchvision's weights unchanged.
VGG = Pretrained("timm/vgg16.tv_in1k", "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f", "evaluation.lpips_weights")


class LPIPS(Metric):
    higher_is_better, deep = False, True

    def __init__(self, settings: EvaluationSettings) -> None:
        super().__init__(settings)
        self.source = hash_of(settings.lpips_weights)

    def __call__(self, forecast: Tensor, truth: Tensor, context: Context) -> Tensor:
        trunk = self.settings.lpips or "alex"
        require_pictures("LPIPS", truth)
        if min(forecast.shape[-2:]) < SMALLEST_FRAME[trunk]:
            raise UserError(f"LPIPS with {trunk} needs frames of {SMALLEST_FRAME[trunk]} pixels or more.")
        distance = lpips_metric(trunk, self.settings.lpips_weights, forecast.device)
        return distance(to_uint8(forecast), to_uint8(truth))


@cache
def lpips_metric(trunk: str, weights: str | None, device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
    """Return a metric of uint8 frames (..., C, H, W). With no real weights there is none, only an error."""
    try:
        from lpips import LPIPS as Network
        from torchvision.models import get_weight
    except ImportError as error:
        raise UserError("LPIPS needs an extra: run `pip install '.[lpips]'` in cplvid's folder.") from error
    url = get_weight(IN_TORCHVISION[trunk]).url
    if weights is None and trunk == "vgg" and not in_torchs_cache(url).exists():
        weights = str(VGG.download())
    if weights is None:
        download_trunk(url, trunk)
    with warnings.catch_warnings(action="ignore"):  # lpips calls torchvision by deprecated arguments
        network = Network(pretrained=False, net=trunk, pnet_rand=weights is not None, verbose=False)
    # The package's own file has an old format that torch 2.16 reads only so. It is as trusted as its code.
    with (files("lpips") / f"weights/v0.1/{trunk}.pth").open("rb") as linear_layers:
        network.load_state_dict(torch.load(linear_layers, "cpu", weights_only=False), strict=False)
    if weights is not None:
        load_trunk(network.net, weights_file(weights), trunk)
    network.to(device)

    @torch.no_grad()
    def lpips(a: Tensor, b: Tensor) -> Tensor:
        pair = [(one.flatten(0, -4).to(device) / 127.5 - 1).expand(-1, 3, -1, -1) for one in (a, b)]
        return network(*pair).view(a.shape[:-3]).cpu().double()

    return lpips


def in_torchs_cache(url: str) -> Path:
    return Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])


def download_trunk(url: str, trunk: str) -> None:
    """Put the file where torchvision looks for it. Its own download neither resumes nor checks its cache."""
    path = in_torchs_cache(url)
    digits = path.stem.rpartition("-")[2]  # torch's names end in the first digits of the SHA-256

    def whole() -> bool:
        return path.exists() and checksum(path).startswith(digits)

    if whole():  # with no lock, as a shared cache may be read-only
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with taking_turns([path.with_name(f".{path.name}.lock")]):
        if whole():
            return
        say(f"Downloading the {trunk} weights for LPIPS to {path}")
        try:
            fetch(url, f"sha256:{digits}", path)
        except FAILURES as cause:
            raise UserError(
                f"The {trunk} weights for LPIPS could not be downloaded: {explanation(cause, path)} "
                f"You can also fetch {url} in a browser, and name the file in evaluation.lpips_weights."
            ) from cause


def load_trunk(network: nn.Module, path: Path, trunk: str) -> None:
    try:
        saved = (
            load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
        )
        # lpips cuts torchvision's `features` into slices, whose layers keep their numbers.
        network.load_state_dict(
            {key: saved[f"features.{key.partition('.')[2]}"] for key in network.state_dict()}
        )
    except FileNotFoundError as error:
        raise UserError(f"There is no file {path}. Correct evaluation.lpips_weights.") from error
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} does not hold weights that torch can read safely. If it is torchvision's own file, move "
            f"it to {Path(torch.hub.get_dir(), 'checkpoints')} and leave evaluation.lpips_weights unset."
        ) from error
    except (KeyError, RuntimeError, EOFError, SafetensorError) as error:
        raise UserError(
            f"{path} does not hold torchvision's {trunk} weights, so there is no LPIPS."
        ) from error
