"""The layers and networks that several trainers share."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from ..common.geometry import CELL_PX


class Network(nn.Module):
    """A network that can be trained and exported. `forward` takes uint8 crops and returns a tuple of raw outputs."""

    def forward_export(self, crops: Tensor) -> tuple[Tensor, ...]:
        """Return the outputs of the ONNX model. Subclasses override this to add activations."""
        outputs: tuple[Tensor, ...] = self(crops)
        return outputs


def create_conv_block(in_channels: int, out_channels: int, *, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(in_channels, out_channels, 3, stride, padding=dilation, dilation=dilation, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def standardise_crops(crops: Tensor) -> Tensor:
    """Scale each crop to zero mean and unit variance. The large `eps` avoids amplifying the noise of a flat crop."""
    return nn.functional.layer_norm(crops.float(), crops.shape[1:], eps=4.0)


class ResidualBlock(nn.Module):
    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.layers = create_conv_block(channels, channels, dilation=dilation)

    def forward(self, features: Tensor) -> Tensor:
        residual: Tensor = self.layers(features)
        return features + residual


class PixelShuffle(nn.Module):
    """Equivalent to `nn.PixelShuffle(2)`, but three times as fast in onnxruntime."""

    def forward(self, cells: Tensor) -> Tensor:
        channels, rows, columns = cells.shape[1:]
        widened = cells.reshape(-1, 2, rows * columns).transpose(1, 2).reshape(-1, 2, rows, 2 * columns)
        return widened.transpose(1, 2).reshape(-1, channels // 4, 2 * rows, 2 * columns)


class EncoderDecoder(nn.Module):
    """A U-Net with a level of `widths` channels at each stride from 2, and a pixel shuffle back to full size.

    It takes uint8 BGR crops, and returns the maps' logits and the deepest features.
    """

    def __init__(self, widths: Sequence[int], dilations: Sequence[int], map_count: int) -> None:
        super().__init__()
        first, *middle, last = widths
        stages: list[Sequence[nn.Module]] = [
            [create_conv_block(first, first)],
            *([ResidualBlock(width)] for width in middle),
            [ResidualBlock(last, dilation) for dilation in dilations],
        ]
        self.down = nn.ModuleList(
            nn.Sequential(create_conv_block(*pair, stride=2), *stage)
            for pair, stage in zip(pairwise([3, *widths]), stages, strict=True)
        )
        self.up = nn.ModuleList(
            nn.Sequential(nn.Conv2d(*pair, 1), nn.Upsample(scale_factor=2)) for pair in pairwise(widths[::-1])
        )
        self.merge = nn.ModuleList([*map(ResidualBlock, middle[::-1]), create_conv_block(first, first)])
        self.maps = nn.Sequential(nn.Conv2d(first, 4 * map_count, 1), PixelShuffle())

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        levels = [standardise_crops(crops).permute(0, 3, 1, 2)]
        for stage in self.down:
            levels.append(stage(levels[-1]))
        features = deepest = levels.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            features = merge(levels.pop() + up(features))
        return self.maps(features), deepest


def create_locator_features() -> nn.Sequential:
    """Return layers from a grey crop to 40 channels at a stride of CELL_PX."""
    return nn.Sequential(
        create_conv_block(1, 8, stride=2),
        create_conv_block(8, 24, stride=2),
        ResidualBlock(24),
        create_conv_block(24, 40, stride=2),
        ResidualBlock(40),
        ResidualBlock(40, dilation=2),
    )


class VotingHead(nn.Conv2d):
    """Predicts two points, (N, 2, 2) in pixels: the weighted mean of the votes of a feature map's cells."""

    def __init__(self, in_channels: int, crop_size: tuple[int, int]) -> None:
        super().__init__(in_channels, 2 * 3, 1)
        columns, rows = (side // CELL_PX for side in crop_size)
        cells = torch.meshgrid(torch.arange(columns), torch.arange(rows), indexing="xy")
        self.cells = nn.Buffer(torch.stack(cells).flatten(1).float())
        self.cell_count = rows * columns

    def forward(self, input: Tensor) -> Tensor:
        votes = torch.unflatten(super().forward(input).flatten(2), 1, (2, 3))
        logits, offsets = torch.split(votes, [1, 2], dim=2)
        return (logits.softmax(-1) * (self.cells + offsets)).sum(-1) * CELL_PX


class DetectorNetwork(Network):
    """Fully convolutional, with a receptive field of 54 pixels: a face of the reference size and its context."""

    def __init__(self, map_count: int) -> None:
        super().__init__()
        # Even kernel sizes keep each cell's receptive field centred on its pixels.
        self.maps = nn.Sequential(
            nn.Sequential(nn.Conv2d(1, 8, 4, 2, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()),
            nn.Sequential(nn.Conv2d(8, 16, 4, 2, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
            nn.Sequential(nn.Conv2d(16, 32, 4, 2, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU()),
            ResidualBlock(32),
            ResidualBlock(32),
            nn.Conv2d(32, map_count, 1),
        )

    def forward(self, images: Tensor) -> tuple[Tensor]:
        # The logarithm turns a change of illumination into a constant offset, which preserves differences.
        return (self.maps(((images.float() + 8) / 96).log().unsqueeze(1)),)
