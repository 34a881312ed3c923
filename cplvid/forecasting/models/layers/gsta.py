"""The gated spatiotemporal attention block of SimVP (Tan et al., 2022)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BRANCH_SCALE = 0.01


def depthwise(channels: int, kernel: int) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, kernel, padding=kernel // 2, groups=channels)


class DilatedDepthwise(nn.Conv2d):
    """A CPU has no fast dilated kernel, so there each interleaved subgrid gets a plain convolution."""

    def __init__(self, channels: int, kernel: int, dilation: int) -> None:
        super().__init__(channels, channels, kernel, 1, dilation * (kernel // 2), dilation, channels)

    def forward(self, maps: Tensor) -> Tensor:
        if not maps.is_cpu:
            return super().forward(maps)
        (batch, channels, height, width), dilation, kernel = maps.shape, self.dilation[0], self.kernel_size[0]
        assert self.bias is not None
        padded = F.pad(maps.movedim(1, -1), (0, 0, 0, -width % dilation, 0, -height % dilation))
        rows, columns = padded.shape[1] // dilation, padded.shape[2] // dilation
        grids = padded.reshape(batch, rows, dilation, columns, dilation, channels).permute(0, 2, 4, 1, 3, 5)
        grids = grids.reshape(-1, rows, columns, channels)
        if (places := rows * columns) <= kernel**2:  # then a matrix for each channel is cheaper
            taps = F.unfold(torch.eye(places).view(-1, 1, rows, columns), kernel, padding=kernel // 2)
            matrices = torch.einsum("ck,iko->cio", self.weight.flatten(1), taps.to(self.weight))
            made = (grids.flatten(1, 2).movedim(-1, 0).contiguous() @ matrices).movedim(0, -1)
        else:
            made = F.conv2d(grids.movedim(-1, 1), self.weight, padding="same", groups=channels).movedim(1, -1)
        made = made.reshape(batch, dilation, dilation, rows, columns, channels).permute(0, 3, 1, 4, 2, 5)
        return (made.reshape(padded.shape)[:, :height, :width] + self.bias).movedim(-1, 1)


class GatedBlock(nn.Module):
    def __init__(self, channels: int, mlp_ratio: int, batch_norm: bool) -> None:
        super().__init__()
        self.norms = nn.ModuleList(
            nn.BatchNorm2d(channels) if batch_norm else nn.GroupNorm(1, channels) for _ in range(2)
        )
        self.attention = nn.Sequential(
            nn.Conv2d(channels, channels, 1),
            nn.GELU(),
            depthwise(channels, 5),
            DilatedDepthwise(channels, 7, dilation=3),
            nn.Conv2d(channels, 2 * channels, 1),
            nn.GLU(dim=1),
            nn.Conv2d(channels, channels, 1),
        )
        wide = mlp_ratio * channels
        self.mlp = nn.Sequential(
            nn.Conv2d(channels, wide, 1), depthwise(wide, 3), nn.GELU(), nn.Conv2d(wide, channels, 1)
        )
        self.scales = nn.ParameterList(torch.full((channels,), BRANCH_SCALE) for _ in range(2))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                fan_out = layer.weight[:, 0].numel() / layer.groups
                nn.init.normal_(layer.weight, std=(2 / fan_out) ** 0.5)
                nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor, film: Tensor | None = None, paths: Tensor | None = None) -> Tensor:
        """`film` (B, 2C) scales and shifts the first norm's maps. `paths` (B, 2) weighs the branches."""
        first, second = (scale[:, None, None] for scale in self.scales)
        if paths is not None:
            first, second = first * paths[:, 0, None, None, None], second * paths[:, 1, None, None, None]
        v = self.norms[0](x)
        if film is not None:
            scale, shift = film[..., None, None].chunk(2, dim=1)
            v = torch.addcmul(shift, v, 1 + scale)
        x = torch.addcmul(x, first, v + self.attention(v))
        return torch.addcmul(x, second, self.mlp(self.norms[1](x)))
