"""The crops that the close-up networks take. Training and inference share them."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from streamer.core.arrays import Floats, Image

from ...common.box import Box
from ...common.geometry import Crop, Points

CROP_SIZE = (80, 48)
EYE_WIDTH_PX = 54
"""From corner to corner, in a crop that is aligned with the eye."""
ELLIPSE_ASPECT = 0.45
MIN_WINDOW_BUDGET = 12
"""A larger image gets windows in proportion to its area, which cover it unless they enlarge it."""
CROP_PIXELS: Points = np.arange(CROP_SIZE[0]) + 1j * np.arange(CROP_SIZE[1])[:, None]

CENTRE_OFFSET = 0.06
"""In eye widths. The upper lid arches more than the lower, so an eye's centre lies above its corners."""


@dataclass(frozen=True)
class EyeEllipse:
    """The position of an open or closed eye. The network predicts it as a filled ellipse."""

    centre: complex
    axis: complex
    """From the corner on the image's left to the other."""

    @classmethod
    def from_corners(cls, corner: complex, other: complex) -> EyeEllipse:
        axis = other - corner if other.real > corner.real else corner - other
        return cls((corner + other) / 2 - 1j * CENTRE_OFFSET * axis, axis)

    @classmethod
    def from_map(cls, coverage: Floats, crop: Crop) -> EyeEllipse | None:
        """Fit the strongest connected component of a map in `crop`, which must not be mirrored."""
        label_count, components = cv2.connectedComponents(
            (coverage > max(float(0.3 * coverage.max()), 0.05)).view(np.uint8)
        )
        if label_count == 1:
            return None
        strongest = 1 + np.bincount(np.asarray(components, np.int32).ravel(), coverage.ravel() ** 2)[1:].argmax()
        moments = cv2.moments(coverage / coverage.max() * (components == strongest))
        area = moments["m00"]
        width = math.sqrt(4 * area / (math.pi * ELLIPSE_ASPECT))
        roll = math.atan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2
        centre = complex(moments["m10"], moments["m01"]) / area
        return cls(crop.to_frame(centre), crop.step * width * complex(math.cos(roll), math.sin(roll)))

    @property
    def width(self) -> float:
        return abs(self.axis)

    def compute_displacement(self, other: EyeEllipse) -> float:
        """Return an upper bound on the displacement of a corner, in eye widths."""
        return (abs(self.centre - other.centre) + abs(self.axis - other.axis) / 2) / self.width

    def get_crop(self) -> Crop:
        return Crop(self.centre, self.axis / EYE_WIDTH_PX, CROP_SIZE)

    def get_box(self) -> Box:
        return Box.from_centre(self.centre.real, self.centre.imag, 1.3 * self.width, 0.85 * self.width)

    def render_map(self, pixels: Points) -> Floats:
        """Return the ellipse's coverage of each of `pixels`."""
        aligned = (pixels - self.centre) / self.axis
        radius = np.hypot(aligned.real, aligned.imag / ELLIPSE_ASPECT)
        return np.asarray(np.clip((0.5 - radius) * self.width * ELLIPSE_ASPECT + 0.5, 0, 1), np.float32)


def get_full_crop(image: Image, step: float) -> Crop:
    """Return a crop of the whole image, with `step` image pixels per crop pixel."""
    height, width = image.shape[:2]
    return Crop(complex(width - 1, height - 1) / 2, step, (math.ceil(width / step), math.ceil(height / step)))


def get_search_windows(image: Image) -> list[Crop]:
    """Return crops as wide as the image, which overlap by half or more from its top to its bottom."""
    (height, width), (columns, rows) = image.shape[:2], CROP_SIZE
    step = width / columns
    excess_height = max(height - rows * step, 0)
    max_count = max(MIN_WINDOW_BUDGET, 2 * height * width // (rows * columns))
    count = min(1 + math.ceil(excess_height / (rows * step / 2) - 0.1), max_count)
    offsets = np.linspace(-excess_height / 2, excess_height / 2, count) if count > 1 else [0.0]
    return [Crop(complex((width - 1) / 2, (height - 1) / 2 + offset), step, CROP_SIZE) for offset in offsets]
