"""Follows each face from frame to frame, and keeps its id."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from operator import itemgetter
from typing import Literal

from streamer.core.arrays import Image

from ..geometry import EyePair
from ..locator import EyeDetection, EyeLocator
from .appearance import Keyframe, Thumbnail
from .identity import Identity
from .matching import Option, match_identities
from .verification import is_duplicate

CONFIDENCE_TO_KEEP, CONFIDENCE_TO_RESUME = 0.5, 0.98
"""The second applies to a face that was lost, or that exceeds MAX_PREDICTION_ERROR."""
MAX_PREDICTION_ERROR = 0.2
"""In eye distances. A false match for a face that has left is seldom nearer to its predicted position."""
MAX_EXTRAPOLATED_FRAMES = 3
LOST_TIMEOUT_S, OCCLUDED_TIMEOUT_S = 1.0, 5.0
"""How long a lost face is expected near its last position. The second applies to one lost behind another face."""
DEPARTED_TIMEOUT_S, MAX_DEPARTED_COUNT = 600.0, 64
"""After its track ends, a face can regain its id by appearance for this long."""
REMATCH_DELAYS_S = (0.2, 0.5, 1.0, 2.0)
"""A new id is compared again with the absent ones at these ages, since a face often enters turned or covered."""
OCCLUSION_DISTANCE = 2.5
"""A face that is lost this close to another, in the other's eye distances, is occluded by it."""
OVERLAP_DISTANCE = 2.0
"""Within this many eye distances, one face covers part of another."""
REACQUISITION_DISTANCE = 2.0
"""A face that appears this close to a lost one, in eye distances, needs less similarity to resume its track."""

TrackingState = Literal["tracking", "searching", "newly_lost"]
"""Every known face is visible; one is lost or none is known; or one was lost in this frame."""


@dataclass(eq=False)
class Track:
    identity: Identity
    detection: EyeDetection
    last_frame: int
    rematch_times_s: tuple[float, ...] = ()
    velocity: complex = 0j
    """In pixels per frame."""
    is_lost: bool = False
    occluder: Track | None = None

    def is_expired(self, time_s: float) -> bool:
        timeout_s = OCCLUDED_TIMEOUT_S if self.occluder else LOST_TIMEOUT_S
        return self.is_lost and time_s - self.identity.last_time_s > timeout_s

    def compute_distance(self, eyes: EyePair) -> float:
        """In this face's eye distances."""
        return abs(eyes.midpoint - self.detection.eyes.midpoint) / self.detection.eyes.distance

    def predict_eyes(self, frame_number: int) -> EyePair:
        frame_count = min(frame_number - self.last_frame, MAX_EXTRAPOLATED_FRAMES)
        return self.detection.eyes.translate_by(self.velocity * frame_count)

    def compute_match_error(self, eyes: EyePair, frame_number: int) -> float:
        """Return the distance of `eyes` from this lost face, whether it stopped or kept moving."""
        stationary = self.detection.eyes
        extrapolated = stationary.translate_by(self.velocity * (frame_number - self.last_frame))
        error = min(stationary.compute_error(eyes), extrapolated.compute_error(eyes))
        # An occluded face may reappear on any side of its occluder.
        return min(error, max(self.occluder.compute_distance(eyes) - 1, 0)) if self.occluder else error

    def update_state(self, detection: EyeDetection, frame_number: int, *, is_continuous: bool) -> None:
        velocity = (detection.eyes.midpoint - self.detection.eyes.midpoint) / max(frame_number - self.last_frame, 1)
        self.velocity = (self.velocity + velocity) / 2 if is_continuous else 0j
        self.detection, self.last_frame, self.is_lost, self.occluder = detection, frame_number, False, None


