"""A face's measures over time: adaptive smoothing, the history for plots, and the types of its events."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamer.core.arrays import Floats

HISTORY_SECONDS, HISTORY_BIN_COUNT = 5, 150
_STEPS_PER_UNIT = np.array([[250], [2], [2]], np.float32)
_MISSING = -128

PackedHistory = NDArray[np.int8]


class Smoother[Value: (float, complex)]:
    """Averages small changes over `seconds`, and passes a change of `jump` or more without delay.

    It blends in between, so the output is never more than 0.39 `jump` from the input.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._value: Value | None = None
        self._time = 0.0

    def add_sample(self, value: Value | None, time: float, jump: float) -> Value | None:
        """None is a gap, which resets the filter."""
        if value is not None and self._value is not None and self._seconds:
            change = value - self._value
            weight = max(1 - math.exp((self._time - time) / self._seconds), min(abs(change) / jump, 1) ** 2)
            value = self._value + change * weight
        self._value, self._time = value, time
        return value


class History:
    """A face's recent measures, small enough to send with every frame, so a plot survives skips and seeks."""

    def __init__(self) -> None:
        self._packed: PackedHistory = np.full((3, HISTORY_BIN_COUNT), _MISSING, np.int8)
        self._last_bin: int | None = None

    def add_sample(self, time: float, openness: float | None, gaze: complex | None) -> PackedHistory:
        current_bin = round(time * HISTORY_BIN_COUNT / HISTORY_SECONDS)
        shift = 1 if self._last_bin is None else min(current_bin - self._last_bin, HISTORY_BIN_COUNT)
        values = (openness, *((None, None) if gaze is None else (gaze.real, gaze.imag)))
        steps = zip(values, _STEPS_PER_UNIT[:, 0].tolist(), strict=True)
        packed = np.empty_like(self._packed)
        packed[:, : HISTORY_BIN_COUNT - shift] = self._packed[:, shift:]
        packed[:, -max(shift, 1) :] = [[_MISSING if v is None else max(-127, min(round(v * s), 127))] for v, s in steps]
        self._packed, self._last_bin = packed, current_bin
        return packed


def unpack_history(packed: PackedHistory) -> Floats:
    """Return rows of openness, gaze yaw and gaze pitch, oldest first, with NaN for missing values."""
    return np.where(packed == _MISSING, np.float32("nan"), packed / _STEPS_PER_UNIT)


@dataclass(frozen=True, kw_only=True)
class Blink:
    """One blink or wink.

    Attributes:
        face: The face's id.
        eye: "both", or the side of a wink. Empty in a close-up.
        frame: The number of its first frame.
        start: In seconds.
        duration: In seconds.
    """

    face: int
    eye: str
    frame: int
    start: float
    duration: float


@dataclass(frozen=True, kw_only=True)
class Fixation:
    """An interval of steady gaze.

    Attributes:
        face: The face's id.
        frame: The number of its first frame.
        start: In seconds.
        duration: In seconds.
        yaw: The mean line of sight relative to the camera, in degrees.
        pitch: As `yaw`.
    """

    face: int
    frame: int
    start: float
    duration: float
    yaw: float
    pitch: float
