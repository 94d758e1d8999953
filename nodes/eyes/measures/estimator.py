"""Computes measures from segmented eyes, with filter and event state for each face id."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass

from streamer.core.messages import STALL_SECONDS

from ..results import Eye, EyeState, FaceEyes, HeadPose, Side
from .events import EventDetector
from .gaze import Angles, ScreenMapping, estimate_distance_m, estimate_gaze, is_far_eye, map_to_screen
from .scale import IrisScale, estimate_pupil_diameter_mm, measure_eye_separation
from .time_series import Blink, Fixation, History, PackedHistory, Smoother

MAX_GAP_SECONDS = 0.5
"""After a longer gap between frames the eyes' movement is unknown, so each face's state is reset."""

MIN_BLINK_SEPARATION_PX = 14
"""Between a face's eyes. In a smaller face the lid gap is under 2 pixels, and sensor noise resembles blinks."""

# The smallest changes that count as movement, and so bypass the smoothing.
IRIS_JUMP_RADII, SIZE_JUMP_RADII = 0.2, 0.15
OPENNESS_JUMP = 0.05
PUPIL_JUMP_MM = 0.9
GAZE_JUMP_DEGREES, HEAD_JUMP_DEGREES = 6.0, 5.0

_FaceMetrics = tuple[float | None, float | None, float | None, float | None]
"""The head's yaw, pitch and roll, and the distance."""


@dataclass(frozen=True)
class EyeMetrics:
    """One eye's measures. A value is None if it does not exist, such as the iris of a closed eye.

    Attributes:
        iris_x: The iris centre in frame pixels.
        iris_y: As `iris_x`.
        iris_radius: In pixels.
        openness: The gap between the lids divided by the eye's width.
        gaze_yaw: In degrees relative to the head, with the signs of `HeadPose`.
        gaze_pitch: As `gaze_yaw`.
        head_yaw: In degrees, as in `HeadPose`.
        head_pitch: As `head_yaw`.
        head_roll: As `head_yaw`.
        distance: In metres along the optical axis. None in a close-up.
        pupil_diameter: In pixels.
        eye_x: The middle of the lids' opening in frame pixels, which a closed eye has too.
        eye_y: As `eye_x`.
        pupil_x: The pupil's centre in frame pixels.
        pupil_y: As `pupil_x`.
        pupil_diameter_mm: In millimetres, for an iris of 11.7 mm.
    """

    iris_x: float | None
    iris_y: float | None
    iris_radius: float | None
    openness: float | None
    gaze_yaw: float | None
    gaze_pitch: float | None
    head_yaw: float | None
    head_pitch: float | None
    head_roll: float | None
    distance: float | None
    pupil_diameter: float | None
    # Earlier recordings lack these.
    eye_x: float | None = None
    eye_y: float | None = None
    pupil_x: float | None = None
    pupil_y: float | None = None
    pupil_diameter_mm: float | None = None


@dataclass(frozen=True)
class EyeMeasures:
    """The `side`, `state` and `confidence` of an `Eye`, with its `smoothed` and `raw` metrics."""

    side: Side | None
    state: EyeState
    confidence: float
    smoothed: EyeMetrics
    raw: EyeMetrics


@dataclass(frozen=True)
class FaceMeasures:
    """The measures of one face.

    Attributes:
        id: That of the `TrackedFace`.
        eyes: The right and the left eye, or the one eye of a close-up.
        history: (3, 150) int8 openness, gaze yaw and gaze pitch of the last 5 s, for plots. None in a still.
        fixation: The ongoing fixation, if any.
        screen: The gaze point, as fractions of a calibrated screen's width and height.
    """

    id: int
    eyes: tuple[EyeMeasures, ...]
    history: PackedHistory | None
    fixation: Fixation | None
    screen: tuple[float, float] | None = None


@dataclass(frozen=True)
class FrameMeasures:
    """The measures of a frame's `faces`, and the `blinks` and `fixations` that ended with that frame."""

    faces: tuple[FaceMeasures, ...]
    blinks: tuple[Blink, ...]
    fixations: tuple[Fixation, ...]


@dataclass(frozen=True, kw_only=True)
class EstimatorOptions:
    """The parameters of the measures.

    Attributes:
        view_degrees: The camera's diagonal field of view, for distances.
        smoothing_seconds: The time constant for averaging small changes. 0 disables smoothing.
        fixation_degrees: The maximum deviation of the gaze from a fixation's mean.
        screen: The mapping from gaze to a point on the screen, from the screen calibration.
    """

    view_degrees: float = 70.0
    smoothing_seconds: float = 0.3
    fixation_degrees: float = 3.0
    screen: ScreenMapping | None = None


