"""Encoders from (N, 3, H, W) frames to codes, and decoders back: as published, and a cheap pair."""

import math
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from cplvid.control.dreamer.layers import TaskFilm, TaskSequential
from cplvid.core.errors import UserError

DECODER_KERNELS = (5, 5, 6, 6)
CONTRAST_GAIN = 4.0
Vision = tuple[TaskSequential, TaskSequential, int]  # an encoder, a decoder, and the size of their codes


def convolutions(size: int, depth: int, uses_task: bool) -> Vision:
    if size != 64:
        raise UserError("Dreamer's convolutions take a frame_size of 64. Set dreamer.vision to patches.")
    down, up = [3, depth, 2 * depth, 4 * depth, 8 * depth], [32 * depth, 4 * depth, 2 * depth, depth, 3]
    encoder = TaskSequential()
    decoder = TaskSequential(TaskFilm(up[0], uses_task=uses_task), nn.Unflatten(1, (-1, 1, 1)))
    for inputs, outputs in pairwise(down):
        film = TaskFilm(outputs, 1, 1, uses_task=uses_task)
        encoder.extend([nn.Conv2d(inputs, outputs, 4, stride=2), film, nn.ELU()])
    for (inputs, outputs), kernel in zip(pairwise(up), DECODER_KERNELS, strict=True):
        film = TaskFilm(outputs, 1, 1, uses_task=uses_task)
        decoder.extend([nn.ConvTranspose2d(inputs, outputs, kernel, stride=2), film, nn.ELU()])
    del decoder[-1]
    return encoder.append(nn.Flatten()), decoder, up[0]


class Contrast(nn.Module):
    """Subtract a frame's mean colour and scale up the rest, so that small objects stand out."""

    def forward(self, frames: Tensor) -> Tensor:
        return CONTRAST_GAIN * (frames - frames.mean((2, 3), keepdim=True))


class Regroup(nn.Module):
    """View each sample in a shape, reorder its axes, and view it in another.

    With axes this short, gathering by index is six times as fast as copying a permuted view.
    """

    places: Tensor

    def __init__(self, split: tuple[int, ...], order: tuple[int, ...], joined: tuple[int, ...]) -> None:
        super().__init__()
        self.joined = joined
        places = torch.arange(math.prod(split)).view(1, *split).permute(0, *order).flatten()
        self.register_buffer("places", places, persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        return samples.flatten(1).gather(1, self.places.expand(len(samples), -1)).unflatten(1, self.joined)


def patches(size: int, depth: int, uses_task: bool) -> Vision:
    """Convolutions whose windows do not overlap are matrix products, which a CPU does twice as fast.

    The first layer reads 4x4 pixels, the second 2x2 of those, and the third the whole frame.
    """
    if size % 8:
        raise UserError(f"The frame size, {size}, must be a multiple of 8 for Dreamer's patches.")
    side, code_size = size // 8, 4 * depth
    film = partial(TaskFilm, uses_task=uses_task)
    encoder = TaskSequential(
        Contrast(),
        Regroup((3, side, 2, 4, side, 2, 4), (2, 5, 3, 6, 1, 4, 7), (side**2, 4, 48)),
        *(nn.Linear(48, depth), film(1, 1, depth), nn.SiLU(), nn.Flatten(2)),
        *(nn.Linear(4 * depth, 2 * depth), film(1, 2 * depth), nn.SiLU(), nn.Flatten()),
        *(nn.Linear(side**2 * 2 * depth, code_size), nn.LayerNorm(code_size), film(code_size), nn.SiLU()),
    )
    decoder = TaskSequential(
        *(nn.LayerNorm(code_size), film(code_size), nn.SiLU()),
        *(nn.Linear(code_size, side**2 * 2 * depth), nn.Unflatten(1, (side**2, 2 * depth))),
        *(film(1, 2 * depth), nn.SiLU()),
        *(nn.Linear(2 * depth, 4 * depth), nn.Unflatten(2, (4, depth)), film(1, 1, depth), nn.SiLU()),
        *(to_pixels := nn.Linear(depth, 48), film(1, 1, 48)),
        Regroup((side, side, 2, 2, 3, 4, 4), (5, 1, 3, 6, 2, 4, 7), (3, size, size)),
    )
    # torch's default initialisation shrinks the signal at each layer, which a short run cannot undo.
    for layer in (*encoder, *decoder):
        if isinstance(layer, nn.Linear) and layer is not to_pixels:
            nn.init.kaiming_normal_(layer.weight)
    nn.init.normal_(to_pixels.weight, std=0.01)
    return encoder, decoder, code_size
