"""Detects blinks and winks in a face's openness.

An eye's closure is 0 at its own baseline and 1 when the lids meet, because a fixed threshold on the openness fails on
narrow eyes and spectacles. Every limit is in seconds, so the frame rate does not matter.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from ..results import Eye
from .time_series import Blink

BASELINE_SECONDS = 1.0
MIN_CLOSURE_SCALE = 0.16
"""In openness. A lower baseline would turn noise into closures."""
PARTIAL_CLOSURE = 0.25
"""The mean over the visible eyes at which a partial blink starts."""
FULL_CLOSURE = 0.45
"""Of either eye."""
REOPENED_FRACTION = 0.45
"""A blink ends when the closure falls to this fraction of its peak."""
PLATEAU_RECOVERY, PLATEAU_TOLERANCE, PLATEAU_SECONDS = 0.25, 0.05, 0.1
"""It also ends when the lids have risen that far and stay level that long, because the gaze may have moved down."""
MIN_PARTIAL_SECONDS, MAX_PARTIAL_SECONDS = 0.05, 0.45
"""A shorter partial closure is noise, and a longer one is a squint or a downward glance."""
SUSTAINED_CLOSURE = 0.6
"""A longer closure is a blink only if it reaches this, or the state "closed"."""
MAX_CLOSED_SECONDS = 1.0
MIN_WINK_SECONDS = 0.09
MAX_REFLEX_SECONDS = 0.35
REFLEX_SYMMETRY, VOLUNTARY_SYMMETRY = 0.45, 0.6
"""The minimum ratio of the two eyes' peaks in a blink. Winks are slow, so a quick closure needs less symmetry."""
MAX_UNKNOWN_SECONDS = 0.11
"""Since an eye was last visible. Lids in motion are blurred, and may hide it for a frame or two."""
SETTLING_SECONDS = 0.2
"""After a long closure, an eye must be open this long before it gets a new baseline."""


