"""Gaze and distance from a model's line of sight, or from the iris and average anatomy, and gaze on a screen."""

import cmath
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..results import Eye, HeadPose

IRIS_RADIUS_M = 0.00585
# These lengths are in iris radii.
EYEBALL_RADIUS = 1.8
"""From the eye's centre of rotation to the iris."""
CORNER_DEPTH = 1.2
"""From that centre forwards to the point between the eye's corners."""
RESTING_OUTWARDS, RESTING_UPWARDS = 0.14, 0.43
"""The iris's offset from that point at zero gaze: the median of studio portraits."""
FAR_EYE_DEGREES = 35
_OUTWARD_SIGNS = {"right": -1, "left": 1, None: 0}

Angles = tuple[float, float, float, float]
"""Yaw and pitch of the gaze in the head, and of the head, in degrees."""
_Row = tuple[float, float, float, float, float, float]
ScreenMapping = tuple[_Row, _Row]
"""For x and for y, a weight for each of `_compute_terms`."""

# Ridge penalties: none on the line of sight. The product and head terms stay near 0 unless the data need them.
_REGULARISATION = np.diag([1e-9, 1e-6, 1e-6, 400.0, 10.0, 10.0])


def is_far_eye(eye: Eye, pose: HeadPose | None) -> bool:
    """Whether this is the far eye of a yawed head, whose inner corner is occluded and iris foreshortened."""
    return pose is not None and pose.yaw * _OUTWARD_SIGNS[eye.side] > FAR_EYE_DEGREES


def estimate_gaze(eye: Eye, iris_radius: float | None, pose: HeadPose | None) -> complex | None:
    """Return yaw + i pitch relative to the head, in degrees, with `HeadPose`'s signs. No `pose` means frontal."""
    if is_far_eye(eye, pose):
        return None
    yaw, pitch = (math.radians(pose.yaw), math.radians(pose.pitch)) if pose else (0.0, 0.0)
    if eye.line_of_sight is not None:
        direction = complex(*eye.line_of_sight) * cmath.rect(1, -math.radians(pose.roll) if pose else 0)
        return _convert_to_head_angles(direction.real, -direction.imag, yaw, pitch)
    if eye.corners is None or eye.iris_centre is None or not iris_radius:
        return None
    first, last = (complex(*corner) for corner in eye.corners)
    roll = math.radians(pose.roll) if pose else cmath.phase(last - first)
    offset = (complex(*eye.iris_centre) - (first + last) / 2) / cmath.rect(iris_radius, roll)

    # x right, y up, z towards the camera: the corners' midpoint in head coordinates, then in the camera's.
    x, y, z = -_OUTWARD_SIGNS[eye.side] * RESTING_OUTWARDS, -RESTING_UPWARDS, CORNER_DEPTH
    y, z = _rotate_vector(y, z, pitch)
    x, z = _rotate_vector(x, z, yaw)
    return _convert_to_head_angles((x + offset.real) / EYEBALL_RADIUS, (y - offset.imag) / EYEBALL_RADIUS, yaw, pitch)


def _convert_to_head_angles(x: float, y: float, yaw: float, pitch: float) -> complex:
    """`x` (right) and `y` (up) are of a unit vector in camera coordinates without roll. The head's are radians."""
    x, z = _rotate_vector(x, math.sqrt(max(1 - x * x - y * y, 0)), -yaw)
    y, z = _rotate_vector(y, z, -pitch)
    return complex(math.degrees(math.atan2(x, z)), math.degrees(math.atan2(y, math.hypot(x, z))))


def _rotate_vector(lateral: float, forward: float, angle: float) -> tuple[float, float]:
    """Rotate the forward axis towards the lateral one by `angle` radians."""
    rotated = complex(forward, lateral) * cmath.rect(1, angle)
    return rotated.imag, rotated.real


def estimate_distance_m(iris_radius: float, frame_size: tuple[int, int], diagonal_view_degrees: float) -> float:
    """Return the depth along the optical axis. An adult's iris diameter is 11.7 mm, within 4%."""
    focal_px = math.hypot(*frame_size) / 2 / math.tan(math.radians(diagonal_view_degrees) / 2)
    return focal_px * IRIS_RADIUS_M / iris_radius


def map_to_screen(mapping: ScreenMapping, angles: Angles) -> tuple[float, float]:
    x, y = (np.array(mapping) @ _compute_terms(angles)).tolist()
    return x, y


def fit_screen_mapping(angles: Sequence[Angles], points: Sequence[tuple[float, float]]) -> ScreenMapping:
    terms = np.array(list(map(_compute_terms, angles)))
    x_weights, y_weights = np.linalg.solve(terms.T @ terms + _REGULARISATION, terms.T @ np.array(points)).T.tolist()
    return tuple(x_weights), tuple(y_weights)


def _compute_terms(angles: Angles) -> NDArray[np.float64]:
    gaze_yaw, gaze_pitch, head_yaw, head_pitch = angles
    yaw, pitch = gaze_yaw + head_yaw, gaze_pitch + head_pitch
    return np.array([1, yaw, pitch, yaw * pitch, head_yaw, head_pitch])
