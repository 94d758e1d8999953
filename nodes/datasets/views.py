"""Views: level, fixed-size images of one eye or one face with their labels, from which training cuts its crops."""

from dataclasses import dataclass

from streamer.core.arrays import Image

EYE_VIEW_SIZE = (160, 112)
EYE_VIEW_CENTRE = complex(79.5, 55.5)
WIDE_PX, MEDIUM_PX, CLOSE_PX = 40, 72, 140
"""The nominal widths of the eye in its views."""

FACE_VIEW_SIZE = (176, 176)
FACE_VIEW_CENTRE = complex(87.5, 77.5)
"""The midpoint of the eye pair."""
FACE_VIEW_EYE_DISTANCE_PX = 38


@dataclass(frozen=True)
class EyeView:
    """A right eye, or a mirrored left one, in the middle of the view. Clutter is a view without an eye."""

    pixels: Image
    """(7, height, width): BGR, then the coverage by the outline, the visible eyeball, the iris and the pupil."""
    nominal_width: float
    corner_axis: complex
    """From the outer corner to the inner."""
    line_of_sight: complex
    """As `Eye.line_of_sight`."""
    visibility: float
    weights: tuple[float, float, float, float, float]
    """How far to trust each of the four maps, and the line of sight."""
    centre: complex = EYE_VIEW_CENTRE
    """The midpoint of the corners."""


@dataclass(frozen=True)
class FaceView:
    """A face whose eye pair is level, FACE_VIEW_EYE_DISTANCE_PX long, and centred on FACE_VIEW_CENTRE."""

    pixels: Image
    """(2, height, width): grey and opacity."""
    pose: complex
    """Yaw + i pitch, in degrees."""
    pose_weight: float
