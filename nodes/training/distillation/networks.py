"""The students, which ship, and the teachers, which start from a ResNet-18 that was trained on ImageNet."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from streamer.core.errors import StreamerError

from ..layers import (
    EncoderDecoder,
    Network,
    ResidualBlock,
    VotingHead,
    create_conv_block,
    create_locator_features,
    standardise_crops,
)

POSE_SCALE_DEGREES = 30
FACE_PRIOR_LOG_ODDS = 2.7
"""How much likelier a face is in training than among a detector's proposals, which are the hardest clutter."""
EYE_VALUE_COUNT = 8
"""The visibility's logit; the line of sight, the centre and the corners' axis, each x and y; the error's logarithm."""
HALF_QUALITY_ERROR = 2.5
"""The expected error, in the units of `eye_tasks`, at which an eye's quality is 0.5."""
OFFSET_SCALE_PX = 8


def split_vectors(values: Tensor) -> tuple[Tensor, ...]:
    """Return the line of sight, the centre and the corners' axis in an eye's values, as complex numbers."""
    return torch.complex(values[:, 1:7:2], values[:, 2:7:2]).unbind(1)


def create_regression_head(channels: int, size: tuple[int, int], stride: int, width: int, count: int) -> nn.Sequential:
    """Return layers from the features of a crop of `size`, at `stride`, to `count` values."""
    cell_count = math.prod(math.ceil(side / stride / 2) for side in size)
    return nn.Sequential(
        create_conv_block(channels, width, stride=2),
        nn.Flatten(),
        nn.Linear(width * cell_count, 2 * width, bias=False),
        nn.BatchNorm1d(2 * width),
        nn.ReLU(),
        nn.Linear(2 * width, count),
    )


class MapNetwork(Network):
    def __init__(self, widths: Sequence[int], dilations: Sequence[int], map_count: int) -> None:
        super().__init__()
        self.body = EncoderDecoder(widths, dilations, map_count)

    def forward(self, crops: Tensor) -> tuple[Tensor, ...]:
        return (self.body(crops)[0],)

    def forward_export(self, crops: Tensor) -> tuple[Tensor, ...]:
        return (self(crops)[0].sigmoid(),)


class EyeNetwork(MapNetwork):
    """Exports maps, visibility, and the five values of `shape.EyeEstimate`, with the gaze times `gaze_gain`."""

    def __init__(
        self,
        size: tuple[int, int],
        widths: Sequence[int],
        dilations: Sequence[int],
        map_count: int,
        gaze_gain: float = 1,
    ) -> None:
        super().__init__(widths, dilations, map_count)
        self._gaze_gain = gaze_gain
        self.values = create_regression_head(
            widths[-1], size, 2 ** len(widths), widths[-1] * 3 // 32 * 8, EYE_VALUE_COUNT
        )

    def forward(self, crops: Tensor) -> tuple[Tensor, ...]:
        maps, features = self.body(crops)
        return maps, self.values(features)

    def forward_export(self, crops: Tensor) -> tuple[Tensor, ...]:
        maps, values = self(crops)
        quality = (2 * (math.log(HALF_QUALITY_ERROR) - values[:, 7:])).sigmoid()
        estimates = torch.cat([values[:, 1:3] * self._gaze_gain, values[:, 3:5] * OFFSET_SCALE_PX, quality], 1)
        return maps.sigmoid(), values[:, 0].sigmoid(), estimates