class MeasureEstimator:
    def __init__(self, options: EstimatorOptions | None = None) -> None:
        self._options = options or EstimatorOptions()
        self._states: dict[int, _FaceState] = {}
        self._time = 0.0

    def measure_still(self, faces: Sequence[FaceEyes], frame_size: tuple[int, int]) -> FrameMeasures:
        """Measure without smoothing or events, and without reading or changing the state of `measure_frame`."""
        results = []
        for face in faces:
            eyes = _FaceState(face, self._options).measure_eyes(face, frame_size, 0)
            results.append(FaceMeasures(face.id, eyes, None, None, self._map_gaze(eyes)))
        return FrameMeasures(tuple(results), (), ())

    def measure_frame(
        self,
        faces: Sequence[FaceEyes],
        frame_size: tuple[int, int],
        frame_number: int,
        time: float,
        duplicate_seconds: float = 0.0,
    ) -> FrameMeasures:
        """Measure the next frame of a sequence, at `time` seconds. `duplicate_seconds` is as in `Stamp`."""
        is_continuous, self._time = 0 <= time - self._time <= MAX_GAP_SECONDS, time
        lost_ids = self._states.keys() - ({face.id for face in faces} if is_continuous else set())
        fixations = [
            self._states.pop(i).end_events(includes_duplicates=not duplicate_seconds) for i in sorted(lost_ids)
        ]
        results, blinks = [], []
        for face in faces:
            if face.id not in self._states:
                self._states[face.id] = _FaceState(face, self._options)
            state = self._states[face.id]
            eyes = state.measure_eyes(face, frame_size, time)
            if duplicate_seconds >= STALL_SECONDS:
                fixations.append(state.end_events(includes_duplicates=False))
            elif duplicate_seconds:
                state.events.add_duplicate(time)
            else:
                blink, ended = state.events.add_sample(
                    face.eyes, _compute_line_of_sight(eyes, face.pose), frame_number, time
                )
                if blink and (len(eyes) == 1 or measure_eye_separation(face) >= MIN_BLINK_SEPARATION_PX):
                    blinks.append(blink)
                fixations += ended
            metrics = [eye.smoothed for eye in eyes]
            openness = _average_values([eye.openness for eye in metrics])
            history = state.history.add_sample(time, openness, _average_gaze(metrics))
            fixation = state.events.fixations.get_ongoing()
            results.append(FaceMeasures(face.id, eyes, history, fixation, self._map_gaze(eyes)))
        return FrameMeasures(tuple(results), tuple(blinks), tuple(filter(None, fixations)))

    def _map_gaze(self, eyes: Sequence[EyeMeasures]) -> tuple[float, float] | None:
        mapping = self._options.screen
        return map_to_screen(mapping, angles) if mapping and (angles := get_gaze_angles(eyes)) else None


def get_gaze_angles(eyes: Sequence[EyeMeasures]) -> Angles | None:
    """Return the input of a screen mapping, or None while the eyes are closed."""
    gaze, head = _average_gaze([eye.smoothed for eye in eyes]), eyes[0].smoothed
    return None if gaze is None else (gaze.real, gaze.imag, head.head_yaw or 0.0, head.head_pitch or 0.0)


class _FaceState:
    def __init__(self, face: FaceEyes, options: EstimatorOptions) -> None:
        self.events, self.history = EventDetector(face.id, options.fixation_degrees), History()
        self._face_id, self._options, self._scale = face.id, options, IrisScale()
        self._eyes = [_EyeFilters(options.smoothing_seconds) for _ in face.eyes]
        self._yaw_pitch = Smoother[complex](options.smoothing_seconds)
        self._roll, self._radius = (Smoother[float](options.smoothing_seconds) for _ in range(2))

    def end_events(self, *, includes_duplicates: bool) -> Fixation | None:
        """Return the ongoing fixation, and discard an unfinished blink."""
        events, self.events = self.events, EventDetector(self._face_id, self._options.fixation_degrees)
        return events.fixations.get_ongoing(includes_duplicates=includes_duplicates)

    def measure_eyes(self, face: FaceEyes, frame_size: tuple[int, int], time: float) -> tuple[EyeMeasures, ...]:
        pose = face.pose
        yaw, pitch, roll = (pose.yaw, pose.pitch, pose.roll) if pose else (None, None, None)
        yaw_pitch = self._yaw_pitch.add_sample(_to_complex(yaw, pitch), time, HEAD_JUMP_DEGREES)
        head = (*_split_complex(yaw_pitch), self._roll.add_sample(roll, time, HEAD_JUMP_DEGREES))

        # Both irises have the same size, and their mean is a less noisy scale reference.
        near_eyes = [eye for eye in face.eyes if eye.iris_radius and not is_far_eye(eye, pose)]
        mean_radius = _average_values([eye.iris_radius for eye in near_eyes])
        separation, raw_distance, distance = measure_eye_separation(face), None, None
        # A close-up is usually cropped or zoomed, so its scale does not indicate distance.
        if len(face.eyes) > 1:
            openness = _average_values([eye.openness for eye in near_eyes])
            raw_radius = self._scale.add_sample(mean_radius, openness, separation, time) if separation else mean_radius
            radius = self._radius.add_sample(raw_radius, time, SIZE_JUMP_RADII * (raw_radius or 1))
            if raw_radius and radius:
                raw_distance = estimate_distance_m(raw_radius, frame_size, self._options.view_degrees)
                distance = raw_distance * (raw_radius / radius)
        raw, smoothed = (yaw, pitch, roll, raw_distance), (*head, distance)
        return tuple(
            filters.measure_eye(eye, time, estimate_gaze(eye, mean_radius, pose), separation, raw, smoothed)
            for eye, filters in zip(face.eyes, self._eyes, strict=True)
        )