class TrackSet:
    """The visible, lost and departed faces of one sequence. Each frame calls `follow_faces`, then `add_faces`."""

    def __init__(self, locator: EyeLocator, max_faces: int) -> None:
        self._locator, self._max_faces = locator, max_faces
        self._ids = count()
        self._tracks: list[Track] = []
        self._departed: deque[Identity] = deque(maxlen=MAX_DEPARTED_COUNT)
        self._frame_number, self._time_s = 0, 0.0

    def get_visible_tracks(self) -> list[Track]:
        return [track for track in self._tracks if not track.is_lost]

    def discard_faces(self) -> None:
        """Discard the tracks and the departed faces. Their ids are not reused."""
        self._tracks.clear()
        self._departed.clear()

    def rescale_tracks(self, old_shape: Sequence[int], shape: Sequence[int]) -> None:
        """Assume a change of camera mode: the same view, scaled, and cropped at the sides."""
        scale = shape[0] / old_shape[0]
        offset = (shape[1] - old_shape[1] * scale) / 2
        for track in self._tracks:
            eyes = track.detection.eyes
            rescaled = EyePair(eyes.right * scale + offset, eyes.left * scale + offset)
            track.detection, track.velocity = replace(track.detection, eyes=rescaled), 0j

    def follow_faces(self, image: Image, frame_number: int, time_s: float) -> TrackingState:
        """Move each track to its face in `image`, or mark it as lost. A face that has changed is identified anew."""
        self._frame_number, self._time_s = frame_number, time_s
        previously_visible = self.get_visible_tracks()
        if self._departed or len(previously_visible) < len(self._tracks):
            self._remove_expired()
        changed: dict[Track, EyeDetection] = {}
        for track, detection in self._locate_faces(image).items():
            if track.identity.continue_face(image, detection, time_s):
                track.update_state(detection, frame_number, is_continuous=not track.is_lost)
            else:
                track.is_lost, changed[track] = True, detection
        if changed:
            self._identify_faces(image, list(changed.values()), previously_visible)
        state: TrackingState = "tracking" if self._tracks else "searching"
        for track in previously_visible:
            if track.is_lost:
                state = "newly_lost"
                eyes, others = track.detection.eyes, [] if track in changed else self.get_visible_tracks()
                track.occluder = next((t for t in others if t.compute_distance(eyes) < OCCLUSION_DISTANCE), None)
            elif track.rematch_times_s and track.rematch_times_s[0] <= time_s:
                self._rematch_track(image, track)
        return "searching" if state == "tracking" and len(self.get_visible_tracks()) < len(self._tracks) else state

    def add_faces(self, image: Image, detections: Sequence[EyeDetection]) -> None:
        """Track faces that a search has found in the frame of the last `follow_faces`."""
        self._identify_faces(image, detections, ())

    def _remove_expired(self) -> None:
        for track in [track for track in self._tracks if track.is_expired(self._time_s)]:
            self._tracks.remove(track)
            self._departed.append(track.identity)
        while self._departed and self._time_s - self._departed[0].last_time_s > DEPARTED_TIMEOUT_S:
            self._departed.popleft()

    def _locate_faces(self, image: Image) -> dict[Track, EyeDetection]:
        """Locate each face near its prediction. Of two tracks on one face, the better prediction keeps it."""
        matches = []
        for track in self._tracks:
            predicted = track.predict_eyes(self._frame_number)
            detection = self._locator.locate_eyes(image, predicted)
            error = detection.eyes.compute_error(predicted) if detection else math.inf
            threshold = CONFIDENCE_TO_RESUME if track.is_lost or error > MAX_PREDICTION_ERROR else CONFIDENCE_TO_KEEP
            if detection and detection.confidence >= threshold:
                matches.append(((track.is_lost, error), track, detection))
            else:
                track.is_lost = True
        assigned: dict[Track, EyeDetection] = {}
        for _, track, detection in sorted(matches, key=itemgetter(0)):
            if assigned and (len(assigned) == self._max_faces or is_duplicate(detection.eyes, [*assigned.values()])):
                track.is_lost = True
            else:
                assigned[track] = detection
        return assigned

    def _identify_faces(
        self, image: Image, detections: Sequence[EyeDetection], previously_visible: Sequence[Track]
    ) -> None:
        keyframes = [self._create_keyframe(image, detection) for detection in detections]
        options = [self._list_options(detection, detections) for detection in detections]
        identities = match_identities(keyframes, options)
        for detection, keyframe, identity in zip(detections, keyframes, identities, strict=True):
            if identity is None:
                rematch_times_s = tuple(self._time_s + delay_s for delay_s in REMATCH_DELAYS_S)
                identity = Identity(next(self._ids), keyframe)
                self._tracks.append(Track(identity, detection, self._frame_number, rematch_times_s))
                continue
            identity.resume_face(keyframe)
            track = self._pop_absent_track(identity) or Track(identity, detection, self._frame_number)
            is_continuous = track in previously_visible and track.compute_distance(detection.eyes) < 1
            track.update_state(detection, self._frame_number, is_continuous=is_continuous)
            self._tracks.append(track)
        self._tracks.sort(key=lambda track: track.identity.id)

    def _rematch_track(self, image: Image, track: Track) -> None:
        track.rematch_times_s = tuple(time_s for time_s in track.rematch_times_s if time_s > self._time_s)
        absent = [*(other.identity for other in self._tracks if other.is_lost), *self._departed]
        # Two faces that were visible together are two people.
        options = [Option(identity) for identity in absent if identity.last_time_s < track.identity.first_time_s]
        if not options:
            return
        keyframe = self._create_keyframe(image, track.detection)
        if identity := match_identities([keyframe], [options])[0]:
            self._pop_absent_track(identity)
            identity.resume_face(keyframe)
            track.identity, track.rematch_times_s = identity, ()
            self._tracks.sort(key=lambda track: track.identity.id)

    def _list_options(self, detection: EyeDetection, detections: Sequence[EyeDetection]) -> list[Option]:
        eyes = detection.eyes
        others = [other.eyes for other in detections if other is not detection]
        others += [track.detection.eyes for track in self.get_visible_tracks()]
        is_overlapped = any(abs(other.midpoint - eyes.midpoint) < OVERLAP_DISTANCE * other.distance for other in others)
        errors = ((t.identity, t.compute_match_error(eyes, self._frame_number)) for t in self._tracks if t.is_lost)
        lost = [
            Option(identity, error, is_overlapped) if error < REACQUISITION_DISTANCE else Option(identity)
            for identity, error in errors
        ]
        return [*lost, *map(Option, self._departed)]

    def _pop_absent_track(self, identity: Identity) -> Track | None:
        """Remove `identity` from the lost tracks or from the departed faces, and return its track if it has one."""
        if identity in self._departed:
            self._departed.remove(identity)
            return None
        return self._tracks.pop([track.identity for track in self._tracks].index(identity))

    def _create_keyframe(self, image: Image, detection: EyeDetection) -> Keyframe:
        return Keyframe(image, detection, Thumbnail(image, detection.eyes), self._time_s)
