import cv2
import dlib
import numpy as np
import pytest
from pydantic import ValidationError
from skimage import data

from streamer.core.errors import StreamerError
from streamer.nodes.common.box import Box
from streamer.nodes.eyes import weight_paths
from streamer.nodes.eyes.geometry import EyePair
from streamer.nodes.eyes.landmarks import (
    BOX_IN_CROP,
    EyeBoxRegressor,
    LandmarkPredictor,
    extract_landmark_pixels,
    get_landmark_crops,
)
from streamer.nodes.eyes.nodes import EyeTrackerSettings
from streamer.nodes.eyes.results import IRIS_CENTRE
from streamer.nodes.eyes.tracker import EyeTracker
from streamer.nodes.face.detector import BUNDLED_WEIGHTS, FaceDetector
from streamer.nodes.face.messages import Face

HEAD = (320 + 220j, 1.5)


def compute_error(face_scene, landmarks, head):
    """Return the larger of the two iris errors, in eye distances."""
    expected = face_scene.get_iris_centres(*head)
    actual = np.array([complex(*eye[IRIS_CENTRE]) for eye in (landmarks.right, landmarks.left)])
    return abs(actual - expected).max() / abs(expected[1] - expected[0])


@pytest.fixture
def detector_calls(monkeypatch):
    """A list that gains one item each time the detector runs on a whole, upright frame."""
    calls, detect_faces = [], FaceDetector.detect_faces
    monkeypatch.setattr(FaceDetector, "detect_faces", lambda self, image: calls.append(1) or detect_faces(self, image))
    return calls


@pytest.mark.parametrize("model", ["hog", "network"])
@pytest.mark.slow
def test_the_detector_the_ridge_model_and_the_trees_work_without_the_tracker(face_scene, model):
    frame = face_scene.render_frame(HEAD)
    (face,) = FaceDetector(model).detect_faces(frame)
    landmarks = LandmarkPredictor().predict_landmarks(frame, EyeBoxRegressor().predict_boxes(face))
    assert compute_error(face_scene, landmarks, HEAD) < 0.06


def test_the_eye_boxes_rotate_with_a_rolled_face():
    faces = (Face(Box.from_centre(0, 0, 100, 100), score=1, roll=roll) for roll in (0, 90))
    upright, rolled = (EyePair.from_boxes(EyeBoxRegressor().predict_boxes(face)) for face in faces)
    assert (rolled.right, rolled.left) == pytest.approx((1j * upright.right, 1j * upright.left))


@pytest.mark.parametrize("model", ["hog", BUNDLED_WEIGHTS])
@pytest.mark.slow
def test_the_tracker_takes_another_detector_by_name_or_by_path(face_scene, model):
    (face,) = EyeTracker(detector_weights=model).track(face_scene.render_frame(HEAD), 0)
    assert compute_error(face_scene, face.landmarks, HEAD) < 0.06


def test_an_invalid_detector_is_rejected():
    with pytest.raises(ValidationError, match="network, hog, or the path"):
        EyeTrackerSettings(detector="hogg")
    with pytest.raises(StreamerError, match="streamer train detector"):
        FaceDetector(weight_paths.LOCATOR)


@pytest.mark.parametrize(
    ("size", "head"),
    [
        ((1920, 1080), (700 + 400j, 3)),
        ((3000, 4000), (1500 + 1700j, 14)),
        ((224, 224), (112 + 75j, 2.3)),
        ((96, 72), (48 + 30j, 0.5)),
        ((640, 480), (500 + 100j, 0.55)),
    ],
    ids=["1080p", "photo", "tight", "tiny", "far"],
)
def test_a_face_is_detected_in_a_still(face_scene, tracker, size, head):
    (face,) = tracker.find(face_scene.render_frame(head, size=size))
    assert compute_error(face_scene, face.landmarks, head) < 0.08


@pytest.mark.parametrize("scene", ["brick", "coffee", "page", "moon", "checkerboard", "camera_corner"])
def test_an_image_without_a_face_has_no_detections(tracker, scene):
    image = data.camera()[300:] if scene == "camera_corner" else getattr(data, scene)()
    assert tracker.find(image) == ()


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000, 3), (30, 20)])
def test_degenerate_images_have_no_face(tracker, shape):
    assert tracker.find(np.zeros(shape, np.uint8)) == tracker.track(np.zeros(shape, np.uint8), 0) == ()


@pytest.mark.parametrize("image", [np.zeros((9, 9)), np.zeros((9, 9, 4), np.uint8), np.zeros((0, 9), np.uint8)])
def test_unsupported_image_types_are_rejected(tracker, image):
    with pytest.raises(ValueError, match="uint8"):
        tracker.track(image, 0)