class _EyeFilters:
    def __init__(self, seconds: float) -> None:
        self._iris, self._gaze, self._centre, self._pupil_centre = (Smoother[complex](seconds) for _ in range(4))
        self._radius, self._openness, self._pupil, self._pupil_mm = (Smoother[float](seconds) for _ in range(4))
        self._scale = IrisScale()
        self._last_radius = 1.0

    def measure_eye(
        self,
        eye: Eye,
        time: float,
        gaze: complex | None,
        separation: float,
        raw_face: _FaceMetrics,
        smoothed_face: _FaceMetrics,
    ) -> EyeMeasures:
        iris = complex(*eye.iris_centre) if eye.iris_centre else None
        centre = complex(*eye.centre) if eye.centre else None
        pupil = complex(*eye.pupil.centre) if eye.pupil else None
        pupil_mm = None
        if eye.pupil_diameter:
            steady_radius = self._scale.add_sample(eye.iris_radius, eye.openness, separation or 1, time)
            pupil_mm = estimate_pupil_diameter_mm(eye, steady_radius)
        self._last_radius = radius = eye.iris_radius or self._last_radius
        position_jump, size_jump = IRIS_JUMP_RADII * radius, SIZE_JUMP_RADII * radius
        if eye.state == "closed":  # The filter would keep part of the open eye's value.
            self._openness.add_sample(None, time, OPENNESS_JUMP)
        smoothed = EyeMetrics(
            *_split_complex(self._iris.add_sample(iris, time, position_jump)),
            self._radius.add_sample(eye.iris_radius, time, size_jump),
            self._openness.add_sample(eye.openness, time, OPENNESS_JUMP),
            *_split_complex(self._gaze.add_sample(gaze, time, GAZE_JUMP_DEGREES)),
            *smoothed_face,
            self._pupil.add_sample(eye.pupil_diameter, time, size_jump),
            *_split_complex(self._centre.add_sample(centre, time, position_jump)),
            *_split_complex(self._pupil_centre.add_sample(pupil, time, position_jump)),
            self._pupil_mm.add_sample(pupil_mm, time, PUPIL_JUMP_MM),
        )
        raw = EyeMetrics(
            *_split_complex(iris),
            eye.iris_radius,
            eye.openness,
            *_split_complex(gaze),
            *raw_face,
            eye.pupil_diameter,
            *_split_complex(centre),
            *_split_complex(pupil),
            pupil_mm,
        )
        return EyeMeasures(eye.side, eye.state, eye.confidence, smoothed, raw)


def _compute_line_of_sight(eyes: Sequence[EyeMeasures], pose: HeadPose | None) -> complex | None:
    """Add the head's pose to the gaze, because the eyes stay on a target while the head moves.

    The gaze is raw, because smoothing would spread a small saccade into a drift.
    """
    gaze = _average_gaze([eye.raw for eye in eyes])
    if gaze is None or pose is None:
        return gaze
    return (gaze + complex(pose.yaw, pose.pitch)) * cmath.rect(1, -math.radians(pose.roll))


def _average_gaze(metrics: Sequence[EyeMetrics]) -> complex | None:
    return _average_values([_to_complex(eye.gaze_yaw, eye.gaze_pitch) for eye in metrics])


def _average_values[Number: (float, complex)](values: Sequence[Number | None]) -> Number | None:
    present = [value for value in values if value is not None]
    return sum(present) / len(present) if present else None


def _to_complex(real: float | None, imaginary: float | None) -> complex | None:
    return None if real is None or imaginary is None else complex(real, imaginary)


def _split_complex(value: complex | None) -> tuple[float | None, float | None]:
    return (None, None) if value is None else (value.real, value.imag)
