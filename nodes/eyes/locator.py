"""A small network that verifies a face near an estimate, and predicts its eye centres and head pose."""

import cmath
import math
from dataclasses import dataclass
from pathlib import Path

from streamer.core.arrays import Floats, Image

from ..common.geometry import Crop, is_inside
from ..common.onnx_model import OnnxModel
from . import weight_paths
from .geometry import EyePair
from .results import HeadPose

CROP_SIZE = (64, 48)
"""From the forehead to the mouth. A network may take more rows, which extend the crop to the chin."""
CROP_WIDTH, CROP_TOP_ABOVE_EYES = 2.4, 0.65
"""In eye distances."""
MIN_EYE_DISTANCE_PX = 8
MIN_CONFIDENCE = 0.01
"""At or below this, another iteration is not worth its time."""
MAX_FINAL_CORRECTION = 0.15
"""In eye distances. An estimate that still moves this far in the last iteration has not converged on a face."""


@dataclass(frozen=True)
class EyeDetection:
    eyes: EyePair
    confidence: float
    pose: HeadPose | None = None
    """None if the network has no pose output, as from `streamer train locator` alone."""


def get_locator_crop(eyes: EyePair, size: tuple[int, int] = CROP_SIZE, *, mirrored: bool = False) -> Crop:
    step = eyes.axis * CROP_WIDTH / size[0]
    return Crop(eyes.midpoint + 1j * (step * size[1] / 2 - CROP_TOP_ABOVE_EYES * eyes.axis), step, size, mirrored)


class EyeLocator:
    """Corrects an estimate whose error is up to about a third of the eye distance, or 30 degrees."""

    def __init__(self, weights: Path | str | None = None) -> None:
        path = weights or weight_paths.LOCATOR
        self._model = OnnxModel(path, "locator", (-1, CROP_SIZE[0]), [(2, 2), ()], optional_shapes=[(2,)])
        self.crop_size = CROP_SIZE[0], self._model.input_shape[0]

    def locate_eyes(self, image: Image, estimate: EyePair) -> EyeDetection | None:
        """Locate the face near `estimate` quickly: a good estimate takes one inference."""
        return self._iterate_inference(image, estimate, tolerance=0.06, max_iterations=4, flips=(False,))

    def refine_position(self, image: Image, estimate: EyePair) -> EyeDetection | None:
        """Iterate until the result does not depend on `estimate`. A mirrored image gives the mirrored result."""
        return self._iterate_inference(image, estimate, tolerance=0.005, max_iterations=8, flips=(False, True))

    def _iterate_inference(
        self, image: Image, estimate: EyePair, *, tolerance: float, max_iterations: int, flips: tuple[bool, ...]
    ) -> EyeDetection | None:
        for _ in range(max_iterations):
            crops = [get_locator_crop(estimate, self.crop_size, mirrored=flip) for flip in flips]
            detection = self._run_inference(image, crops)
            if not (detection.confidence > MIN_CONFIDENCE and detection.eyes.distance >= MIN_EYE_DISTANCE_PX):
                return None
            correction, estimate = estimate.compute_error(detection.eyes), detection.eyes
            if correction < tolerance:
                break
        return detection if correction < MAX_FINAL_CORRECTION and is_inside(estimate.midpoint, image) else None

    def _run_inference(self, image: Image, crops: list[Crop]) -> EyeDetection:
        centres, confidences, *angles = self._model.run_inference([crop.extract_grey_pixels(image) for crop in crops])
        right = left = 0j
        for crop, pair in zip(crops, centres.tolist(), strict=True):
            right_xy, left_xy = reversed(pair) if crop.mirrored else pair
            right += crop.to_frame(complex(*right_xy)) / len(crops)
            left += crop.to_frame(complex(*left_xy)) / len(crops)
        eyes = EyePair(right, left)
        pose = _average_pose(eyes, crops, *angles) if angles else None
        return EyeDetection(eyes, sum(confidences.tolist()) / len(crops), pose)


def _average_pose(eyes: EyePair, crops: list[Crop], angles: Floats) -> HeadPose:
    yaw = pitch = 0.0
    for crop, (crop_yaw, crop_pitch) in zip(crops, angles.tolist(), strict=True):
        yaw += (-crop_yaw if crop.mirrored else crop_yaw) / len(crops)
        pitch += crop_pitch / len(crops)
    return HeadPose(yaw, pitch, math.degrees(cmath.phase(eyes.axis)))
