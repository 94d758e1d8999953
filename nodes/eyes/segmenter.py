"""Sclera and iris segmentation by a small U-Net, and the measures that follow from it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from streamer.core.arrays import Floats, Image

from ..common.box import Box
from ..common.geometry import Crop, Points, Pyramid, is_inside
from ..common.images import as_bgr, check_image
from ..common.kernels.thread_pool import run_parallel
from ..common.onnx_model import OnnxModel
from . import weight_paths
from .geometry import EYE_WIDTH, EyePair, get_eye_crops
from .pupil import PupilFinder
from .results import MAX_FAR_EYE_YAW_DEGREES, Eye, EyeLandmarks, FaceEyes, Side, TrackedFace
from .shape import ESTIMATE_COUNT, POINTS_PER_LID, EyeEstimate, fit_eye, load_kernels

__all__ = ["EyeSegmenter"]

CROP_SIZE = (56, 28)
CROP_WIDTH, CROP_CENTRE_ABOVE_EYES = 0.75, 0.02
"""In eye distances. The iris lies above the line through the corners."""
MAP_COUNT = 3
"""Each pixel's coverage by the lids' outline, by the visible eyeball, and by the whole iris disc."""
TYPICAL_EYE_WIDTH_PX = EYE_WIDTH / CROP_WIDTH * CROP_SIZE[0]
MIN_VISIBILITY = 0.25
MAX_LANDMARK_YAW_DEGREES = 30
SHIFTS = ((0, 0), (2, 0), (-2, 2), (0, -2))
"""In crop pixels. The network's errors depend on the eye's position relative to its stride of four.

They sum to zero, so the mean of the estimated centres needs no correction.
"""

_FRACTIONS = np.linspace(0, 1, POINTS_PER_LID)
_RENDER_MARGINS: Points = 0.2 * _FRACTIONS + np.outer([-0.25j, 0], np.sqrt(np.sin(np.pi * _FRACTIONS)))
"""In crop pixels. People draw the upper lid and the inner corner this far outside the edges that renders teach."""


def get_segmenter_crops(eyes: EyePair) -> tuple[Crop, Crop]:
    return get_eye_crops(eyes.translate_by(-1j * CROP_CENTRE_ABOVE_EYES * eyes.axis), CROP_SIZE, CROP_WIDTH)


class EyeSegmenter:
    """Segments the eyes of faces whose landmarks are known.

    Args:
        weights: An .onnx file from `streamer train segmenter`. None selects the bundled network.

    Raises:
        StreamerError: `weights` is missing or invalid.
    """

    def __init__(self, weights: Path | str | None = None) -> None:
        load_kernels()
        (width, height), path = CROP_SIZE, weights or weight_paths.SEGMENTER
        output_shapes = [(MAP_COUNT, height, width), ()]
        self._model = OnnxModel(path, "segmenter", (height, width, 3), output_shapes, [(ESTIMATE_COUNT,)])
        self._pupil_finder = PupilFinder()

    def segment(self, image: Image, landmarks: EyeLandmarks, *, thorough: bool = False) -> tuple[Eye, Eye]:
        """Segment both eyes of one face.

        Args:
            image: uint8, (height, width) grey or (height, width, 3) BGR.
            landmarks: The face's landmarks in `image`, from `EyeTracker`.
            thorough: Average four shifted crops, which is slower and suits a still.

        Returns:
            The subject's right eye and left eye.

        Raises:
            ValueError: `image` has another type or shape, or is too large.
        """
        return self._segment_pair(image, EyePair.from_landmarks(landmarks), 0.0, thorough)

    def segment_faces(
        self, image: Image, faces: Iterable[TrackedFace], *, thorough: bool = False
    ) -> tuple[FaceEyes, ...]:
        """As `segment` for each of `faces`, with its id and pose. The hidden eye of a profile is unknown."""
        return tuple(
            FaceEyes(
                face.id,
                self._segment_pair(image, _get_eye_pair(face), face.pose.yaw if face.pose else 0.0, thorough),
                face.pose,
            )
            for face in faces
        )

    def _segment_pair(self, image: Image, pair: EyePair, yaw: float, thorough: bool) -> tuple[Eye, Eye]:
        check_image(image)
        crops, boxes = get_segmenter_crops(pair), pair.get_eye_boxes()
        outputs = self._average_shifts(image, crops) if thorough else self._run_inference(image, crops)
        right_outputs, left_outputs = zip(*outputs, strict=True)
        right = _measure_eye("right", boxes.right, image, crops[0], -yaw, *right_outputs)
        left = _measure_eye("left", boxes.left, image, crops[1], yaw, *left_outputs)
        pyramid = Pyramid(image)
        right, left = (self._pupil_finder.add_pupil(pyramid, eye, thorough=thorough) for eye in (right, left))
        return right, left

    def _run_inference(self, image: Image, crops: Iterable[Crop]) -> list[Floats]:
        return self._model.run_inference([as_bgr(crop.extract_pixels(image)) for crop in crops])

    def _average_shifts(self, image: Image, crops: Sequence[Crop]) -> list[Floats]:
        outputs: dict[tuple[int, int], list[Floats]] = {}

        def run_shift(shift: tuple[int, int]) -> None:
            maps, *others = self._run_inference(image, [crop.translate_by(*shift) for crop in crops])
            outputs[shift] = [np.roll(maps, shift[::-1], axis=(2, 3)), *others]  # Only background wraps around.

        run_parallel(run_shift, SHIFTS)
        return [np.mean(column, axis=0) for column in zip(*(outputs[shift] for shift in SHIFTS), strict=True)]


def _get_eye_pair(face: TrackedFace) -> EyePair:
    """The landmarks' trees were trained on near-frontal faces, so a turned head keeps the locator's pair."""
    if face.pose and abs(face.pose.yaw) > MAX_LANDMARK_YAW_DEGREES:
        return EyePair.from_face_box(face.box, face.pose.roll)
    return EyePair.from_landmarks(face.landmarks)


def _measure_eye(
    side: Side,
    box: Box,
    image: Image,
    crop: Crop,
    yaw_away: float,
    maps: Floats,
    visibility: Floats,
    values: Floats | None = None,
) -> Eye:
    # The network would mistake a frame border that cuts the eye for the eye's corner.
    to_corner = crop.step * TYPICAL_EYE_WIDTH_PX / 2
    is_in_frame = is_inside(crop.centre - to_corner, image) and is_inside(crop.centre + to_corner, image)
    if not is_in_frame or yaw_away > MAX_FAR_EYE_YAW_DEGREES:
        return Eye.without_iris(side, box, "unknown")
    if (confidence := float(visibility)) < MIN_VISIBILITY:
        return Eye.without_iris(side, box, "unknown", confidence=confidence)
    estimate, margins = (None, 0j) if values is None else (EyeEstimate.from_values(values), _RENDER_MARGINS)
    width = TYPICAL_EYE_WIDTH_PX
    return fit_eye(
        maps, crop, image, side, box, eye_width_px=width, confidence=confidence, estimate=estimate, margins=margins
    )
