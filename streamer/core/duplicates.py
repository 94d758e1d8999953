"""Detects frames that repeat the previous image, as when a video call stalls."""

import math

import cv2
import numpy as np

from .arrays import Image
from .messages import STALL_SECONDS

# Differences are in grey levels. Lossy coding alters a repeated image, but less than sensor noise or motion does.
MAX_MEAN_DIFFERENCE, MAX_PEAK_DIFFERENCE = 0.1, 10
MAX_REFINEMENT_MEAN = 0.3
"""An encoder spends the first duplicate's bits on refining the image."""
MAX_RECODING_PEAK = 16
"""For that refinement, and for the total change since it."""
MAX_KEY_FRAME_PEAK = 24
"""A key frame codes the whole image anew. One is tolerated only within a stall."""
SAMPLED_ROW_COUNTS = (8, 40, 200)
"""The first pass rejects most frames. The last finds motion in a small face."""


class DuplicateDetector:
    """Compares each frame of a sequence with the previous one, of which it keeps a reference and not a copy."""

    def __init__(self) -> None:
        self._previous = self._reference = np.zeros((0, 0), np.uint8)
        self._previous_time = self._reference_time = self._change_time = 0.0

    def add_frame(self, image: Image, time: float) -> float:
        """Return the seconds since the image last changed, which is 0 unless this frame is a duplicate."""
        previous, previous_time = self._previous, self._previous_time
        self._previous, self._previous_time = image, time
        # A reused buffer has overwritten the previous image.
        if image.shape == previous.shape and time >= previous_time and not np.may_share_memory(image, previous):
            if previous_time == self._change_time and time - previous_time < STALL_SECONDS:
                is_recoded = _is_similar(image, previous, MAX_REFINEMENT_MEAN, MAX_RECODING_PEAK)
            elif _is_similar(image, previous, MAX_MEAN_DIFFERENCE, MAX_PEAK_DIFFERENCE):
                if _is_similar(image, self._reference, math.inf, MAX_RECODING_PEAK):
                    return time - self._change_time
                is_recoded = False  # Slow motion accumulates.
            else:
                may_be_key_frame = previous_time - self._reference_time >= STALL_SECONDS
                is_recoded = may_be_key_frame and _is_similar(image, previous, math.inf, MAX_KEY_FRAME_PEAK)
            if is_recoded:
                self._reference, self._reference_time = image, time
                return time - self._change_time
        self._reference, self._reference_time, self._change_time = image, time, time
        return 0.0


def _is_similar(image: Image, other: Image, max_mean: float, max_peak: float) -> bool:
    for row_count in SAMPLED_ROW_COUNTS:
        step = max(len(image) // row_count, 1)
        rows, other_rows = image[step // 2 :: step], other[step // 2 :: step]
        if cv2.norm(rows, other_rows, cv2.NORM_INF) > max_peak:
            return False
        # A few rows estimate the mean poorly, so the early passes have a margin.
        max_sum = max_mean * rows.size * (1 if row_count == SAMPLED_ROW_COUNTS[-1] else 2)
        if max_sum < math.inf and cv2.norm(rows, other_rows, cv2.NORM_L1) > max_sum:
            return False
    return True