@pytest.mark.parametrize("time", [float("nan"), float("inf")])
def test_a_time_that_is_not_finite_is_rejected(face_scene, tracker, time):
    with pytest.raises(ValueError, match="time="):
        tracker.track(face_scene.render_frame(HEAD), 0, time)


def test_the_landmarks_are_those_of_the_trees(face_scene):
    trees = dlib.shape_predictor(str(weight_paths.LANDMARKS))
    eyes = EyePair(*face_scene.IRIS_CENTRES.tolist())
    actual = LandmarkPredictor().predict_from_eyes(face_scene.photo, eyes)
    for crop, points in zip(get_landmark_crops(eyes), (actual.right, actual.left), strict=True):
        shape = trees(extract_landmark_pixels(face_scene.photo, crop), BOX_IN_CROP)
        expected = [crop.to_frame(complex(point.x, point.y)) for point in shape.parts()]
        assert [complex(*point) for point in points] == pytest.approx(expected, abs=1e-4)


def test_motion_and_roll_are_tracked_between_detector_runs(face_scene, tracker, detector_calls):
    for frame_number in range(40):
        head = (
            150 + 200j + frame_number * (8 + 2j),
            (1.3 + frame_number / 80) * np.exp(1j * np.radians(2.5 * frame_number)),
        )
        (face,) = tracker.track(face_scene.render_frame(head), frame_number)
        assert face.id == 0
        assert compute_error(face_scene, face.landmarks, head) < 0.07
    assert len(detector_calls) == len([0, 30])


def test_a_face_is_lost_immediately_and_keeps_its_id_after_a_gap(face_scene, tracker):
    present, absent = face_scene.render_frame(HEAD), cv2.resize(data.coffee(), (640, 480))
    frames = {0: present, 1: absent, 2: absent, 5: present, 6: absent, 100: present}
    ids = [[face.id for face in tracker.track(frame, frame_number)] for frame_number, frame in frames.items()]
    assert ids == [[0], [], [], [0], [], [0]]


def test_faces_that_cross_keep_their_ids(face_scene, tracker):
    for frame_number in range(45):
        behind, in_front = (130 + 9 * frame_number + 215j, 1.15), (520 - 9 * frame_number + 230j, 1.3)
        faces = tracker.track(face_scene.render_frame(behind, in_front), frame_number)
    assert [face.id for face in faces] == [0, 1]
    assert compute_error(face_scene, faces[0].landmarks, in_front) < 0.07
    assert compute_error(face_scene, faces[1].landmarks, behind) < 0.07


def test_a_face_keeps_its_id_when_the_frame_changes_size(face_scene, tracker):
    tracker.track(face_scene.render_frame(HEAD), 0)
    head = (640 + 330j, 2.25)
    (face,) = tracker.track(face_scene.render_frame(head, size=(1280, 720)), 1)
    assert face.id == 0
    assert compute_error(face_scene, face.landmarks, head) < 0.06


def test_the_detection_interval_counts_skipped_frames(face_scene, detector_calls):
    tracker, blank_image = EyeTracker(search_every=10), face_scene.render_frame(size=(80, 60))
    for frame_number in range(0, 40, 3):
        tracker.track(blank_image, frame_number)
    assert len(detector_calls) == len([0, 12, 24, 36])


def test_new_faces_are_added_up_to_the_limit(face_scene):
    tracker = EyeTracker(max_faces=2, detect_every=5)
    heads = [(x + 220j, 1.3) for x in (110, 320, 530)]
    tracker.track(face_scene.render_frame(heads[1]), 0)
    faces = tracker.track(face_scene.render_frame(*heads), 5)
    assert [face.id for face in faces] == [0, 1]
    assert compute_error(face_scene, faces[0].landmarks, heads[1]) < 0.06


def test_tracking_is_deterministic_and_independent_of_stills(face_scene, tracker):
    def track_sequence(between_frames):
        tracker.reset()
        for frame_number in range(4):
            between_frames()
            (face,) = tracker.track(face_scene.render_frame((300 + 5 * frame_number + 220j, 1.5)), frame_number)
        return face.box, face.landmarks.left.tolist()

    assert track_sequence(lambda: None) == track_sequence(lambda: tracker.find(face_scene.photo))


@pytest.mark.parametrize(("clip", "face_count"), [("two_people_roll", 2), ("talk_spectacles", 1), ("head_turn", 1)])
def test_faces_in_real_videos_keep_their_ids(data_directory, tracker, clip, face_count):
    video, frame_number = cv2.VideoCapture(str(data_directory / "eyes" / "videos" / f"{clip}.mp4")), 0
    while (frame := video.read()[1]) is not None:
        faces = tracker.track(frame, frame_number := frame_number + 1)
    assert [face.id for face in faces] == list(range(face_count))
