"""The iris's size as a scale reference that is steady while the lids move."""

import math

from ..results import Eye, FaceEyes
from .gaze import IRIS_RADIUS_M

CALIBRATION_SECONDS = 1.0
OPENNESS_EXPONENT = 8
"""A sample's weight is its openness to this power, because the radius of a partly covered iris is unreliable."""
FULL_OPENNESS = 0.3
"""A wider opening shows little more of the iris's edge."""
JUMP_FRACTION = 0.25
"""A fully weighted sample that differs by this much replaces the estimate."""
MAX_YAW_DEGREES = 45
"""Beyond this, the tracker keeps the eyes' boxes at a constant separation."""


class IrisScale:
    """Predicts an iris's radius from a reference length, by their ratio while the eye was well open."""

    def __init__(self) -> None:
        self._ratio = self._openness = self._total_weight = self._time = 0.0

    def add_sample(self, radius: float | None, openness: float | None, length: float, time: float) -> float | None:
        """Return the steady radius, or None if there has been no `radius` yet."""
        elapsed_seconds, self._time = time - self._time, time
        if radius:
            ratio, openness = radius / length, min(openness or FULL_OPENNESS, FULL_OPENNESS)
            weight = openness**OPENNESS_EXPONENT
            self._total_weight += weight
            gain = weight / self._total_weight
            if self._ratio:
                relative_weight = (openness / self._openness) ** OPENNESS_EXPONENT
                jump = (ratio / self._ratio - 1) / JUMP_FRACTION
                gain = min(max(gain, relative_weight * max(elapsed_seconds / CALIBRATION_SECONDS, jump * jump)), 1)
            self._ratio += gain * (ratio - self._ratio)
            self._openness += gain * (openness - self._openness)
        return self._ratio * length or None


def measure_eye_separation(face: FaceEyes) -> float:
    """Return the pixels between the eyes if the head faced the lens, or 0 for a close-up.

    It uses the boxes, since they have one definition whether an eye is open, closed or covered.
    """
    separation = math.dist(face.eyes[0].box.centre, face.eyes[-1].box.centre)
    return separation / math.cos(math.radians(min(abs(face.pose.yaw), MAX_YAW_DEGREES))) if face.pose else separation


def estimate_pupil_diameter_mm(eye: Eye, iris_radius: float | None) -> float | None:
    """`iris_radius` is the semi-major axis. With two ellipses, their common foreshortening cancels."""
    if not iris_radius:
        return None
    if eye.pupil and eye.iris:
        pupil_radius = math.sqrt(math.prod(eye.pupil.radii) * eye.iris.radii[0] / eye.iris.radii[1])
    elif eye.pupil_diameter:
        pupil_radius = eye.pupil_diameter / 2
    else:
        return None
    return 2000 * IRIS_RADIUS_M * pupil_radius / iris_radius
