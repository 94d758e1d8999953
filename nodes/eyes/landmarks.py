"""Eye boxes by ridge regression, then landmarks by an ensemble of regression trees (Kazemi and Sullivan, 2014)."""

import cmath
import json
import math
from pathlib import Path

import cv2
import dlib
import numpy as np
from numpy.typing import NDArray

from streamer.core.arrays import Floats, Image
from streamer.core.errors import StreamerError

from ..common.geometry import Crop, as_points
from ..common.images import check_image
from ..face.backends import read_dlib_model
from ..face.messages import Face
from . import weight_paths
from .geometry import EYE_BOX_SIZE, EyePair, get_eye_crops
from .results import LANDMARKS_PER_EYE, EyeBoxes, EyeLandmarks

BOX_MODEL_FORMAT = {"model": "eye_boxes", "version": 1}
TEMPLATE_COUNT = 5
# dlib returns integer coordinates, so the crop has a higher resolution than most faces.
CROP_SIZE = (96, 64)
CROP_WIDTH = 0.8
BOX_IN_CROP = dlib.centered_rect(
    dlib.point(CROP_SIZE[0] // 2, CROP_SIZE[1] // 2),
    *(round(side / CROP_WIDTH * CROP_SIZE[0]) for side in EYE_BOX_SIZE),
)


def get_face_features(face: Face) -> NDArray[np.float64]:
    """Return a constant and the one-hot HOG template, which indicates the head's yaw or roll."""
    return np.array([1, *(face.template == template for template in range(TEMPLATE_COUNT))], np.float64)


class EyeBoxRegressor:
    """Predicts each eye's offset from the face box's centre, in box widths, so at any position, size and roll."""

    def __init__(self, weights: Path | str | None = None) -> None:
        path = Path(weights or weight_paths.EYE_BOXES)
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] != BOX_MODEL_FORMAT:
                raise ValueError(f"expected format {BOX_MODEL_FORMAT}, got {stored['format']}")
            self._coefficients = np.array(stored["coefficients"], np.float64).reshape(2, 2, 1 + TEMPLATE_COUNT)
        except (OSError, ValueError, KeyError, TypeError) as error:
            remedy = "Use a file written by `streamer train boxes`."
            raise StreamerError(f"Cannot load {path} as an eye box model ({error}). {remedy}") from error

    def predict_boxes(self, face: Face) -> EyeBoxes:
        offsets = as_points(self._coefficients @ get_face_features(face))
        face_axis = cmath.rect(face.box.width, math.radians(face.roll))
        return EyePair(*(complex(*face.box.centre) + face_axis * offsets).tolist()).get_eye_boxes()


def get_landmark_crops(eyes: EyePair) -> tuple[Crop, Crop]:
    return get_eye_crops(eyes, CROP_SIZE, CROP_WIDTH)


def extract_landmark_pixels(image: Image, crop: Crop) -> Image:
    """The trees compare pixel differences with fixed thresholds, so the contrast is normalised."""
    grey = crop.extract_grey_pixels(image)
    return np.asarray(cv2.normalize(grey, grey, 0, 255, cv2.NORM_MINMAX))


class LandmarkPredictor:
    """Moves the mean shape from each eye box onto the eye. One ensemble serves both eyes, by mirroring."""

    def __init__(self, weights: Path | str | None = None) -> None:
        path = weights or weight_paths.LANDMARKS
        remedy = "Use a file written by `streamer train landmarks`."
        self._trees = read_dlib_model(dlib.shape_predictor, path, remedy)
        point_count = self._trees(np.zeros(CROP_SIZE[::-1], np.uint8), BOX_IN_CROP).num_parts
        if point_count != LANDMARKS_PER_EYE:
            raise StreamerError(f"{path} predicts {point_count} points, expected {LANDMARKS_PER_EYE}. {remedy}")

    def predict_landmarks(self, image: Image, boxes: EyeBoxes) -> EyeLandmarks:
        check_image(image)
        return self.predict_from_eyes(image, EyePair.from_boxes(boxes))

    def predict_from_eyes(self, image: Image, eyes: EyePair) -> EyeLandmarks:
        """As `predict_landmarks`, for an image that has been checked."""
        right, left = get_landmark_crops(eyes)
        right_pixels, left_pixels = extract_landmark_pixels(image, right), extract_landmark_pixels(image, left)
        right_shape, left_shape = self._trees(right_pixels, BOX_IN_CROP), self._trees(left_pixels, BOX_IN_CROP)
        return EyeLandmarks(_convert_to_frame(right_shape, right), _convert_to_frame(left_shape, left))


def _convert_to_frame(shape: dlib.full_object_detection, crop: Crop) -> Floats:
    # Parsing "points[(x, y), ...]" takes a third of the time that dlib needs to create an object for each point.
    coordinates = np.fromstring(repr(shape.parts()).encode().translate(None, b"points[]()"), np.int64, sep=",")
    origin, x_step, y_step = crop.get_axes()
    points = coordinates.reshape(LANDMARKS_PER_EYE, 2).dot((x_step, y_step)) + origin
    return np.asarray(points.astype(np.complex64).view(np.float32).reshape(LANDMARKS_PER_EYE, 2))