class PupilNetwork(MapNetwork):
    """Exports the pupil's map, and the expected relative error of its diameter."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__((8, 24, 40), (1, 2), 1)
        self.error = create_regression_head(40, size, 8, 16, 1)

    def forward(self, crops: Tensor) -> tuple[Tensor, ...]:
        maps, features = self.body(crops)
        return maps, self.error(features)[:, 0] - 2

    def forward_export(self, crops: Tensor) -> tuple[Tensor, ...]:
        maps, log_error = self(crops)
        return maps.sigmoid(), log_error.exp()


class FaceNetwork(Network):
    """Returns the eye pair, the logit of a face, and yaw and pitch, as `EyeLocator` takes them."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.features = create_locator_features()
        self.votes = VotingHead(40, size)
        self.values = nn.Sequential(
            create_conv_block(40, 56, stride=2), ResidualBlock(56), create_regression_head(56, size, 16, 56, 3)
        )

    def forward(self, crops: Tensor) -> tuple[Tensor, ...]:
        features = self.features(standardise_crops(crops).unsqueeze(1))
        values = self.values(features).float()
        return self.votes(features), values[:, 0], values[:, 1:] * POSE_SCALE_DEGREES

    def forward_export(self, crops: Tensor) -> tuple[Tensor, ...]:
        centres, logits, poses = self(crops)
        return centres, (logits - FACE_PRIOR_LOG_ODDS).sigmoid(), poses


class _BasicBlock(nn.Module):
    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        stride = channels // in_channels
        self.conv1, self.bn1 = nn.Conv2d(in_channels, channels, 3, stride, 1, bias=False), nn.BatchNorm2d(channels)
        self.conv2, self.bn2 = nn.Conv2d(channels, channels, 3, 1, 1, bias=False), nn.BatchNorm2d(channels)
        projection = nn.Conv2d(in_channels, channels, 1, stride, bias=False), nn.BatchNorm2d(channels)
        self.downsample = nn.Sequential(*(projection if stride > 1 else ()))

    def forward(self, features: Tensor) -> Tensor:
        residual: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu()))
        return torch.relu(residual + self.downsample(features))


class ResNetTrunk(nn.Module):
    """The first three stages of ResNet-18 (He et al., 2016), with the names of the weights that timm publishes."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(_BasicBlock(in_channels, channels), _BasicBlock(channels, channels))
            for in_channels, channels in ((64, 64), (64, 128), (128, 256))
        )

    def load_weights(self, weights: Path) -> None:
        try:
            stored = load_file(weights)
            self.load_state_dict({name: stored[name] for name in self.state_dict()})
        except (OSError, SafetensorError, KeyError, RuntimeError) as error:
            raise StreamerError(f"Cannot load {weights} as timm's ResNet-18 ({error}).") from error

    def forward(self, rgb: Tensor, stem_stride: int) -> list[Tensor]:
        """Return each stage's features, of which the first are at `stem_stride`: 2 or 4."""
        features = self.bn1(self.conv1(rgb)).relu()
        levels = [self.layer1(nn.functional.max_pool2d(features, 3, 2, 1) if stem_stride == 4 else features)]
        levels.append(self.layer2(levels[-1]))
        return [*levels, self.layer3(levels[-1])]


class EyeTeacher(Network):
    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.trunk = ResNetTrunk()
        self.context = ResidualBlock(256, dilation=2)
        self.up = nn.ModuleList(
            nn.Sequential(nn.Conv2d(2 * width, width, 1), nn.Upsample(scale_factor=2)) for width in (128, 64)
        )
        self.merge = nn.ModuleList(ResidualBlock(width) for width in (128, 64))
        self.maps = nn.Sequential(nn.Conv2d(64, 4 * 4, 1), nn.PixelShuffle(2))
        self.values = create_regression_head(256, size, 8, 128, EYE_VALUE_COUNT)

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        levels = self.trunk(standardise_crops(crops).flip(3).permute(0, 3, 1, 2), stem_stride=2)
        features = deepest = self.context(levels.pop())
        for up, merge in zip(self.up, self.merge, strict=True):
            features = merge(levels.pop() + up(features))
        return self.maps(features), self.values(deepest)


class FaceTeacher(Network):
    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.trunk = ResNetTrunk()
        self.context = ResidualBlock(256)
        self.votes = nn.Sequential(nn.Conv2d(256, 4 * 32, 1), nn.PixelShuffle(2), VotingHead(32, size))
        self.values = create_regression_head(256, size, 16, 192, 3)

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rgb = standardise_crops(crops).unsqueeze(1).expand(-1, 3, -1, -1)
        features = self.context(self.trunk(rgb, stem_stride=4)[-1])
        values = self.values(features).float()
        return self.votes(features), values[:, 0], values[:, 1:] * POSE_SCALE_DEGREES