class _Lid:
    """The state of one visible eye that has been observed open."""

    def __init__(self, openness: float, time: float) -> None:
        self.closure = self.peak_closure = 0.0
        self.visible_time = time
        self._openness = self._baseline = openness
        self._ceiling = math.inf
        """The maximum openness since the last closure, so that a lid that is still rising starts no blink."""
        self._open_seconds = 0.0
        self._sample_times: deque[float] = deque()
        self._samples: deque[float] = deque()

    def add_sample(self, openness: float, time: float) -> None:
        self._openness, self.visible_time = openness, time
        self.closure = (min(self._baseline, self._ceiling) - openness) / max(self._baseline, MIN_CLOSURE_SCALE)
        self.peak_closure = max(self.peak_closure, self.closure)

    def update_baseline(self, elapsed_seconds: float) -> None:
        """Call it between closures. The baseline is the median openness over the last `BASELINE_SECONDS` of those."""
        self._open_seconds += elapsed_seconds
        self._sample_times.append(self._open_seconds)
        self._samples.append(self._openness)
        while self._sample_times[0] < self._open_seconds - BASELINE_SECONDS:
            self._sample_times.popleft()
            self._samples.popleft()
        self._ceiling = max(self._ceiling, self._openness)
        self._baseline = sorted(self._samples)[len(self._samples) // 2]
        self.peak_closure = 0.0

    def end_closure(self) -> None:
        self._ceiling, self.peak_closure = self._openness, 0.0


@dataclass
class _Episode:
    """An interval in which an eye is below its baseline."""

    frame: int
    start: float
    closed_time: float | None = None
    """When an eye first reached `FULL_CLOSURE`."""
    has_closed_state: bool = False
    has_hidden_eye: bool = False
    plateau_time: float = 0.0
    plateau_closure: float = math.inf


class BlinkDetector:
    """Both eyes share one episode, so a blink is one event even if they close or open at different times.

    A closure whose start or end is not seen has no duration, and is not reported.
    """

    def __init__(self, face_id: int) -> None:
        self._face_id = face_id
        self._lids: dict[str, _Lid] = {}
        self._settling_times: dict[str, float] = {}
        """For each eye after a long closure: when it was last not open."""
        self._episode: _Episode | None = None
        self._time: float | None = None

    @property
    def is_closed(self) -> bool:
        """Whether an eye has closed and not yet reopened."""
        return self._episode is not None and self._episode.closed_time is not None

    @property
    def is_pending(self) -> bool:
        """Whether the last sample may still become part of a blink."""
        return self._episode is not None

    def add_sample(self, eyes: Sequence[Eye], frame_number: int, time: float) -> Blink | None:
        """Return the blink that this sample ends, if any."""
        elapsed_seconds, self._time = 0.0 if self._time is None else time - self._time, time
        for eye in eyes:
            self._update_lid(eye, time)
        closures = [lid.closure for lid in self._lids.values() if lid.visible_time == time]
        if not self._lids:
            self._episode = None
        if not closures:
            return None
        if self._episode is None:
            if max(closures) < FULL_CLOSURE and sum(closures) < PARTIAL_CLOSURE * len(closures):
                for lid in self._lids.values():
                    lid.update_baseline(elapsed_seconds)
                return None
            self._episode = _Episode(frame_number, time)
        self._episode.has_closed_state |= any(eye.state == "closed" for eye in eyes)
        self._episode.has_hidden_eye |= len(closures) < len(self._lids)
        return self._advance_episode(self._episode, time)

    def _update_lid(self, eye: Eye, time: float) -> None:
        side = eye.side or ""
        if lid := self._lids.get(side):
            if eye.openness is not None:
                lid.add_sample(eye.openness, time)
            elif time - lid.visible_time > MAX_UNKNOWN_SECONDS:
                del self._lids[side]
        elif eye.state != "open" or eye.openness is None:
            if side in self._settling_times:
                self._settling_times[side] = time
        elif time - self._settling_times.get(side, -math.inf) >= SETTLING_SECONDS:
            self._settling_times.pop(side, None)
            self._lids[side] = _Lid(eye.openness, time)

    def _advance_episode(self, episode: _Episode, time: float) -> Blink | None:
        closure = max(lid.closure for lid in self._lids.values())  # A hidden eye keeps its last value.
        peak = max(lid.peak_closure for lid in self._lids.values())
        if episode.closed_time is None and closure >= FULL_CLOSURE:
            episode.closed_time = time
        if abs(closure - episode.plateau_closure) > PLATEAU_TOLERANCE:
            episode.plateau_time, episode.plateau_closure = time, closure
        is_recovering = closure <= peak - PLATEAU_RECOVERY
        if closure <= REOPENED_FRACTION * peak or peak < PARTIAL_CLOSURE:
            return self._end_episode(self._create_blink(episode, time))
        if is_recovering and time - episode.plateau_time >= PLATEAU_SECONDS - 1e-6:
            return self._end_episode(self._create_blink(episode, episode.plateau_time))
        if episode.closed_time is None:
            return self._end_episode(None) if time - episode.start > MAX_PARTIAL_SECONDS else None
        # A reopening that began in time may finish.
        if time - episode.closed_time > MAX_CLOSED_SECONDS * (1.5 if is_recovering else 1):
            for side in [side for side, lid in self._lids.items() if lid.closure >= FULL_CLOSURE]:
                del self._lids[side]
                self._settling_times[side] = time
            self._end_episode(None)
        return None

    def _end_episode(self, blink: Blink | None) -> Blink | None:
        self._episode = None
        for lid in self._lids.values():
            lid.end_closure()
        return blink

    def _create_blink(self, episode: _Episode, end: float) -> Blink | None:
        """Return None unless the episode is a blink or a wink."""
        peaks, duration = {side: lid.peak_closure for side, lid in self._lids.items()}, end - episode.start
        side, peak = max(peaks.items(), key=lambda item: item[1])
        is_reflex = duration <= MAX_REFLEX_SECONDS
        is_symmetric = min(peaks.values()) >= peak * (REFLEX_SYMMETRY if is_reflex else VOLUNTARY_SYMMETRY)
        is_wink = not (is_symmetric or (is_reflex and episode.has_hidden_eye))
        if duration > MAX_PARTIAL_SECONDS:
            is_valid = peak >= SUSTAINED_CLOSURE or (episode.has_closed_state and peak >= FULL_CLOSURE)
        elif is_wink:
            is_valid = peak >= FULL_CLOSURE and duration >= MIN_WINK_SECONDS
        else:
            is_valid = peak >= (PARTIAL_CLOSURE if duration >= MIN_PARTIAL_SECONDS else FULL_CLOSURE)
        if not is_valid:
            return None
        side = side if is_wink or len(peaks) == 1 else "both"
        return Blink(face=self._face_id, eye=side, frame=episode.frame, start=episode.start, duration=duration)
