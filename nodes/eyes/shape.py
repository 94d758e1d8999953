"""The shape prior: an eye is two smooth lids that meet at its corners, over an elliptical iris."""

import cmath
import math
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType

import numpy as np
from numpy.typing import NDArray

from streamer.core.arrays import Floats, Image

from ..common.box import Box
from ..common.geometry import Crop, Points
from .results import MIN_OPENNESS, Ellipse, Eye, Side

POINTS_PER_LID = 24
LID_TERM_COUNT = 6
"""Each lid is the line between the corners, plus a polynomial arch with this many coefficients."""
MIN_DISC_AREA_PX = 10
MIN_APERTURE = 0.07
"""In eye widths. A narrower gap cannot be told from the lashes of a closed eye."""
APERTURE_RANGE = (0.35, 0.9)
"""The probabilities that count as none and as all of a pixel. A closed eye's lashes leave a faint line."""
IRIS_ELONGATION_NOISE = 0.04
"""The lids hide the top and bottom of an iris, so its height is uncertain."""
ESTIMATE_COUNT = 5
NOISE_FLOOR = 0.1
"""Fainter pixels, far from the eye, would bias the fit."""


def _compute_lid_projection() -> NDArray[np.float64]:
    """Return the matrix that projects both lids' measured heights onto the space of allowed shapes."""
    x = np.linspace(0, 1, POINTS_PER_LID)
    line = np.c_[1 - x, x]
    arch = np.vander(x, LID_TERM_COUNT) * (x * (1 - x))[:, None]
    basis = np.block([[line, arch, 0 * arch], [line, 0 * arch, arch]])
    return np.asarray(basis @ np.linalg.pinv(basis))


_LID_PROJECTION = _compute_lid_projection()


@dataclass(frozen=True)
class Iris:
    """An ellipse, whose rim is `centre + radius * (w + elongation * conj(w)) / (1 + |elongation|)` for |w| = 1."""

    centre: complex
    radius: float
    """The semi-major axis."""
    roundness: float = 1.0
    """1 for a sharp ellipse, and less for a blurred or split one."""
    elongation: complex = 0j
    """Its magnitude is (a - b) / (a + b) of the axes, and its phase twice the major axis's angle."""

    def to_ellipse(self, crop: Crop) -> Ellipse:
        """Return the ellipse in the frame of `crop`."""
        centre, major, magnitude = crop.to_frame(self.centre), self.radius * abs(crop.step), abs(self.elongation)
        direction = (self.elongation.conjugate() if crop.mirrored else self.elongation) * crop.step**2
        radii = major, major * (1 - magnitude) / (1 + magnitude)
        return Ellipse((centre.real, centre.imag), radii, math.degrees(cmath.phase(direction)) / 2)


@dataclass(frozen=True)
class EyeEstimate:
    """What a network that was trained on renders gives besides its maps, in its crop's axes."""

    line_of_sight: complex
    centre: complex
    """From the crop's centre to the midpoint of the corners, in pixels."""
    quality: float
    """From 0 to 1. It falls as the expected errors of the gaze and the iris's centre rise."""

    @classmethod
    def from_values(cls, values: Floats) -> EyeEstimate:
        x, y, centre_x, centre_y, quality = values.tolist()
        return cls(complex(x, y), complex(centre_x, centre_y), quality)


@cache
def load_kernels() -> ModuleType:
    """Load Numba and the kernels. Call it early to keep the delay off the first frame. Viewers never need it."""
    return import_module(".shape_kernels", __package__)


def fit_lids(opening: Floats) -> Points | None:
    """Return the upper and lower lid, (2, POINTS_PER_LID), from the coverage map of a level eye's opening."""
    lids, opening = np.empty((2, POINTS_PER_LID), complex), np.ascontiguousarray(opening)
    return lids if load_kernels().fit_lids(opening, NOISE_FLOOR, _LID_PROJECTION, lids) else None


