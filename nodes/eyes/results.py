"""The results of the eye models.

Coordinates are frame pixels, with pixel centres at integers. Left and right are the subject's own: in
an upright image that is not mirrored, the right eye is the one on the image's left.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from streamer.core.arrays import Floats, Image

from ..common.box import Box

Side = Literal["right", "left"]
Point = tuple[float, float]
EyeState = Literal["open", "closed", "unknown"]

BACKGROUND, SCLERA, IRIS = 0, 1, 2
MIN_OPENNESS = 0.125
"""Below this, an eye counts as closed unless its iris is found."""
MAX_FAR_EYE_YAW_DEGREES = 58
"""Beyond this, the nose hides the far eye."""

LANDMARKS_PER_EYE = 15
OUTER_CORNER, INNER_CORNER = 0, 4
LID_POINTS, IRIS_POINTS, IRIS_CENTRE = slice(0, 8), slice(8, 14), 14


@dataclass(frozen=True)
class EyeBoxes:
    """The search regions for the eyes of one face. The line through their centres gives the face's roll."""

    right: Box
    left: Box


@dataclass(frozen=True)
class EyeLandmarks:
    """The lid and iris landmarks of one face.

    Attributes:
        right: (15, 2) x and y. Rows 0 to 7 are the outer corner, three points on the upper lid, the inner corner
            and three on the lower lid. Rows 8 to 13 encircle the whole iris, and row 14 is its centre.
        left: The same for the left eye.
    """

    right: Floats
    left: Floats


@dataclass(frozen=True)
class HeadPose:
    """Angles in degrees, relative to the camera. All are 0 for an upright face that points at the lens.

    Attributes:
        yaw: Positive when the nose points to the subject's left, which is the image's right.
        pitch: Positive when the nose points up.
        roll: Positive clockwise in the image.
    """

    yaw: float
    pitch: float
    roll: float


@dataclass(frozen=True)
class TrackedFace:
    """One face and its eye landmarks.

    Attributes:
        id: One person's, also after an absence or a cut. In a still, the face's index in the result.
        box: The face's bounds.
        landmarks: 15 points for each eye.
        confidence: From 0 to 1, that this is a face.
        pose: None if the model does not estimate it.
    """

    id: int
    box: Box
    landmarks: EyeLandmarks
    confidence: float
    pose: HeadPose | None = None


@dataclass(frozen=True)
class Ellipse:
    """The outline of an iris or a pupil, including the parts that a lid covers.

    Attributes:
        centre: (x, y) in pixels.
        radii: The semi-major and the semi-minor axis, in pixels.
        angle: Of the major axis, in degrees clockwise from the image's x axis.
    """

    centre: Point
    radii: tuple[float, float]
    angle: float


@dataclass(frozen=True, kw_only=True)
class Eye:
    """One segmented eye. Only an open eye has an iris, corners and a non-empty mask.

    Attributes:
        side: None in a close-up, which does not show the face.
        box: The eye's bounds, also when it is closed or covered.
        state: "open", "closed", or "unknown" when the eye is covered or outside the frame.
        mask: (height, width) uint8 labels inside the frame: 0 background, 1 sclera, 2 iris. It may be 0 x 0.
        mask_origin: The frame's (x, y) at `mask[0, 0]`.
        centre: (x, y) midway between the corners, which a closed eye has too. None if the state is unknown.
        corners: (x, y) of both, first the one towards the subject's right, which is the image's left.
        iris_centre: (x, y) in pixels.
        iris_radius: The semi-major axis in pixels, which an oblique view does not shorten.
        pupil_diameter: In pixels. None unless the pupil is distinct from the iris.
        iris: The iris as an ellipse. None from the methods that give only a mask.
        pupil: The pupil as an ellipse. None when `pupil_diameter` is.
        line_of_sight: The x and y of a unit vector along the gaze, in the image's axes: (0, 0) is into the lens.
            None if the model does not estimate it.
        openness: The gap between the lids divided by the eye's width: 0 closed, about 0.3 open, None if unknown.
        confidence: From 0 to 1, that the eye is visible and its iris and gaze are accurate.
    """

    side: Side | None
    box: Box
    state: EyeState
    mask: Image
    mask_origin: tuple[int, int]
    centre: Point | None = None
    corners: tuple[Point, Point] | None = None
    iris_centre: Point | None = None
    iris_radius: float | None = None
    pupil_diameter: float | None = None
    iris: Ellipse | None = None
    pupil: Ellipse | None = None
    line_of_sight: Point | None = None
    openness: float | None
    confidence: float

    @classmethod
    def without_iris(
        cls, side: Side | None, box: Box, state: EyeState, openness: float | None = None, confidence: float = 0.0
    ) -> Eye:
        return cls(
            side=side,
            box=box,
            state=state,
            mask=np.zeros((0, 0), np.uint8),
            mask_origin=(0, 0),
            centre=box.centre if state == "closed" else None,
            openness=openness,
            confidence=confidence,
        )


@dataclass(frozen=True)
class FaceEyes:
    """The segmented eyes of one face.

    Attributes:
        id: That of the `TrackedFace`.
        eyes: The right and the left eye, or the one eye of a close-up.
        pose: That of the `TrackedFace`.
    """

    id: int
    eyes: tuple[Eye, ...]
    pose: HeadPose | None = None
