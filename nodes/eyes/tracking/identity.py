"""What one id has looked like, and whether a face in a new frame is still that person."""

from collections import deque
from collections.abc import Sequence

from streamer.core.arrays import Image

from ..locator import EyeDetection
from .appearance import Keyframe, Thumbnail

MAX_DIFFERENCE, MAX_RELATIVE_DIFFERENCE = 6.5, 0.3
"""A thumbnail under both, in grey levels and relative to its contrast, is unchanged and needs no other test."""
MIN_CORRELATION, MIN_HALF_CORRELATION = 0.92, 0.95
"""Thumbnails that reach either show one person. Two people in the same studio and pose very seldom do."""
KEYFRAME_INTERVAL_S, RECENT_KEYFRAME_COUNT = 0.5, 4
MIN_KEYFRAME_CORRELATION = 0.85
"""The latest keyframe is replaced early when the face resembles it less than this."""
ARCHIVED_KEYFRAME_COUNT, MAX_ARCHIVED_CORRELATION = 5, 0.85
"""Older keyframes are kept if they differ from each other, such as in pose."""
MAX_DRIFT_CORRELATION, MAX_DRIFT_SIMILARITY = 0.87, 0.72
MAX_DRIFT_POSE_DIFFERENCE, MIN_DRIFT_COLOUR_DISTANCE = 12.0, 0.1
"""A face is another person if it changes this much within the recent keyframes. A turn keeps its colours."""


class Identity:
    """An id and a bounded set of its keyframes."""

    def __init__(self, face_id: int, keyframe: Keyframe) -> None:
        self.id = face_id
        self.first_time_s = self.last_time_s = keyframe.time_s
        self.thumbnail = keyframe.thumbnail
        """Of the last frame in which the face was visible."""
        self.latest_keyframe = keyframe
        """It is kept similar to that frame."""
        self._recent = deque([keyframe])
        self._archived: deque[Keyframe] = deque(maxlen=ARCHIVED_KEYFRAME_COUNT)
        self._continuous_since_s = keyframe.time_s
        self._max_difference = _compute_max_difference(keyframe)

    def get_keyframes(self) -> Sequence[Keyframe]:
        return list(dict.fromkeys([self.latest_keyframe, *self._recent, *self._archived]))

    def continue_face(self, image: Image, detection: EyeDetection, time_s: float) -> bool:
        """Record a face that continues this one. Return False instead if it may be another person."""
        thumbnail = Thumbnail(image, detection.eyes)
        is_unchanged = thumbnail.compute_difference(self.thumbnail) < self._max_difference
        if not (
            is_unchanged
            or thumbnail.correlate_whole(self.thumbnail) >= MIN_CORRELATION
            or thumbnail.correlate_best_half(self.thumbnail) >= MIN_HALF_CORRELATION
        ):
            return False
        is_due = time_s - self._recent[-1].time_s >= KEYFRAME_INTERVAL_S
        if not is_due and (
            is_unchanged or thumbnail.correlate_whole(self.latest_keyframe.thumbnail) >= MIN_KEYFRAME_CORRELATION
        ):
            self.thumbnail, self.last_time_s = thumbnail, time_s
            return True
        keyframe = Keyframe(image, detection, thumbnail, time_s)
        if is_due and (origin := self._find_drift_origin(keyframe)):
            # The frames since `origin` may show the other person.
            self._recent = deque(recent for recent in self._recent if recent.time_s <= origin.time_s)
            self.latest_keyframe, self.thumbnail = origin, origin.thumbnail
            return False
        self._add_keyframe(keyframe)
        return True

    def resume_face(self, keyframe: Keyframe) -> None:
        """Record a face that was matched to this person after a gap or an abrupt change."""
        self._continuous_since_s = keyframe.time_s
        self._add_keyframe(keyframe)

    def _add_keyframe(self, keyframe: Keyframe) -> None:
        self.latest_keyframe, self.thumbnail, self.last_time_s = keyframe, keyframe.thumbnail, keyframe.time_s
        self._max_difference = _compute_max_difference(keyframe)
        if keyframe.time_s - self._recent[-1].time_s >= KEYFRAME_INTERVAL_S:
            self._recent.append(keyframe)
        if len(self._recent) > RECENT_KEYFRAME_COUNT:
            self._archive_keyframe(self._recent.popleft())

    def _archive_keyframe(self, keyframe: Keyframe) -> None:
        for archived in self._archived:
            if archived.thumbnail.correlate_whole(keyframe.thumbnail) > MAX_ARCHIVED_CORRELATION:
                self._archived.remove(archived)
                break
        self._archived.append(keyframe)

    def _find_drift_origin(self, keyframe: Keyframe) -> Keyframe | None:
        """Return a keyframe from before a dissolve to another person, in which no two frames in a row differ much."""
        origin = next((recent for recent in self._recent if recent.time_s >= self._continuous_since_s), None)
        has_drifted = (
            origin is not None
            and keyframe.thumbnail.correlate_whole(origin.thumbnail) < MAX_DRIFT_CORRELATION
            and keyframe.compute_pose_difference(origin) < MAX_DRIFT_POSE_DIFFERENCE
            and keyframe.thumbnail.correlate_best_half(origin.thumbnail) < MAX_DRIFT_CORRELATION
            and (keyframe.compute_colour_distance(origin) or 0) > MIN_DRIFT_COLOUR_DISTANCE
            and all(keyframe.compute_similarity(other) < MAX_DRIFT_SIMILARITY for other in (origin, *self._archived))
        )
        return origin if has_drifted else None


def _compute_max_difference(keyframe: Keyframe) -> float:
    return min(MAX_DIFFERENCE, MAX_RELATIVE_DIFFERENCE * keyframe.thumbnail.compute_contrast())
