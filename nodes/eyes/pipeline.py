"""The `eyes` graph as one object, for frames that the caller already has."""

import math
from dataclasses import dataclass

from streamer.core.arrays import Image
from streamer.core.duplicates import DuplicateDetector

from .measures.estimator import EstimatorOptions, FrameMeasures, MeasureEstimator
from .results import FaceEyes, TrackedFace
from .segmenter import EyeSegmenter
from .tracker import EyeTracker

__all__ = ["EyePipeline", "PipelineResult"]


@dataclass(frozen=True)
class PipelineResult:
    """The results for one frame. The faces are in the same order in all three attributes.

    Attributes:
        faces: Each face's id, box, landmarks and pose.
        eyes: Each face's segmented eyes.
        measures: Gaze, distance, blinks and fixations.
    """

    faces: tuple[TrackedFace, ...]
    eyes: tuple[FaceEyes, ...]
    measures: FrameMeasures


class EyePipeline:
    """Tracks, segments and measures eyes in the calling process.

    Args:
        tracker: None creates an `EyeTracker` with default arguments.
        options: The field of view, smoothing, fixation radius and screen mapping. None selects the defaults.
    """

    def __init__(self, tracker: EyeTracker | None = None, options: EstimatorOptions | None = None) -> None:
        self._tracker = tracker or EyeTracker()
        self._segmenter = EyeSegmenter()
        self._estimator = MeasureEstimator(options)
        self._duplicates = DuplicateDetector()
        self._frame_number = -1

    def __call__(self, image: Image, time: float | None = None) -> PipelineResult:
        """Process the next frame of a sequence, or a still.

        Args:
            image: uint8, (height, width) grey or (height, width, 3) BGR.
            time: The frame's time in seconds. None marks an independent still.

        Returns:
            The faces, their eyes and their measures.

        Raises:
            ValueError: `time` is not finite, or `image` has another type or shape, or is too large.
        """
        if time is not None and not math.isfinite(time):
            raise ValueError(f"Expected a finite number of seconds, or None for a still, got {time=}.")
        self._frame_number += time is not None
        faces = self._tracker.find(image) if time is None else self._tracker.track(image, self._frame_number, time)
        eyes = self._segmenter.segment_faces(image, faces, thorough=time is None)
        frame_size = image.shape[1], image.shape[0]
        if time is None:
            return PipelineResult(faces, eyes, self._estimator.measure_still(eyes, frame_size))
        duplicate_seconds = self._duplicates.add_frame(image, time)
        measures = self._estimator.measure_frame(eyes, frame_size, self._frame_number, time, duplicate_seconds)
        return PipelineResult(faces, eyes, measures)
