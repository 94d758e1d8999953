"""Detects faces at intervals, and tracks their eyes on every frame."""

import math
from collections.abc import Iterable
from pathlib import Path

from streamer.core.arrays import Image
from streamer.core.limits import DEFAULT_MAX_SUBJECTS

from ..common.images import check_image
from ..common.subjects import CountLimit
from .landmarks import EyeBoxRegressor, LandmarkPredictor
from .locator import EyeDetection, EyeLocator
from .results import TrackedFace
from .tracking.schedule import SearchSchedule
from .tracking.search import FaceSearch
from .tracking.tracks import TrackingState, TrackSet
from .tracking.verification import ProposalVerifier, is_upright

__all__ = ["EyeTracker"]

DETECTOR_MIN_SCORE = -0.4
"""Too low for the detector alone, but the locator rejects the false proposals."""
DEFAULT_FRAME_RATE = 30
"""Converts frame numbers to seconds when no time is given."""
ROLL_CHECK_INTERVAL_S = 2.0
"""A tracked face that is not upright is checked for another roll this often."""


class EyeTracker:
    """Fits eye landmarks for every face in a sequence (`track`) or in a still (`find`).

    The detector proposes faces, and the locator verifies and tracks them. The detector runs at intervals, and
    immediately when a face is lost. Slower searches for small, rolled and very near faces cover the regions that
    change. A face keeps its id by position and appearance. The same frames and times always give the same results.

    Args:
        min_face: The minimum face width, as a fraction of the image's shorter side. None is 0.1, or 0.17 for HOG.
            With None and a network, a large frame is also searched for faces down to 0.045.
        max_faces: The maximum number of faces in an image. The first omission logs a warning.
        detect_every: Frames between detector runs while every known face is tracked.
        search_every: Frames between detector runs while a face is lost or none is visible.
        detector_weights: "network" (the default), "hog", a file from `streamer train detector`, or a dlib HOG file.
        box_weights: A file from `streamer train boxes`. None selects the bundled model, as below.
        locator_weights: A file from `streamer train locator`.
        landmark_weights: A file from `streamer train landmarks`.

    Raises:
        ValueError: `min_face` is outside (0, 1], or a count is below 1.
        StreamerError: A weights file is missing or invalid.
    """

    def __init__(
        self,
        *,
        min_face: float | None = None,
        max_faces: int = DEFAULT_MAX_SUBJECTS,
        detect_every: int = 30,
        search_every: int = 4,
        detector_weights: Path | str | None = None,
        box_weights: Path | str | None = None,
        locator_weights: Path | str | None = None,
        landmark_weights: Path | str | None = None,
    ) -> None:
        if min(max_faces, detect_every, search_every) < 1:
            raise ValueError(f"Expected 1 or more, got {max_faces=}, {detect_every=}, {search_every=}.")
        self._limit = CountLimit("max_faces", max_faces)
        self._detect_every, self._search_every = detect_every, search_every
        self._locator = EyeLocator(locator_weights)
        verifier = ProposalVerifier(EyeBoxRegressor(box_weights), self._locator, max_faces)
        self._search = FaceSearch(detector_weights or "network", min_face, DETECTOR_MIN_SCORE, verifier)
        self._landmark_predictor = LandmarkPredictor(landmark_weights)
        self.reset()

    def reset(self) -> None:
        """Discard every track and remembered face, and restart the ids at 0."""
        self._tracks = TrackSet(self._locator, self._limit.max_count)
        self._schedule: SearchSchedule | None = None
        self._frame_number = 0
        self._frame_shape: tuple[int, ...] = ()
        self._last_time: float | None = None
        self._elapsed_s = self._next_roll_check_s = 0.0

    def find(self, image: Image) -> tuple[TrackedFace, ...]:
        """Detect the faces in a still, at any roll, without reading or changing the tracks.

        Args:
            image: uint8, (height, width) grey or (height, width, 3) BGR.

        Returns:
            The faces by descending size, with ids from 0.

        Raises:
            ValueError: `image` has another type or shape, or is too large.
        """
        detections = self._limit.truncate(_sort_by_size(self._search.search_still(image)))
        return tuple(self._build_face(image, index, detection) for index, detection in enumerate(detections))

    def track(self, image: Image, frame_number: int, time: float | None = None) -> tuple[TrackedFace, ...]:
        """Track the faces into the next frame of a sequence.

        Args:
            image: uint8, (height, width) grey or (height, width, 3) BGR.
            frame_number: The frame's index in the sequence. Numbers may skip. A decrease discards the tracks.
            time: The frame's time in seconds, for the timeouts. If it is None or has not increased, the frame rate is
                taken to be 30 per second.

        Returns:
            The visible faces by ascending id.

        Raises:
            ValueError: `time` is not finite, or `image` has another type or shape, or is too large.
        """
        check_image(image)
        if time is not None and not math.isfinite(time):
            raise ValueError(f"Expected a finite number of seconds or None, got {time=}.")
        self._begin_frame(image, frame_number, time)
        state = self._tracks.follow_faces(image, frame_number, self._elapsed_s)
        if self._elapsed_s >= self._next_roll_check_s:
            self._correct_rolls(image)
        self._acquire_faces(image, state)
        tracks = self._tracks.get_visible_tracks()
        return tuple([self._build_face(image, track.identity.id, track.detection) for track in tracks])

    def _begin_frame(self, image: Image, frame_number: int, time: float | None) -> None:
        if frame_number < self._frame_number:  # After a seek, the tracks do not predict this frame.
            self._tracks.discard_faces()
            self._schedule = None
        if self._frame_shape and image.shape[:2] != self._frame_shape:
            self._tracks.rescale_tracks(self._frame_shape, image.shape)
            self._schedule = None
        if time is not None and self._last_time is not None and time > self._last_time:
            self._elapsed_s += time - self._last_time
        else:
            self._elapsed_s += max(frame_number - self._frame_number, 1) / DEFAULT_FRAME_RATE
        self._frame_number, self._frame_shape, self._last_time = frame_number, image.shape[:2], time

    def _correct_rolls(self, image: Image) -> None:
        """The locator can follow a face that was acquired at a wrong roll indefinitely."""
        self._next_roll_check_s = self._elapsed_s + ROLL_CHECK_INTERVAL_S
        for track in self._tracks.get_visible_tracks():
            if not is_upright(track.detection.eyes):
                track.detection = self._search.select_roll(image, track.detection)

    def _acquire_faces(self, image: Image, state: TrackingState) -> None:
        known = [track.detection for track in self._tracks.get_visible_tracks()]
        # At the limit a search only serves to detect an omitted face, which is reported once.
        if len(known) >= self._limit.max_count and self._limit.has_warned:
            return
        self._schedule = self._schedule or SearchSchedule(self._search, image, self._detect_every, self._search_every)
        if detections := self._schedule.run_due_searches(image, self._frame_number, self._elapsed_s, known, state):
            self._tracks.add_faces(image, self._limit.truncate(_sort_by_size(detections), len(known)))

    def _build_face(self, image: Image, face_id: int, detection: EyeDetection) -> TrackedFace:
        landmarks = self._landmark_predictor.predict_from_eyes(image, detection.eyes)
        return TrackedFace(face_id, detection.eyes.get_face_box(), landmarks, detection.confidence, detection.pose)


def _sort_by_size(detections: Iterable[EyeDetection]) -> list[EyeDetection]:
    return sorted(detections, key=lambda detection: -detection.eyes.distance)
