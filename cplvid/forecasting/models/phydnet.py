"""PhyDNet (Le Guen and Thome, 2020): a PDE-like cell and a ConvLSTM, side by side in one latent space."""

import math
from itertools import pairwise
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from cplvid.config.forecasting import ForecastingSettings, ModelSettings
from cplvid.data.clips import ClipShape
from cplvid.forecasting.models.heads import FlowHead
from cplvid.forecasting.models.layers.convolution import Convolution, convolution
from cplvid.forecasting.models.mixture.conditioning import FilmConditioning
from cplvid.forecasting.models.stepwise import Step, Stepwise

Recurrent = tuple[Tensor, list[tuple[Tensor, Tensor]]]  # the physical state, and each LSTM's h and c
Stepped = tuple[Tensor, Recurrent]  # the next frame and state

GROUPS = 16


class PhyDNetSettings(ModelSettings):
    key = "phydnet"

    branch_units: NonNegativeInt = 2  # convolutions into each branch, and as many out of it
    branch_kernel: Literal[1, 3] = 3
    order: Literal[3, 5, 7] = 7  # the PhyCell has order^2 filters of order x order
    lstm_widths: list[PositiveInt] = Field(default=[128, 128])  # before a last ConvLSTM of `hidden`
    moment_weight: NonNegativeFloat = 1.0


def unit(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    channels = layer.out_channels
    return nn.Sequential(layer, nn.GroupNorm(math.gcd(GROUPS, channels), channels), nn.LeakyReLU(0.2))


def upsampling(inputs: int, outputs: int) -> nn.ConvTranspose2d:
    return nn.ConvTranspose2d(inputs, outputs, 3, stride=2, padding=1, output_padding=1)


class SharedAutoencoder(nn.Module):
    """As published: three units down to a quarter of the size, and back up to a sigmoid."""

    def __init__(self, shape: ClipShape, hidden: int) -> None:
        super().__init__()
        half = math.ceil(hidden / 2)
        self.encoder = nn.Sequential(
            unit(nn.Conv2d(shape.channels, half, 3, stride=2, padding=1)),
            unit(nn.Conv2d(half, half, 3, padding=1)),
            unit(nn.Conv2d(half, hidden, 3, stride=2, padding=1)),
        )
        self.decoder = nn.Sequential(
            unit(upsampling(hidden, half)),
            unit(nn.Conv2d(half, half, 3, padding=1)),
            upsampling(half, shape.channels),
            nn.Sigmoid(),
        )

    def encode(self, frame: Tensor, previous: Tensor) -> Tensor:
        return self.encoder(frame)

    def forward(self, h: Tensor, frame: Tensor) -> Tensor:
        return self.decoder(h)


class PhyCell(nn.Module):
    """Predicts by a sum of learned spatial derivatives, then corrects towards the input by a gain K."""

    powers: Tensor  # (order, order): A[i, u] = u^i / i!

    def __init__(self, hidden: int, order: int) -> None:
        super().__init__()
        self.derivatives = nn.Conv2d(hidden, order**2, order, padding=order // 2)
        self.combine = nn.Sequential(nn.GroupNorm(order, order**2), nn.Conv2d(order**2, hidden, 1))
        self.gain = nn.Conv2d(2 * hidden, hidden, 3, padding=1)
        offsets = range(-(order // 2), order // 2 + 1)
        powers = torch.tensor([[u**i / math.factorial(i) for u in offsets] for i in range(order)])
        self.register_buffer("powers", powers, persistent=False)

    def moment_loss(self) -> Tensor:
        """Filter `order * i + j` is the derivative (i, j) when that moment is 1 and its others are 0."""
        # Sums and not matrix products, which autocast would round to bf16.
        rows = (self.powers[:, :, None] * self.derivatives.weight[:, :, None]).sum(3)
        moments = (rows[:, :, :, None] * self.powers).sum(4).flatten(2)
        wanted = torch.eye(len(moments), device=moments.device)[:, None]
        return (moments - wanted).square().mean(dim=(0, 2)).sum()


class PhyDNet(Stepwise):
    pure, sections = True, (PhyDNetSettings,)
    settings: PhyDNetSettings

    def __init__(self, shape: ClipShape, settings: ForecastingSettings) -> None:
        super().__init__()
        self.settings = own = PhyDNetSettings.of(settings)
        flow, hidden, kernel = own.head == "flow", own.hidden, own.branch_kernel
        self.grid = shape.grid(own.patch if flow else 4)
        self.head = FlowHead(shape, own.patch, hidden) if flow else SharedAutoencoder(shape, hidden)

        def units() -> nn.Module:
            layers = (nn.Conv2d(hidden, hidden, kernel, padding=kernel // 2) for _ in range(own.branch_units))
            return nn.Sequential(*map(unit, layers))

        self.into_physics, self.out_of_physics = units(), units()
        self.into_residual, self.out_of_residual = units(), units()
        self.physics = PhyCell(hidden, own.order)
        self.residual = nn.ModuleList(
            nn.Conv2d(inputs + width, 4 * width, 3, padding=1)
            for inputs, width in pairwise([hidden, *own.lstm_widths, hidden])
        )
        self.from_action = nn.Linear(shape.action_size, hidden) if shape.action_size else None

    def penalties(self) -> dict[str, Tensor]:
        return {"moments": self.settings.moment_weight * self.physics.moment_loss()}

    def start(self, frames: Tensor) -> tuple[Step, Recurrent]:
        def prepared(layer: nn.Module) -> Convolution:
            assert isinstance(layer, nn.Conv2d) and layer.bias is not None
            convolve = convolution(layer.weight, layer.bias, self.grid)
            return lambda *parts: convolve(*(part.movedim(1, -1) for part in parts)).movedim(-1, 1)

        def zeros(channels: int) -> Tensor:
            return frames.new_zeros(len(frames), *self.grid, channels).movedim(-1, 1)

        derivatives, gain = prepared(self.physics.derivatives), prepared(self.physics.gain)
        lstms = [prepared(layer) for layer in self.residual]
        first = (
            zeros(self.settings.hidden),
            [(zeros(n), zeros(n)) for n in [*self.settings.lstm_widths, self.settings.hidden]],
        )

        def step(frame: Tensor, previous: Tensor, action: Tensor | None, recurrent: Recurrent) -> Stepped:
            physical, states = recurrent[0], list(recurrent[1])
            features = self.head.encode(frame, previous)
            u, x = self.into_physics(features), self.into_residual(features)
            if action is not None and self.from_action:
                from_action = self.from_action(FilmConditioning.ACTION_GAIN * action)[..., None, None]
                u, x = u + from_action, x + from_action
            predicted = physical + self.physics.combine(derivatives(physical))
            physical = predicted + gain(u, physical).sigmoid() * (u - predicted)
            for layer, (lstm, (h, c)) in enumerate(zip(lstms, states, strict=True)):
                i, f, o, g = lstm(x, h).chunk(4, dim=1)
                c = f.sigmoid() * c + i.sigmoid() * g.clone().tanh_()
                x = o.sigmoid() * c.tanh()
                states[layer] = x, c
            return self.head(self.out_of_physics(physical) + self.out_of_residual(x), frame), (
                physical,
                states,
            )

        return step, first
