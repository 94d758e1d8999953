"""Detects a face's fixations, and keeps them apart from its blinks and from stalls."""

from collections.abc import Sequence

from ..results import Eye
from .blinks import BlinkDetector
from .time_series import Blink, Fixation

MIN_FIXATION_SECONDS = 0.1


class FixationDetector:
    """A fixation lasts while the gaze stays within `radius` degrees of its mean so far."""

    def __init__(self, face_id: int, radius: float) -> None:
        self._face_id, self._radius = face_id, radius
        self._sample_count = self._first_frame = 0
        self._mean = 0j
        self._start = self._sample_time = self._end = 0.0

    def get_ongoing(self, *, includes_duplicates: bool = True) -> Fixation | None:
        """Without `includes_duplicates`, it ends at the last sample, whatever `extend_to` was given since."""
        duration = (self._end if includes_duplicates else self._sample_time) - self._start
        if not self._sample_count or duration < MIN_FIXATION_SECONDS - 1e-6:
            return None
        yaw, pitch = self._mean.real, self._mean.imag
        return Fixation(
            face=self._face_id, frame=self._first_frame, start=self._start, duration=duration, yaw=yaw, pitch=pitch
        )

    def extend_to(self, time: float) -> None:
        self._end = time

    def add_sample(self, gaze: complex | None, frame_number: int, time: float) -> Fixation | None:
        """Return the fixation that this sample ends, if any."""
        ended = None
        if self._sample_count and gaze is not None and abs(gaze - self._mean) <= self._radius:
            self._sample_count += 1
            self._mean += (gaze - self._mean) / self._sample_count
        else:
            ended, self._sample_count = self.get_ongoing(), int(gaze is not None)
            self._first_frame, self._start, self._mean = frame_number, time, gaze or 0j
        self._sample_time = self._end = time
        return ended


class EventDetector:
    """The blinks and fixations of one face, over frames without a gap."""

    def __init__(self, face_id: int, fixation_degrees: float) -> None:
        self.fixations = FixationDetector(face_id, fixation_degrees)
        self._blinks = BlinkDetector(face_id)
        self._deferred_samples: list[tuple[complex | None, int, float]] = []
        """The gaze since the lids began to fall: part of a partial blink, or else of a downward glance."""

    def add_duplicate(self, time: float) -> None:
        """A duplicate frame has no new information, so it neither starts nor ends an event."""
        if not self._deferred_samples:
            self.fixations.extend_to(time)

    def add_sample(
        self, eyes: Sequence[Eye], line_of_sight: complex | None, frame_number: int, time: float
    ) -> tuple[Blink | None, list[Fixation]]:
        """Return the events that this sample ends."""
        blink, samples = self._blinks.add_sample(eyes, frame_number, time), self._deferred_samples
        if blink or self._blinks.is_closed:
            samples[:] = [(None, frame_number, time)]
        if not self._blinks.is_closed:
            samples.append((line_of_sight, frame_number, time))
            if self._blinks.is_pending:
                return blink, []
        self._deferred_samples = []
        return blink, [fixation for sample in samples if (fixation := self.fixations.add_sample(*sample))]
