"""Embeds the regions around a face's eyes with the bundled recognition weights.

`nodes.identity` lies above this package, so only its weight files are shared. Its texture features are omitted,
because their kernels take over a second to load.
"""

from functools import cache
from pathlib import Path

import numpy as np

from streamer.core.arrays import Floats, Image

from ...common.geometry import Crop, normalise_vectors
from ...common.images import as_bgr
from ...common.onnx_model import OnnxModel
from ..geometry import EyePair

NETWORK_PATH = Path(__file__).parents[2] / "identity" / "weights" / "eye.onnx"
PROJECTION_PATH = NETWORK_PATH.with_suffix(".npz")
CROP_SIZE = (112, 96)
CROP_WIDTH, CROP_CENTRE_ABOVE_EYE = 1.0125, 0.053
"""In eye distances: the region on which the network was trained."""
STAGE_LENGTHS, STAGE_WEIGHTS = (1000, 1280, 1344), (0.6, 0.9, 1.2)
FAR_EYE_YAW_RANGE = (30, 55)
"""The weight of the farther eye falls from 1 to 0 over these degrees."""


class EyeEmbedder:
    """Maps a face to a unit vector. The dot product of two is high for one person, in any lighting."""

    def __init__(self) -> None:
        shapes = [(length,) for length in STAGE_LENGTHS]
        self._network = OnnxModel(NETWORK_PATH, "identity", (*CROP_SIZE[::-1], 3), shapes)
        boundaries = np.cumsum(STAGE_LENGTHS)
        with np.load(PROJECTION_PATH, allow_pickle=False) as arrays:
            self._means = np.split(arrays["mean"].astype(np.float32), boundaries)
            self._axes = np.split(arrays["axes"].astype(np.float32), boundaries)

    def compute_embedding(self, image: Image, eyes: EyePair, yaw: float = 0.0) -> Floats:
        """`yaw` is that of `HeadPose`. It selects the nearer eye of a face in profile."""
        blocks = self._network.run_inference([as_bgr(crop.extract_pixels(image)) for crop in get_region_crops(eyes)])
        stages = zip(blocks, self._means, self._axes, STAGE_WEIGHTS, strict=False)
        # `einsum` avoids BLAS, whose threads would keep spinning on the other cores.
        parts = [
            weight * normalise_vectors(np.einsum("ij,jk->ik", block - mean, axes))
            for block, mean, axes, weight in stages
        ]
        eye_weights = np.interp([-yaw, yaw], FAR_EYE_YAW_RANGE, (1, 0))
        return normalise_vectors((eye_weights[:, None] * np.hstack(parts)).sum(axis=0, dtype=np.float32))


@cache
def load_embedder() -> EyeEmbedder:
    """Load the weights on first use. A video of one continuously visible face seldom needs them."""
    return EyeEmbedder()


def get_region_crops(eyes: EyePair) -> tuple[Crop, Crop]:
    """Return the right eye's region, and the left eye's mirrored to match."""
    offset, step = -1j * CROP_CENTRE_ABOVE_EYE * eyes.axis, eyes.axis * CROP_WIDTH / CROP_SIZE[0]
    return Crop(eyes.right + offset, step, CROP_SIZE), Crop(eyes.left + offset, step, CROP_SIZE, mirrored=True)
