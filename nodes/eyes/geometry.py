"""The eye pair, and the level crops that follow from it. Training and inference share them."""

import cmath
import math
from dataclasses import dataclass

from streamer.core.arrays import Floats

from ..common.box import Box
from ..common.geometry import Crop
from .results import INNER_CORNER, OUTER_CORNER, EyeBoxes, EyeLandmarks

EYE_WIDTH = 0.45
"""From corner to corner, in eye distances, which are a more stable scale than one eye's corners."""
EYE_BOX_SIZE = (0.6, 0.4)
"""Width and height, in eye distances."""
FACE_BOX_SIDE, FACE_BOX_BELOW_EYES = 2.2, 0.45
"""In eye distances."""
MIN_FORESHORTENING = 0.7
"""Beyond 45 degrees of yaw, a pair keeps this fraction of its frontal length. Its far end is then no real eye."""


def _get_corner_midpoint(eye: Floats) -> complex:
    return (complex(*eye[OUTER_CORNER].tolist()) + complex(*eye[INNER_CORNER].tolist())) / 2


@dataclass(frozen=True)
class EyePair:
    """The centres of a face's eyes, each midway between the eye's corners, independent of gaze."""

    right: complex
    left: complex

    @classmethod
    def from_boxes(cls, boxes: EyeBoxes) -> EyePair:
        return cls(complex(*boxes.right.centre), complex(*boxes.left.centre))

    @classmethod
    def from_landmarks(cls, landmarks: EyeLandmarks) -> EyePair:
        return cls(_get_corner_midpoint(landmarks.right), _get_corner_midpoint(landmarks.left))

    @classmethod
    def from_face_box(cls, box: Box, roll: float) -> EyePair:
        """Invert `get_face_box`. `roll` is in degrees."""
        axis = cmath.rect(box.width / FACE_BOX_SIDE, math.radians(roll))
        midpoint = complex(*box.centre) - 1j * FACE_BOX_BELOW_EYES * axis
        return cls(midpoint - axis / 2, midpoint + axis / 2)

    @property
    def midpoint(self) -> complex:
        return (self.right + self.left) / 2

    @property
    def axis(self) -> complex:
        """From the right eye to the left. Multiplied by 1j, it points to the chin."""
        return self.left - self.right

    @property
    def distance(self) -> float:
        return abs(self.axis)

    def translate_by(self, offset: complex) -> EyePair:
        return EyePair(self.right + offset, self.left + offset)

    def compute_error(self, reference: EyePair) -> float:
        """Return the larger of the two eyes' distances from `reference`, in its eye distances."""
        return max(abs(self.right - reference.right), abs(self.left - reference.left)) / reference.distance

    def get_eye_boxes(self) -> EyeBoxes:
        right, left, distance = self.right, self.left, self.distance
        size = EYE_BOX_SIZE[0] * distance, EYE_BOX_SIZE[1] * distance
        return EyeBoxes(Box.from_centre(right.real, right.imag, *size), Box.from_centre(left.real, left.imag, *size))

    def get_face_box(self) -> Box:
        centre, side = self.midpoint + 1j * FACE_BOX_BELOW_EYES * self.axis, FACE_BOX_SIDE * self.distance
        return Box.from_centre(centre.real, centre.imag, side, side)


def get_eye_crops(eyes: EyePair, size: tuple[int, int], width: float) -> tuple[Crop, Crop]:
    """Return the right eye's crop, and the left eye's mirrored to match. `width` is in eye distances."""
    step = eyes.axis * width / size[0]
    return Crop(eyes.right, step, size), Crop(eyes.left, step, size, mirrored=True)