def fit_disc(disc: Floats, elongation_noise: float = 1e-9) -> Iris | None:
    """Return the ellipse with the area and moments of a map of a whole iris or pupil, occluded parts included.

    An elongation below `elongation_noise` is shrunk towards a circle.
    """
    area, first_moment, norms, squares = load_kernels().compute_moments(np.ascontiguousarray(disc), NOISE_FLOOR)
    if not area >= MIN_DISC_AREA_PX:
        return None
    centre = first_moment / area
    # Blur adds to the variance, but not to the anisotropy, which is elongation / (1 - |elongation|^2).
    variance, anisotropy = norms / area - abs(centre) ** 2, (squares / area - centre**2) * math.pi / area
    elongation = 2 * anisotropy / (1 + math.hypot(1, 2 * abs(anisotropy)))
    elongation *= abs(elongation) ** 2 / (abs(elongation) ** 2 + elongation_noise**2)
    magnitude = abs(elongation)
    square = area / math.pi / (1 - magnitude**2)
    roundness = min(1.0, square * (1 + magnitude**2) / (2 * variance))
    return Iris(centre, math.sqrt(square) * (1 + magnitude), roundness, elongation)


def fit_circle(points: Points) -> Iris:
    """Return the least-squares circle through `points`."""
    terms = np.c_[2 * points.real, 2 * points.imag, np.ones(len(points))]
    x, y, constant = np.linalg.lstsq(terms, abs(points) ** 2)[0]
    return Iris(complex(x, y), math.sqrt(max(constant + x * x + y * y, 0)))


def rasterize_eye(lids: Points, iris: Iris, crop: Crop, frame_shape: tuple[int, ...]) -> tuple[Image, tuple[int, int]]:
    """Return the label mask and its origin in the frame. The shape is in `crop` pixels, evenly spaced in x."""
    mask, left, top = load_kernels().rasterize_eye(
        lids, iris.centre, iris.radius, iris.elongation, *crop.get_axes(), *frame_shape[:2]
    )
    return mask, (left, top)


def fit_eye(
    maps: Floats,
    crop: Crop,
    image: Image,
    side: Side | None,
    box: Box,
    *,
    eye_width_px: float,
    confidence: float,
    estimate: EyeEstimate | None,
    margins: Points | complex = 0j,
) -> Eye:
    """Fit an eye to coverage maps in `crop`: the outline, which `margins` widen, the visible eyeball, and the iris."""
    if estimate:
        centre = crop.centre + crop.to_frame_offset(estimate.centre)
        box = Box.from_centre(centre.real, centre.imag, box.width, box.height)
    gap = load_kernels().compute_max_gap(np.ascontiguousarray(maps[1]), *APERTURE_RANGE) / eye_width_px
    openness = min(max(2 * (gap - MIN_APERTURE), 0.0), gap)  # It rises from 0 without a step.
    if openness > 0 and (iris := fit_disc(maps[2], IRIS_ELONGATION_NOISE)) and (lids := fit_lids(maps[0])) is not None:
        return build_open_eye(lids + margins, iris, crop, image, side, box, openness, confidence, estimate)
    if openness < MIN_OPENNESS:
        return Eye.without_iris(side, box, "closed", openness, confidence)
    return Eye.without_iris(side, box, "unknown")


def build_open_eye(
    lids: Points,
    iris: Iris,
    crop: Crop,
    image: Image,
    side: Side | None,
    box: Box,
    openness: float,
    confidence: float,
    estimate: EyeEstimate | None = None,
) -> Eye:
    """Convert a shape in `crop` pixels to a result in the pixels of `image`."""
    mask, origin = rasterize_eye(lids, iris, crop, image.shape)
    start, end, ellipse = crop.to_frame(lids.item(0, 0)), crop.to_frame(lids.item(0, -1)), iris.to_ellipse(crop)
    first, last = (end, start) if crop.mirrored else (start, end)
    sight = crop.to_frame_offset(estimate.line_of_sight) / abs(crop.step) if estimate else None
    return Eye(
        side=side,
        box=box,
        state="open",
        mask=mask,
        mask_origin=origin,
        centre=box.centre,
        corners=((first.real, first.imag), (last.real, last.imag)),
        iris_centre=ellipse.centre,
        iris_radius=ellipse.radii[0],
        iris=ellipse,
        line_of_sight=None if sight is None else (sight.real, sight.imag),
        openness=openness,
        confidence=confidence * (estimate.quality if estimate else iris.roundness),
    )
