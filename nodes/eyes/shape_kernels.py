"""The compiled loops of `shape.py`. An eye has so few pixels that NumPy's overhead per call would dominate."""

import math

import numpy as np
from numpy.typing import NDArray

from streamer.core.arrays import Floats, Image

from ..common.geometry import Points
from ..common.kernels.compiler import compile_function


def _compute_max_gap(opening: Floats, low: float, high: float) -> float:
    """Return the greatest column sum, after values from `low` to `high` are mapped to 0 to 1."""
    heights, max_height, scale = np.zeros(opening.shape[1]), 0.0, 1 / (high - low)
    for y in range(opening.shape[0]):
        for x in range(opening.shape[1]):
            heights[x] += min(max((opening[y, x] - low) * scale, 0.0), 1.0)
    for height in heights:  # `heights.max()` would take longer to compile than all of these kernels.
        max_height = height if height > max_height else max_height
    return max_height


def _compute_moments(coverage: Floats, floor: float) -> tuple[float, complex, float, complex]:
    """Return the sums of 1, z, |z|^2 and z^2 over the positions z, weighted by the values above `floor`."""
    rows, columns = coverage.shape
    heights, y_sums, y_square_sums = np.zeros(columns), np.zeros(columns), np.zeros(columns)
    for y in range(rows):
        for x in range(columns):
            weight = coverage[y, x] if coverage[y, x] > floor else 0.0
            heights[x] += weight
            y_sums[x] += weight * y
            y_square_sums[x] += weight * y * y
    area, first, norms, squares = 0.0, 0j, 0.0, 0j
    for x in range(columns):
        area += heights[x]
        first += complex(heights[x] * x, y_sums[x])
        norms += heights[x] * x * x + y_square_sums[x]
        squares += complex(heights[x] * x * x - y_square_sums[x], 2 * x * y_sums[x])
    return area, first, norms, squares


def _fit_lids(opening: Floats, floor: float, projection: NDArray[np.float64], lids: Points) -> bool:
    rows, columns = opening.shape
    heights, centres = np.zeros(columns), np.zeros(columns)
    for y in range(rows):
        for x in range(columns):
            # Both ends of the range are clipped. Removing only the faint border would shrink the eye.
            weight = min((opening[y, x] - floor) * (1 / (1 - 2 * floor)), 1.0) if opening[y, x] > floor else 0.0
            heights[x] += weight
            centres[x] += weight * y
    peak = 0
    for x in range(columns):
        peak = x if heights[x] > heights[peak] else peak
    if heights[peak] < 1:
        return False

    # Summing fractions of columns gives subpixel corners, which move smoothly.
    first = last = peak - 0.5
    for x in range(peak, columns):
        last += min(heights[x], 1.0)
        centres[x] = centres[x] / heights[x] if heights[x] else centres[x - 1]
    for x in range(peak - 1, -1, -1):
        first -= min(heights[x], 1.0)
        centres[x] = centres[x] / heights[x] if heights[x] else centres[x + 1]

    point_count = lids.shape[1]
    spacing, edges = (last - first) / (point_count - 1), np.zeros(2 * point_count)
    for point in range(point_count):
        position = min(max(first + spacing * point, 0.0), columns - 1.0)
        before, after, fraction = int(position), min(int(position) + 1, columns - 1), position % 1
        centre_y = centres[before] + (centres[after] - centres[before]) * fraction
        half_height = (heights[before] + (heights[after] - heights[before]) * fraction) / 2
        edges[point], edges[point_count + point] = centre_y - half_height, centre_y + half_height
    fitted = np.zeros(2 * point_count)
    for other in range(2 * point_count):  # The projection is symmetric, and this order vectorises.
        for point in range(2 * point_count):
            fitted[point] += projection[other, point] * edges[other]
    for point in range(point_count):
        for lid in range(2):
            lids[lid, point] = complex(first + spacing * point, fitted[lid * point_count + point])
    return True


def _rasterize_eye(
    lids: Points,
    centre: complex,
    radius: float,
    elongation: complex,
    origin: complex,
    x_step: complex,
    y_step: complex,
    height: int,
    width: int,
) -> tuple[Image, int, int]:
    """Return the mask of the lids' bounding box within the frame, and its left and top."""
    low_x, low_y, high_x, high_y = np.inf, np.inf, -np.inf, -np.inf
    for corner in lids.flat:
        position = origin + x_step * corner.real + y_step * corner.imag
        low_x, low_y = min(low_x, position.real), min(low_y, position.imag)
        high_x, high_y = max(high_x, position.real), max(high_y, position.imag)
    left, top = max(math.ceil(low_x), 0), max(math.ceil(low_y), 0)
    right, bottom = min(math.ceil(high_x), width), min(math.ceil(high_y), height)
    mask = np.zeros((max(bottom - top, 0), max(right - left, 0)), np.uint8)

    first, span_count = lids[0, 0].real, lids.shape[1] - 1
    spans_per_pixel = span_count / (lids[0, span_count].real - first)
    to_column, to_row, limit = 1 / x_step, 1 / y_step, (radius * (1 - abs(elongation))) ** 2
    for y in range(mask.shape[0]):
        for x in range(mask.shape[1]):
            offset = complex(left + x, top + y) - origin
            column, row = (offset * to_column).real, (offset * to_row).real
            span_position = (column - first) * spans_per_pixel
            if 0 <= span_position < span_count:
                point, fraction = int(span_position), span_position - int(span_position)
                upper = lids[0, point].imag * (1 - fraction) + lids[0, point + 1].imag * fraction
                lower = lids[1, point].imag * (1 - fraction) + lids[1, point + 1].imag * fraction
                if upper < row < lower:
                    radial = complex(column, row) - centre
                    radial -= elongation * radial.conjugate()
                    mask[y, x] = 2 if radial.real**2 + radial.imag**2 <= limit else 1
    return mask, left, top


_MAP_TYPE = "Array(float32, 2, 'C', readonly=True)"
compute_max_gap = compile_function(_compute_max_gap, f"({_MAP_TYPE}, float64, float64)")
compute_moments = compile_function(_compute_moments, f"({_MAP_TYPE}, float64)")
fit_lids = compile_function(_fit_lids, f"({_MAP_TYPE}, float64, float64[:, ::1], complex128[:, ::1])")
rasterize_eye = compile_function(
    _rasterize_eye,
    "(complex128[:, :], complex128, float64, complex128, complex128, complex128, complex128, intp, intp)",
)
