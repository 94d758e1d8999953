"""Decides which searches run on each frame of a sequence. It reads no clock, so a replay gives the same results."""

import math
from collections.abc import Sequence

from streamer.core.arrays import Image

from ...face.detector import Region
from ..locator import EyeDetection
from .changes import ChangeDetector, compute_area
from .search import FaceSearch, get_full_region, get_narrowest_width_px
from .tracks import TrackingState

MAX_PARTIAL_DETECTION_COUNT = 4
"""After this many detections in changed regions, one covers the whole frame."""
SWEEP_INTERVAL_S = 1.8
"""Every region that has changed is searched this often."""
FULL_SWEEP_INTERVAL_S = 15.0
"""So is the whole frame, for a motionless face that an earlier search missed."""
NEIGHBOUR_RATIO = 0.5
"""Other sweeps look for rolled faces only down to this fraction of the smallest tracked face's width."""
POLL_INTERVAL_S = 0.2
"""Between sweeps, abruptly changed regions are searched this often."""
POLL_ROLLED_RATIO = 2
"""While a face is lost or none is visible, polls look for rolled faces of this multiple of the minimum width."""
POLL_AREA_BUDGET = 1.25
"""Polls stop until the next sweep when they have searched this multiple of the frame's area."""
MIN_SPANNING_AREA = 0.25
"""A smaller change, as a fraction of the frame's area, is not a pair of eyes that spans it."""


class SearchSchedule:
    """Schedules the searches for frames of the size of `image`. See `EyeTracker` for the intervals.

    A detection finds upright faces. A sweep also finds small, rolled and very near ones, in the regions that have
    changed since the last sweep. A poll does that sooner for a region that changes abruptly.
    """

    def __init__(self, search: FaceSearch, image: Image, detect_every: int, search_every: int) -> None:
        self._search, self._detect_every, self._search_every = search, detect_every, min(search_every, detect_every)
        self._changes = ChangeDetector(image.shape, margin_cells=1)
        self._detection_changes = ChangeDetector(image.shape, margin_cells=2)
        self._frame_area = compute_area(get_full_region(image))
        self._has_small_search = search.get_small_width_px(image) is not None
        self._last_detection_frame = -math.inf
        self._partial_detection_count = 0
        self._next_sweep_s = self._next_full_sweep_s = self._next_poll_s = -math.inf
        self._remaining_area = 0.0
        self._expects_spanning = False
        """Whether the last sweep or poll for eyes that span the frame found them. Detections then try that too."""

    def run_due_searches(
        self, image: Image, frame_number: int, time_s: float, known: Sequence[EyeDetection], state: TrackingState
    ) -> list[EyeDetection]:
        """Return the faces that are not `known`."""
        is_searching, detections = state != "tracking", []
        interval = self._search_every if is_searching else self._detect_every
        if state == "newly_lost" or frame_number - self._last_detection_frame >= interval:
            self._last_detection_frame = frame_number
            detections = self._run_detection(image, known, is_searching=is_searching)
        if time_s >= self._next_sweep_s:
            detections += self._run_sweep(image, time_s, [*known, *detections])
        elif time_s >= self._next_poll_s and (is_searching or self._has_small_search):
            detections += self._run_poll(image, time_s, [*known, *detections], is_searching=is_searching)
        return detections

    def _run_detection(self, image: Image, known: Sequence[EyeDetection], *, is_searching: bool) -> list[EyeDetection]:
        """Beside a single face, most detections skip the unchanged regions. A group may need a finer search."""
        if is_searching or len(known) > 1:
            self._partial_detection_count = MAX_PARTIAL_DETECTION_COUNT
            detections = self._search.search_upright(image, known)
            is_spanning_lost = self._expects_spanning and not known and not detections
            return self._search.search_spanning(image) if is_spanning_lost else detections
        regions = self._detection_changes.find_changed_regions(image, [known[0].eyes.get_face_box()])
        if self._partial_detection_count == MAX_PARTIAL_DETECTION_COUNT:
            self._partial_detection_count = 0
            return self._search.search_upright(image, known)
        self._partial_detection_count += 1
        detections = list(known)
        for region in regions:
            detections += self._search.search_region(image, region, detections)
        return detections[len(known) :]

    def _run_sweep(self, image: Image, time_s: float, known: Sequence[EyeDetection]) -> list[EyeDetection]:
        self._next_sweep_s, self._next_poll_s = time_s + SWEEP_INTERVAL_S, time_s + POLL_INTERVAL_S
        self._remaining_area = POLL_AREA_BUDGET * self._frame_area
        regions = self._changes.find_changed_regions(image, [face.eyes.get_face_box() for face in known])
        rolled_width_px = NEIGHBOUR_RATIO * get_narrowest_width_px(known)
        if time_s >= self._next_full_sweep_s:
            self._next_full_sweep_s = time_s + FULL_SWEEP_INTERVAL_S
            regions, rolled_width_px = [get_full_region(image)], 0
        detections = self._search_regions(image, regions, known, rolled_width_px)
        return detections if known or detections or not regions else self._search_spanning(image)

    def _run_poll(
        self, image: Image, time_s: float, known: Sequence[EyeDetection], *, is_searching: bool
    ) -> list[EyeDetection]:
        self._next_poll_s = time_s + POLL_INTERVAL_S
        regions = self._changes.find_abrupt_regions(image, [face.eyes.get_face_box() for face in known])
        if self._remaining_area <= 0:
            return []
        area = sum(map(compute_area, regions))
        self._remaining_area -= area
        rolled_width_px = POLL_ROLLED_RATIO * self._search.get_min_width_px(image) if is_searching else None
        detections = self._search_regions(image, regions, known, rolled_width_px)
        if known or detections or area < MIN_SPANNING_AREA * self._frame_area:
            return detections
        return self._search_spanning(image)

    def _search_spanning(self, image: Image) -> list[EyeDetection]:
        detections = self._search.search_spanning(image)
        self._expects_spanning = bool(detections)
        return detections

    def _search_regions(
        self, image: Image, regions: Sequence[Region], known: Sequence[EyeDetection], rolled_width_px: float | None
    ) -> list[EyeDetection]:
        """Search for small faces, and for rolled ones of at least `rolled_width_px` unless that is None."""
        detections = list(known)
        for region in regions:
            detections += self._search.search_small(image, region, detections)
            if rolled_width_px is not None:
                detections += self._search.search_rolled(image, region, detections, rolled_width_px)
        return detections[len(known) :]
