"""The measure estimator as a node."""

import math
from dataclasses import replace

from pydantic import Field

from streamer.core.messages import Stamp
from streamer.core.node import Node, Settings

from ...calibration.setting import CalibrationSetting
from ...calibration.sizing import for_frames
from ..messages import Eyes
from .estimator import EstimatorOptions, MeasureEstimator
from .gaze import ScreenMapping
from .messages import Measures


class EyeMeasuresSettings(Settings):
    view_degrees: float = Field(EstimatorOptions.view_degrees, gt=0, lt=180)
    """The camera's diagonal field of view. Distances are only as accurate as this value."""
    calibration: CalibrationSetting = None
    """Set by --calibration. Its focal length replaces `view_degrees`."""
    smoothing_seconds: float = Field(EstimatorOptions.smoothing_seconds, ge=0)
    """The time constant for averaging small changes. 0 disables smoothing."""
    fixation_degrees: float = Field(EstimatorOptions.fixation_degrees, gt=0)
    """The maximum deviation of the gaze from a fixation's mean."""
    screen: ScreenMapping | None = None
    """The mapping from gaze to a point on the screen. The web console's screen calibration sets it."""


class EyeMeasuresNode(Node):
    """Gaze, head pose and distance, raw and smoothed; blinks and fixations. It writes eyes.csv."""

    settings: EyeMeasuresSettings

    def open(self) -> None:
        self._options = EstimatorOptions(**self.settings.model_dump(exclude={"calibration"}))
        self._estimator = MeasureEstimator(self._options)
        self._calibrated_size: tuple[int, int] | None = None

    def process(self, eyes: Eyes, stamp: Stamp) -> Measures:
        if self.settings.calibration and eyes.frame_size != self._calibrated_size:
            self._calibrated_size = eyes.frame_size
            calibration = for_frames(self.settings.calibration, eyes.frame_size)
            focal_px = calibration.cameras[calibration.swapped].matrix[0, 0]
            view_degrees = math.degrees(2 * math.atan(math.hypot(*eyes.frame_size) / 2 / focal_px))
            self._estimator = MeasureEstimator(replace(self._options, view_degrees=view_degrees))
        if stamp.still:
            return Measures(**vars(self._estimator.measure_still(eyes.faces, eyes.frame_size)))
        measures = self._estimator.measure_frame(
            eyes.faces, eyes.frame_size, stamp.number, stamp.time, stamp.duplicate_seconds
        )
        return Measures(**vars(measures))
