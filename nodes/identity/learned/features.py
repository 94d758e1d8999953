"""A region's raw features (pooled CNN maps and LBP histograms) and their projection. Training shares this code."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile

import cv2
import numpy as np

from streamer.core.arrays import Floats, Image, as_image
from streamer.core.errors import StreamerError

from ...common.geometry import normalise_vectors
from ...common.images import as_bgr, as_grey
from ...common.onnx_model import OnnxModel
from ...common.paths import find_path
from ..texture.lbp import compute_cell_histograms, get_code_count, local_binary_pattern

STAGE_CHANNELS = (16, 24, 40, 80, 112, 160)
"""The output channels of each stage of MobileNetV3-Large."""
_LBP_POINTS, _LBP_RADIUS, _LBP_GRID = 8, 2, (4, 4)

PoolingGrids = dict[int, tuple[int, int]]
"""For each stage that is used, the rows and columns to which its feature maps are average-pooled."""


@dataclass(frozen=True)
class FeatureConfig:
    name: str
    size: tuple[int, int]
    """Width and height of the network's input, in pixels."""
    grids: PoolingGrids
    weights: tuple[float, ...]
    """The weight in the embedding of each stage, and last of the texture."""
    skipped_top: float = 0.0
    """The fraction of the region's height that is cropped off."""
    stretches: tuple[float, ...] = (1.0,)
    """Horizontal scale factors at which a region is evaluated, to approximate rotations of the head."""

    def extract_crop(self, region: Image, stretch: float = 1.0) -> Image:
        trimmed = region[round(self.skipped_top * len(region)) :]
        crop = as_bgr(as_image(cv2.resize(trimmed, self.size, interpolation=cv2.INTER_AREA)))
        if stretch == 1:
            return crop
        matrix = np.array([[stretch, 0, (1 - stretch) * (self.size[0] - 1) / 2], [0, 1, 0]])
        return as_image(cv2.warpAffine(crop, matrix, self.size, borderMode=cv2.BORDER_REPLICATE))

    def get_model_paths(self, directory: Path) -> tuple[Path, Path]:
        """Return the paths of the network and the projection."""
        return find_path(directory, f"{self.name}.onnx"), find_path(directory, f"{self.name}.npz")

    def to_bytes(self) -> bytes:
        """Serialise for `features_key`. Galleries store that key, so this text and the field names must not change."""
        return f"Design({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})".encode()


EYE_CONFIG = FeatureConfig(
    "eye", (112, 96), {2: (5, 5), 3: (4, 4), 4: (3, 4)}, (0.6, 0.9, 1.2, 0.5), skipped_top=1 / 32
)
EAR_CONFIG = FeatureConfig(
    "ear", (128, 176), {2: (6, 4), 3: (4, 3), 4: (4, 3), 5: (3, 2)}, (0.8, 1.1, 1.1, 0.7, 0.5), stretches=(0.88, 1.14)
)


class FeatureExtractor:
    def __init__(self, config: FeatureConfig, network_path: Path) -> None:
        width, height = config.size
        output_shapes = [(STAGE_CHANNELS[stage] * rows * columns,) for stage, (rows, columns) in config.grids.items()]
        self._network = OnnxModel(network_path, "identity", (height, width, 3), output_shapes)

    def __call__(self, crops: Sequence[Image]) -> list[Floats]:
        """Return a (crops, length) block for each stage, and one for the texture."""
        return [*self._network.run_inference(crops), np.array([_extract_texture(crop) for crop in crops])]


def _extract_texture(crop: Image) -> Floats:
    blurred = as_image(cv2.GaussianBlur(as_grey(crop), (0, 0), 0.4 * _LBP_RADIUS))
    codes = local_binary_pattern(blurred, _LBP_POINTS, _LBP_RADIUS, "nri_uniform")
    # The square root gives rare and common patterns a similar variance.
    return np.sqrt(compute_cell_histograms(codes, get_code_count(_LBP_POINTS, "nri_uniform"), _LBP_GRID)).ravel()


@dataclass(frozen=True)
class Projection:
    """Maps raw features to an embedding that is insensitive to light, gaze and spectacles. The fields are npz keys."""

    mean: Floats
    """(features,) mean of the concatenated blocks."""
    axes: Floats
    """(features, dimensions). Each block is projected by its own rows."""
    presence: Floats
    """Weights and bias of a linear classifier, which is positive if the region shows the trait."""
    side: Floats
    """Weights whose product is higher for a right eye or ear than for its mirror image."""
    covers: Floats
    """A linear classifier like `presence` for each occluder: for an eye, the lid and spectacles."""
    cover_axes: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    """For each occluder, orthonormal rows: the directions in which it shifts any person's embedding."""

    @classmethod
    def load(cls, path: Path) -> Projection:
        try:
            with np.load(path, allow_pickle=False) as arrays:
                return cls(**{name: array.astype(np.float32) for name, array in arrays.items()})
        except (OSError, ValueError, TypeError, EOFError, BadZipFile) as error:
            raise StreamerError(f"Cannot read {path}. Give a file written by `streamer train identity`.") from error

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            half_precision = {name: vars(self)[name].astype(np.float16) for name in ("axes", "cover_axes")}
            np.savez(file, allow_pickle=False, **vars(self) | half_precision)

    def compute_embeddings(self, blocks: list[Floats], weights: Sequence[float]) -> Floats:
        """Return a unit vector for each row, or zeros for a blank or noisy region. Each block has a weight."""
        centred = np.hstack(blocks) - self.mean
        boundaries = np.cumsum([block.shape[1] for block in blocks[:-1]])
        parts = zip(np.split(centred, boundaries, axis=1), np.split(self.axes, boundaries), weights, strict=True)
        is_present = centred @ self.presence[:-1] + self.presence[-1] > 0
        embeddings = np.hstack([weight * normalise_vectors(part @ axes) for part, axes, weight in parts])
        return normalise_vectors(embeddings * is_present[:, None])

    def estimate_occlusion(self, blocks: list[Floats]) -> Floats:
        """Return (rows, occluders) values from 0 to 1."""
        margins = (np.hstack(blocks) - self.mean) @ self.covers[:, :-1].T + self.covers[:, -1]
        return np.asarray(np.clip(margins + 0.5, 0, 1), np.float32)

    def compute_side_scores(self, blocks: list[Floats]) -> Floats:
        return np.asarray(np.hstack(blocks) @ self.side)
