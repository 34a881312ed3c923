"""SimVP with gSTA (Tan et al., 2022): frames are encoded apart, translated together, and decoded apart."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from cplvid.config.forecasting import ForecastingSettings, HeadSettings
from cplvid.core.noise import Noise
from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.fixed_window import ActionCode, FixedWindow
from cplvid.forecasting.models.heads import FlowHead
from cplvid.forecasting.models.layers.gsta import GatedBlock
from cplvid.forecasting.models.losses import log_error
from cplvid.nn.compiling import compilable

FIRST_DROP_PATH = 0.01


class SimVPSettings(HeadSettings):
    key = "simvp"

    hidden: PositiveInt = 64  # channels of the encoder and the decoder
    units: Annotated[int, Field(ge=2, multiple_of=2)] = 2  # layers of each; every second halves the maps
    width: PositiveInt = 256  # channels of the translator
    blocks: Annotated[int, Field(ge=2)] = 6
    mlp_ratio: PositiveInt = 8
    norm: Literal["batch", "group"] = "batch"  # in the blocks
    # The chance that the last block drops a branch in training.
    drop_path: Annotated[float, Field(ge=0, lt=1)] = 0.2


def unit(inputs: int, outputs: int, resample: Literal["down", "up"] | None = None) -> nn.Module:
    grows = resample == "up"
    layer = nn.Conv2d(inputs, 4 * outputs if grows else outputs, 3, 2 if resample == "down" else 1, 1)
    nn.init.trunc_normal_(layer.weight, std=0.02)
    nn.init.zeros_(layer.get_parameter("bias"))
    norm = nn.GroupNorm(1 if outputs % 2 else 2, outputs)
    return nn.Sequential(layer, *[nn.PixelShuffle(2)] * grows, norm, nn.SiLU())


class Translator(nn.Module):
    """Time is folded into the channels. Actions scale and shift each block, and start with no effect."""

    def __init__(self, shape: ClipShape, settings: SimVPSettings) -> None:
        super().__init__()
        folded, self.drop_path = shape.context * settings.hidden, settings.drop_path
        widths = [folded, *[settings.width] * (settings.blocks - 1)]
        self.blocks = nn.ModuleList(
            GatedBlock(n, settings.mlp_ratio, settings.norm == "batch") for n in widths
        )
        self.resizes = nn.ModuleList(
            nn.Identity() if a == b else nn.Conv2d(a, b, 1) for a, b in pairwise([*widths, folded])
        )
        self.film_sizes = [2 * n for n in widths]
        if shape.action_size:
            self.to_films = nn.Linear(settings.width, sum(self.film_sizes), bias=False)
            nn.init.zeros_(self.to_films.weight)

    def forward(self, x: Tensor, code: Tensor | None, noise: Noise) -> Tensor:
        films: Sequence[Tensor | None] = [None] * len(self.blocks)
        paths = films
        if code is not None:
            films = self.to_films(code).split(self.film_sizes, dim=1)
        if self.training and self.drop_path:
            count = len(self.blocks)
            rates = torch.linspace(FIRST_DROP_PATH, self.drop_path, count, device=x.device)[:, None]
            paths = ((noise.uniform("paths", len(rates), 2) > rates) / (1 - rates)).unbind(1)
        for block, resize, film, path in zip(self.blocks, self.resizes, films, paths, strict=True):
            x = resize(block(x, film, path))
        return x


class SimVP(FixedWindow):
    """It makes as many frames at once as the context has. BatchNorm couples clips, so it is not `pure`.

    With a flow head, that head's features stand in for the frames, and each output warps the one before it.
    """

    traceable, sections = True, (SimVPSettings,)

    def __init__(self, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__(shape, settings)
        self.settings = own = SimVPSettings.of(settings)
        self.action_rows, hidden = 2 * self.window - 1, own.hidden
        self.flow = FlowHead(shape, own.patch, own.hidden) if own.head == "flow" else None
        shape.grid((own.patch if self.flow else 1) * 2 ** (own.units // 2))
        self.first = unit(hidden if self.flow else shape.channels, hidden)
        self.encoder = nn.Sequential(
            *(unit(hidden, hidden, "down" if n % 2 else None) for n in range(1, own.units))
        )
        self.translator = Translator(shape, own)
        self.decoder = nn.Sequential(
            *(unit(hidden, hidden, "up" if n % 2 else None) for n in range(1, own.units))
        )
        self.last = unit(hidden, hidden)
        if shape.action_size:
            self.code = ActionCode(self.action_rows, shape.action_size, own.width)
            # The blocks' branches start near 0, so through them alone the actions would be learned late.
            self.to_frames = nn.Linear(own.width, self.window * 2 * hidden, bias=False)
            nn.init.zeros_(self.to_frames.weight)
        if not self.flow:
            self.output = nn.Conv2d(hidden, shape.channels, 1)

    @compilable
    def predict_window(self, frames: Tensor, actions: Tensor | None, task: Tensor, noise: Noise) -> Tensor:
        inputs = frames.flatten(0, 1)
        if self.flow:
            inputs = self.flow.encode(inputs, torch.cat([frames[:, :1], frames[:, :-1]], dim=1).flatten(0, 1))
        skips = self.first(inputs)
        codes = self.encoder(skips)
        folded = (
            codes.unflatten(0, frames.shape[:2]).permute(0, 3, 4, 1, 2).contiguous().flatten(3).movedim(-1, 1)
        )
        code = None if actions is None else F.silu(self.code(actions))
        maps = self.last(self.decoder(self.translator(folded, code, noise).reshape(codes.shape)) + skips)
        if code is not None:
            scale, shift = self.to_frames(code).view(len(maps), 2, -1, 1, 1).unbind(1)
            maps = torch.addcmul(shift, maps, 1 + scale)
        if not self.flow:
            return self.output(maps).unflatten(0, frames.shape[:2])
        made = [frames[:, -1]]
        for step in maps.unflatten(0, frames.shape[:2]).unbind(1):
            made.append(self.flow(step, made[-1]))
        return torch.stack(made[1:], dim=1)

    def losses(self, forecast: Tensor, targets: Tensor) -> dict[str, Tensor]:
        errors = (forecast - targets).square().mean(dim=(2, 3, 4))
        # Summed over the steps as the other models' is, so that a strategy's weights suit them all.
        return {"frames": (log_error(errors) if self.settings.loss == "log_mse" else errors).sum(1)}
