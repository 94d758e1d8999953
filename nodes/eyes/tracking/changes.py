"""Finds the regions of a sequence that have changed, so that slow searches can skip the others."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from streamer.core.arrays import Floats, Image

from ...common.box import Box
from ...common.images import as_grey
from ...face.detector import Region

CELLS_PER_SHORT_SIDE, MAX_CELLS_PER_SIDE, SAMPLES_PER_CELL_SIDE = 18, 128, 4
MIN_CHANGE, MIN_ABRUPT_CHANGE = 6, 12
"""A cell's mean absolute difference in grey levels. Sensor noise stays under the first."""
ACTIVITY_GAIN, ACTIVITY_SMOOTHING = 4.0, 0.3
"""A change is abrupt only if it exceeds this multiple of the cell's recent changes, so a moving body is not."""
MIN_CELL_COUNT = 2
"""Fewer changed cells are smaller than a face."""
FACE_MARGIN = 0.15
"""Changes this near to a tracked face, in its widths, are its own."""


class ChangeDetector:
    """Compares frames of one size on a coarse grid. The cost does not depend on that size."""

    def __init__(self, frame_shape: Sequence[int], margin_cells: int) -> None:
        self._margin_kernel = np.ones((2 * margin_cells + 1,) * 2, np.uint8)
        self._height, self._width = frame_shape[:2]
        cell_px = max(min(self._height, self._width) / CELLS_PER_SHORT_SIDE, 1)
        self._row_count = min(round(self._height / cell_px), MAX_CELLS_PER_SIDE)
        self._column_count = min(round(self._width / cell_px), MAX_CELLS_PER_SIDE)
        self._reference: Image | None = None
        self._previous: Image | None = None
        self._activity = np.zeros((self._row_count, self._column_count), np.float32)

    def find_changed_regions(self, image: Image, faces: Sequence[Box]) -> list[Region]:
        """Return the regions outside `faces` that differ from the last call's image. At first that is all of it."""
        samples = self._sample_image(image)
        reference, self._reference, self._previous = self._reference, samples, samples
        if reference is None:
            return [(0, 0, self._width, self._height)]
        return self._group_cells(self._compute_changes(samples, reference) > MIN_CHANGE, faces)

    def find_abrupt_regions(self, image: Image, faces: Sequence[Box]) -> list[Region]:
        """Return the steady regions outside `faces` that have changed since the last call of either method."""
        samples = self._sample_image(image)
        previous, self._previous = self._previous, samples
        if previous is None:
            return []
        changes = self._compute_changes(samples, previous)
        thresholds = MIN_ABRUPT_CHANGE + ACTIVITY_GAIN * cv2.dilate(self._activity, np.ones((3, 3), np.uint8))
        # The clipping keeps one large change, such as a cut, from hiding the next.
        self._activity += ACTIVITY_SMOOTHING * (np.minimum(changes, thresholds) - self._activity)
        return self._group_cells(changes > thresholds, faces)

    def _sample_image(self, image: Image) -> Image:
        size = self._column_count * SAMPLES_PER_CELL_SIDE, self._row_count * SAMPLES_PER_CELL_SIDE
        return as_grey(np.asarray(cv2.resize(image, size)))

    def _compute_changes(self, samples: Image, reference: Image) -> Floats:
        size = self._column_count, self._row_count
        return np.asarray(cv2.resize(cv2.absdiff(samples, reference), size, interpolation=cv2.INTER_AREA), np.float32)

    def _group_cells(self, is_changed: NDArray[np.bool_], faces: Sequence[Box]) -> list[Region]:
        """Return the bounds of each cluster of changed cells, or of all if that covers less area."""
        cell_width, cell_height = self._width / self._column_count, self._height / self._row_count
        for face in faces:
            (x, y), radius_px = face.centre, (0.5 + FACE_MARGIN) * face.width
            rows = slice(*(max(round((y + offset) / cell_height), 0) for offset in (-radius_px, radius_px)))
            columns = slice(*(max(round((x + offset) / cell_width), 0) for offset in (-radius_px, radius_px)))
            is_changed[rows, columns] = False
        if not is_changed.any():
            return []
        clusters = cv2.dilate(is_changed.astype(np.uint8), self._margin_kernel)
        _, labels, stats, _ = cv2.connectedComponentsWithStats(clusters)
        cell_counts = np.bincount(np.asarray(labels, np.intp)[is_changed], minlength=len(stats))
        regions = [
            (
                int(left * cell_width),
                int(top * cell_height),
                min(math.ceil((left + width) * cell_width), self._width),
                min(math.ceil((top + height) * cell_height), self._height),
            )
            for left, top, width, height, _ in np.asarray(stats)[cell_counts >= MIN_CELL_COUNT].tolist()
        ]
        if len(regions) < 2:
            return regions
        lefts, tops, rights, bottoms = zip(*regions, strict=True)
        bounds = min(lefts), min(tops), max(rights), max(bottoms)
        return [bounds] if compute_area(bounds) <= sum(map(compute_area, regions)) else regions


def compute_area(region: Region) -> int:
    left, top, right, bottom = region
    return (right - left) * (bottom - top)
