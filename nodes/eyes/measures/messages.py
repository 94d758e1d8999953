"""The measures' message, its tables, and its overlay: a line of sight per iris, a caption and recent plots."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import fields

from streamer.core.messages import Message
from streamer.core.protocols import WHITE, Canvas, Colour, FrameExport, PlotSeries
from streamer.display.text import GREY

from ...common.subjects import get_subject_colour
from .estimator import EyeMeasures, EyeMetrics, FaceMeasures
from .time_series import HISTORY_SECONDS, Blink, Fixation, unpack_history

_METRIC_NAMES = [field.name for field in fields(EyeMetrics)]
_LEADING_COUNT = _METRIC_NAMES.index("openness") + 1
_VERSION_1_COUNT = _METRIC_NAMES.index("pupil_diameter") + 1
"""Later metrics follow `screen_y`, so that the released columns keep their positions."""
_EYE_COLUMNS = [
    *("face", "eye", *_METRIC_NAMES[:_LEADING_COUNT], "confidence", "state"),
    *_METRIC_NAMES[_LEADING_COUNT:_VERSION_1_COUNT],
    *(f"raw_{name}" for name in _METRIC_NAMES[:_VERSION_1_COUNT]),
    *("screen_x", "screen_y"),
    *_METRIC_NAMES[_VERSION_1_COUNT:],
    *(f"raw_{name}" for name in _METRIC_NAMES[_VERSION_1_COUNT:]),
]
_GAZE_LINE_RADII = 7
_CAPTION_HEIGHT_PX, _CHARTS_HEIGHT_PX = 22, 144
"""The height that `Canvas.draw_plot` uses for one face's caption, and for its two charts."""
_YAW_COLOUR: Colour = (90, 220, 255)
_PITCH_COLOUR: Colour = (255, 170, 120)


class Measures(Message):
    """Each face's measures, and the blinks and fixations that ended with this frame."""

    type_name = "Measures"
    faces: tuple[FaceMeasures, ...]
    blinks: tuple[Blink, ...]
    fixations: tuple[Fixation, ...]

    def draw(self, canvas: Canvas) -> None:
        show_gaze, show_plots = canvas.layer("gaze"), canvas.layer("plots")
        if show_plots and not self.faces:  # The panel stays, so that the window keeps its size.
            canvas.draw_plot([PlotSeries("no eyes in view", GREY)])
        for face in self.faces:
            for eye in face.eyes if show_gaze else ():
                _draw_gaze_line(canvas, eye.smoothed, _GAZE_LINE_RADII if eye.side else 2)
        if show_plots:
            _draw_plots(canvas, self.faces)

    def export(self, out: FrameExport) -> None:
        out.table("eyes", _EYE_COLUMNS, [_build_row(face, eye) for face in self.faces for eye in face.eyes])
        out.write_events("blinks", Blink, self.blinks)
        out.write_events("fixations", Fixation, self.fixations, [face.fixation for face in self.faces if face.fixation])


def _build_row(face: FaceMeasures, eye: EyeMeasures) -> list[object]:
    values, raw = list(vars(eye.smoothed).values()), list(vars(eye.raw).values())
    return [
        *(face.id, eye.side, *values[:_LEADING_COUNT], eye.confidence, eye.state),
        *values[_LEADING_COUNT:_VERSION_1_COUNT],
        *raw[:_VERSION_1_COUNT],
        *(face.screen or (None, None)),
        *values[_VERSION_1_COUNT:],
        *raw[_VERSION_1_COUNT:],
    ]


def _draw_plots(canvas: Canvas, faces: Sequence[FaceMeasures]) -> None:
    """Captions take priority over charts. Faces whose captions do not fit are counted on the last line."""
    line_count = max(canvas.size[1] // _CAPTION_HEIGHT_PX, 1)
    caption_count = len(faces) if len(faces) <= line_count else line_count - 1
    chart_count = (canvas.size[1] - len(faces) * _CAPTION_HEIGHT_PX) // _CHARTS_HEIGHT_PX
    for index, face in enumerate(faces[:caption_count]):
        canvas.draw_plot([PlotSeries(_format_caption(face), get_subject_colour(face.id))])
        if face.history is not None and (index < chart_count or len(faces) == 1):
            openness, yaw, pitch = unpack_history(face.history)
            canvas.draw_plot([PlotSeries(f"openness, last {HISTORY_SECONDS} s", WHITE, openness)], (0, 0.5))
            gaze_series = [PlotSeries("gaze yaw", _YAW_COLOUR, yaw), PlotSeries("pitch, ±30°", _PITCH_COLOUR, pitch)]
            canvas.draw_plot(gaze_series, (-30, 30))
    if caption_count < len(faces):
        canvas.draw_plot([PlotSeries(f"{len(faces) - caption_count} more faces", GREY)])


def _draw_gaze_line(canvas: Canvas, eye: EyeMetrics, length_radii: float) -> None:
    if eye.iris_x is None or eye.iris_y is None or eye.gaze_yaw is None or eye.gaze_pitch is None:
        return
    yaw = math.radians(eye.gaze_yaw + (eye.head_yaw or 0))
    pitch = math.radians(eye.gaze_pitch + (eye.head_pitch or 0))
    scale = cmath.rect(length_radii * (eye.iris_radius or 0), math.radians(eye.head_roll or 0))
    tip = complex(eye.iris_x, eye.iris_y) + scale * complex(math.sin(yaw), -math.sin(pitch))
    canvas.draw_outline([(eye.iris_x, eye.iris_y), (tip.real, tip.imag)], _YAW_COLOUR, closed=False)


def _format_caption(face: FaceMeasures) -> str:
    values = face.eyes[0].smoothed
    parts = [f"face {face.id}" if face.eyes[0].side else "eye"]
    if values.distance:
        parts.append(f"{values.distance:.2f} m")
    if values.head_yaw is not None:
        parts.append(f"head {values.head_yaw:+.0f}° {values.head_pitch:+.0f}° {values.head_roll:+.0f}°")
    if values.pupil_diameter:
        parts.append(f"pupil {values.pupil_diameter:.1f} px")
    return "   ".join(parts)
