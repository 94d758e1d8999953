"""Cuts views of eyes, faces and clutter from photographs."""

import cmath
import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from streamer.core.arrays import Image

from ...common.geometry import Crop
from ...common.images import as_bgr, as_grey
from ...eyes.geometry import EYE_WIDTH, EyePair, get_eye_crops
from ..augmentation import sample_log_uniform
from ..backgrounds import generate_background
from ..views import (
    EYE_VIEW_SIZE,
    FACE_VIEW_CENTRE,
    FACE_VIEW_EYE_DISTANCE_PX,
    FACE_VIEW_SIZE,
    EyeView,
    FaceView,
)
from .labels import get_eye_pair, render_disc, render_opening
from .photos import Photo

STUDIO_WEIGHTS = (1.0, 0.0, 1.0, 0.0, 0.5)
"""A studio portrait has a human-labelled outline and iris, and its subject looks into the lens."""
MEDIAPIPE_WEIGHTS = (0.3, 0.0, 0.3, 0.0, 0.0)
MIN_MEDIAPIPE_OPENNESS = 0.2
"""MediaPipe's lids never meet, so it does not label a narrower eye."""
_MAX_CLUTTER_ATTEMPTS = 50


def cut_face_view(image: Image, eyes: EyePair, pose: complex = 0j, pose_weight: float = 0.0) -> FaceView:
    step, middle = eyes.axis / FACE_VIEW_EYE_DISTANCE_PX, (complex(*FACE_VIEW_SIZE) - 1 - 1j) / 2
    crop = Crop(eyes.midpoint + (middle - FACE_VIEW_CENTRE) * step, step, FACE_VIEW_SIZE)
    opacity = np.pad(np.full((image.shape[0] - 2, image.shape[1] - 2), 255, np.uint8), 1)
    return FaceView(np.array([crop.extract_pixels(as_grey(image)), crop.extract_pixels(opacity)]), pose, pose_weight)


def cut_eye_views(image: Image, eyes: EyePair, nominal_width: int) -> list[EyeView]:
    """Return the right and the left eye, without labels."""
    return [_create_eye_view(crop.extract_pixels(image), nominal_width) for crop in _get_crops(eyes, nominal_width)]


def cut_labelled_views(photo: Photo, nominal_width: int) -> list[EyeView]:
    assert photo.label is not None
    views = []
    for eye, crop in zip(photo.label, _get_crops(get_eye_pair(photo.label), nominal_width), strict=True):
        label, pixels = eye.transform_to_crop(crop), np.zeros((7, *EYE_VIEW_SIZE[::-1]), np.uint8)
        pixels[:3] = crop.extract_pixels(photo.image).transpose(2, 0, 1)
        pixels[3] = pixels[4] = (render_opening(label.outline, EYE_VIEW_SIZE) * 255).round()
        pixels[5] = (render_disc(label.raw_iris_centre, label.iris_radius, EYE_VIEW_SIZE) * 255).round()
        corner_axis = complex(label.outline[0, -1] - label.outline[0, 0])
        is_open = label.aperture_height > MIN_MEDIAPIPE_OPENNESS * nominal_width
        weights = STUDIO_WEIGHTS if photo.human_labelled else MEDIAPIPE_WEIGHTS if is_open else (0, 0, 0, 0, 0)
        views.append(EyeView(pixels, nominal_width, corner_axis, 0j, 1.0, weights))
    return views


def cut_clutter_view(photos: Sequence[Photo], scenes: Sequence[Image], rng: Generator) -> EyeView:
    """Return a part of a labelled photograph that shows neither eye, a part of a scene, or a drawn background."""
    selector, size = rng.random(), EYE_VIEW_SIZE
    if selector < 0.45:
        for _ in range(_MAX_CLUTTER_ATTEMPTS):
            photo = photos[int(rng.integers(len(photos)))]
            assert photo.label is not None
            eyes = get_eye_pair(photo.label)
            crop = _sample_crop(photo.image, sample_log_uniform(rng, 0.6, 3) * eyes.distance, rng)
            offsets = crop.from_frame(np.array([eyes.right, eyes.left])) - complex(*size) / 2
            margin = 0.12 * eyes.distance / abs(crop.step)
            if ((abs(offsets.real) > size[0] / 2 + margin) | (abs(offsets.imag) > size[1] / 2 + margin)).all():
                return _create_eye_view(crop.extract_pixels(photo.image), 0)
    elif selector < 0.8 and scenes:
        scene = scenes[int(rng.integers(len(scenes)))]
        crop = _sample_crop(scene, sample_log_uniform(rng, 0.08, 1) * min(scene.shape[:2]), rng)
        return _create_eye_view(crop.extract_pixels(scene), 0)
    return _create_eye_view(np.asarray(cv2.resize(generate_background(rng), size)), 0)


def _sample_crop(image: Image, width_px: float, rng: Generator) -> Crop:
    centre = complex(*(rng.uniform(0.1, 0.9, 2) * image.shape[1::-1]))
    angle = rng.normal(0, 0.2) + (rng.random() < 0.3) * rng.uniform(0, 2 * math.pi)
    return Crop(centre, cmath.rect(width_px / EYE_VIEW_SIZE[0], angle), EYE_VIEW_SIZE, rng.random() < 0.5)


def _get_crops(eyes: EyePair, nominal_width: int) -> tuple[Crop, Crop]:
    return get_eye_crops(eyes, EYE_VIEW_SIZE, EYE_VIEW_SIZE[0] / nominal_width * EYE_WIDTH)


def _create_eye_view(image: Image, nominal_width: int) -> EyeView:
    pixels = np.zeros((7, *image.shape[:2]), np.uint8)
    pixels[:3] = as_bgr(image).transpose(2, 0, 1)
    width = nominal_width or EYE_VIEW_SIZE[0] // 2
    return EyeView(pixels, width, complex(width), 0j, 0.0, (0, 0, 0, 0, 0))
