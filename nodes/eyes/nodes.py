"""The eye models as nodes."""

from pathlib import Path

from pydantic import Field, FilePath

from streamer.core.messages import Frame, Stamp
from streamer.core.node import Node

from ..face.messages import Faces
from ..face.nodes import FaceDetectorSettings
from .landmarks import EyeBoxRegressor, LandmarkPredictor
from .messages import BoxedFace, EyeRegions, Eyes, Landmarks
from .segmenter import EyeSegmenter
from .tracker import EyeTracker
from .tracking.embedding import NETWORK_PATH, PROJECTION_PATH
from .weight_paths import WeightsSettings

_TRACKER_DEFAULTS = EyeTracker.__init__.__kwdefaults__ or {}


class EyeBoxesSettings(WeightsSettings):
    boxes: FilePath | None = None
    """Your own ridge model, from `streamer train boxes`."""


class EyeBoxesNode(Node):
    """Predicts the eye boxes in each face box, by ridge regression."""

    settings: EyeBoxesSettings

    def open(self) -> None:
        self._regressor = EyeBoxRegressor(self.settings.boxes)

    def process(self, faces: Faces) -> EyeRegions:
        return EyeRegions(faces=tuple(BoxedFace(face, self._regressor.predict_boxes(face)) for face in faces.faces))


class EyeLandmarksSettings(WeightsSettings):
    landmarks: FilePath | None = None
    """Your own ensemble of regression trees, from `streamer train landmarks`."""


class EyeLandmarksNode(Node):
    """Fits 30 lid and iris landmarks in the eye boxes, with no tracking: ids are per frame."""

    settings: EyeLandmarksSettings

    def open(self) -> None:
        self._predictor = LandmarkPredictor(self.settings.landmarks)

    def process(self, frame: Frame, regions: EyeRegions) -> Landmarks:
        return Landmarks.from_regions(frame, regions, self._predictor.predict_landmarks)


class EyeTrackerSettings(EyeLandmarksSettings, EyeBoxesSettings, FaceDetectorSettings):
    detector: str = "network"
    """`network`, dlib's `hog`, an .onnx file from `streamer train detector`, or your own dlib HOG file."""
    detect_every: int = Field(_TRACKER_DEFAULTS["detect_every"], ge=1)
    """Frames between searches for new faces, while every known face is tracked."""
    search_every: int = Field(_TRACKER_DEFAULTS["search_every"], ge=1)
    """Frames between searches, while a face is lost or none is visible."""
    locator: FilePath | None = None
    """Your own network for tracking a face, from `streamer train locator`."""

    def get_model_files(self) -> dict[str, Path]:
        return super().get_model_files() | {"appearance": NETWORK_PATH, "appearance_projection": PROJECTION_PATH}


class EyeTrackerNode(Node):
    """Detects faces at intervals, tracks them with stable ids, and fits 30 eye landmarks on every frame."""

    settings: EyeTrackerSettings

    def open(self) -> None:
        settings = self.settings
        self._tracker = EyeTracker(
            min_face=settings.min_face,
            max_faces=settings.max_faces,
            detect_every=settings.detect_every,
            search_every=settings.search_every,
            detector_weights=settings.detector,
            box_weights=settings.boxes,
            locator_weights=settings.locator,
            landmark_weights=settings.landmarks,
        )

    def process(self, frame: Frame, stamp: Stamp) -> Landmarks:
        if stamp.still:
            return Landmarks(faces=self._tracker.find(frame.image))
        return Landmarks(faces=self._tracker.track(frame.image, stamp.number, stamp.time))


class EyeSegmenterSettings(WeightsSettings):
    segmenter: FilePath | None = None
    """Your own network, from `streamer train segmenter`."""


class EyeSegmenterNode(Node):
    """Segments sclera and iris, and measures the iris's centre and radius and the eye's openness."""

    settings: EyeSegmenterSettings

    def open(self) -> None:
        self._segmenter = EyeSegmenter(self.settings.segmenter)

    def process(self, frame: Frame, landmarks: Landmarks, stamp: Stamp) -> Eyes:
        return Eyes.from_frame(frame, self._segmenter.segment_faces(frame.image, landmarks.faces, thorough=stamp.still))
