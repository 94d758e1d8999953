"""Boxes, points and rotated crops. A point is the complex number x + iy, so a product rotates and scales it."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from streamer.core.arrays import Floats, Image

from .images import as_grey, halve_image

Points = NDArray[np.complex128]

CELL_PX = 8
"""The output stride of the detection networks."""
MAX_SAMPLE_SPACING_PX = 1.8
"""Bilinear samples farther apart than this skip pixels, and alias."""
MAX_OVERSAMPLING = 24


def as_points(xy: Floats | NDArray[np.float64]) -> Points:
    return np.ascontiguousarray(xy, np.float64).view(np.complex128)[..., 0]


def as_xy(points: Points) -> Floats:
    return points[..., None].view(np.float64).astype(np.float32)


def normalise_vectors(vectors: Floats) -> Floats:
    """Scale to unit length along the last axis. A zero vector stays zero."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9), np.float32)


def is_inside(point: complex, image: Image) -> bool:
    return bool(0 <= point.real <= image.shape[1] - 1 and 0 <= point.imag <= image.shape[0] - 1)


def compute_cell_centres(cells: NDArray[np.number]) -> NDArray[np.float64]:
    return (cells.astype(np.float64) + 0.5) * CELL_PX - 0.5


@dataclass(frozen=True)
class Crop:
    """A rotated, scaled and optionally mirrored rectangle of a frame."""

    centre: complex
    step: complex
    """The displacement in the frame for one pixel to the right in the crop, before mirroring."""
    size: tuple[int, int]
    """Width and height."""
    mirrored: bool = False

    def to_frame[Position: (complex, Points)](self, points: Position) -> Position:
        return self.get_axes()[0] + self.to_frame_offset(points)

    def to_frame_offset[Position: (complex, Points)](self, offsets: Position) -> Position:
        return self.step * (-offsets.conjugate() if self.mirrored else offsets)

    def from_frame[Position: (complex, Points)](self, points: Position) -> Position:
        offsets = (points - self.get_axes()[0]) / self.step
        return -offsets.conjugate() if self.mirrored else offsets

    def get_axes(self, oversampling: int = 1) -> tuple[complex, complex, complex]:
        """Return the origin, x step and y step in the frame, for `oversampling` samples per crop pixel."""
        (width, height), step = self.size, self.step / oversampling
        x_step, y_step = -step if self.mirrored else step, 1j * step
        origin = self.centre - (x_step * (width * oversampling - 1) + y_step * (height * oversampling - 1)) / 2
        return origin, x_step, y_step

    def extract_pixels(self, image: Image) -> Image:
        """Resample the crop with anti-aliasing. The cost does not depend on the size of `image`."""
        return self._resample_region(image, 0j)

    def extract_grey_pixels(self, image: Image) -> Image:
        """As `extract_pixels`, in grey. Converting the region first leaves a third as much to resample."""
        left, top, right, bottom = self.get_bounds(image, margin=2)
        if right <= left or bottom <= top:
            return as_grey(self.extract_pixels(image))
        return self._resample_region(as_grey(image[top:bottom, left:right]), complex(left, top))

    def warp_to_frame(self, values: Floats, origin: tuple[int, int], size: tuple[int, int]) -> Floats:
        """Resample the crop's `values` onto a rectangle of frame pixels, with 0 outside the crop."""
        return np.asarray(cv2.warpAffine(values, self._get_matrix(complex(*origin)), size))

    def get_bounds(self, image: Image, margin: int = 0) -> tuple[int, int, int, int]:
        """Return the left, top, right and bottom (both exclusive) of the pixels of `image` under the crop."""
        (width, height), cos, sin = self.size, abs(self.step.real), abs(self.step.imag)
        half_size = complex((width * cos + height * sin) / 2 + margin, (width * sin + height * cos) / 2 + margin)
        low, high, shape = self.centre - half_size, self.centre + half_size, image.shape
        right, bottom = min(int(high.real) + 1, shape[1]), min(int(high.imag) + 1, shape[0])
        return max(int(low.real), 0), max(int(low.imag), 0), right, bottom

    def translate_by(self, columns: int, rows: int) -> Crop:
        _, x_step, y_step = self.get_axes()
        return Crop(self.centre + x_step * columns + y_step * rows, self.step, self.size, self.mirrored)

    def _resample_region(self, region: Image, region_origin: complex) -> Image:
        oversampling = min(math.ceil(abs(self.step) / MAX_SAMPLE_SPACING_PX), MAX_OVERSAMPLING) or 1
        (width, height), matrix = self.size, self._get_matrix(region_origin, oversampling)
        size, flags = (width * oversampling, height * oversampling), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        pixels = cv2.warpAffine(region, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        if oversampling > 1:
            pixels = cv2.resize(pixels, self.size, interpolation=cv2.INTER_AREA)
        return np.asarray(pixels)

    def _get_matrix(self, region_origin: complex, oversampling: int = 1) -> NDArray[np.float64]:
        origin, x_step, y_step = self.get_axes(oversampling)
        origin -= region_origin
        return np.array((x_step.real, y_step.real, origin.real, x_step.imag, y_step.imag, origin.imag)).reshape(2, 3)


class Pyramid:
    """An image and its lazily computed half-size levels, so that a crop of any scale reads few pixels."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self._levels = [image]

    def extract_crop(self, crop: Crop) -> Image:
        level, scale = 0, 1
        while abs(crop.step) >= 4 * scale and min(self._get_level(level).shape[:2]) >= 2:
            level, scale = level + 1, scale * 2
        centre = (crop.centre + 0.5 + 0.5j) / scale - (0.5 + 0.5j)
        return Crop(centre, crop.step / scale, crop.size, crop.mirrored).extract_pixels(self._get_level(level))

    def _get_level(self, level: int) -> Image:
        if level == len(self._levels):
            self._levels.append(halve_image(self._levels[-1]))
        return self._levels[level]
