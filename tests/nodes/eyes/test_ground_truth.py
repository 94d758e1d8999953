"""The shipped networks against real labels, with bounds that the faults they replaced would break."""

import json
import math

import cv2
import numpy as np
import pytest

from streamer.nodes.eyes.closeup.segmenter import CloseupSegmenter
from streamer.nodes.identity.messages import FaceDetection


def read_labels(directory):
    return [json.loads(line) for line in (directory / "labels.jsonl").read_text().splitlines()]


def read_video_frame(path, index):
    capture = cv2.VideoCapture(str(path))
    return [capture.read()[1] for _ in range(index + 1)][-1]


def test_vertical_gaze_follows_the_eye(data_directory):
    directory, closeup = data_directory / "eyes/columbia-gaze", CloseupSegmenter()
    labels = [label for label in read_labels(directory) if label["yaw"] == 0][::2]
    eyes = [closeup.segment(cv2.imread(str(directory / label["image"]))) for label in labels]
    pitches = [-math.degrees(math.asin(eye.line_of_sight[1])) for eye in eyes]
    assert np.polyfit([label["pitch"] for label in labels], pitches, 1)[0] > 0.5


def test_infrared_pupils_are_measured(data_directory):
    directory, closeup = data_directory / "eyes/infrared-pupils", CloseupSegmenter()
    labels = read_labels(directory)[::10]
    eyes = [closeup.segment(cv2.imread(str(directory / label["image"]))) for label in labels]
    matches = [
        eye.pupil is not None
        and abs(eye.pupil_diameter / label["diameter"] - 1) < 0.1
        and math.dist(eye.pupil.centre, label["pupil"]) < 4
        for eye, label in zip(eyes, labels, strict=True)
    ]
    assert np.mean(matches) > 0.85


@pytest.mark.parametrize(("clip", "index"), [("smile", 27), ("talk_spectacles", 28)])
def test_closed_eyes_have_a_centre_and_almost_no_openness(data_directory, tracker, segmenter, clip, index):
    frame = read_video_frame(data_directory / f"eyes/videos/{clip}.mp4", index)
    eyes = segmenter.segment(frame, tracker.find(frame)[0].landmarks)
    assert np.mean([eye.openness for eye in eyes]) < 0.04
    assert all(eye.centre for eye in eyes)


def test_a_closed_eye_is_found_in_a_still_closeup(data_directory, tracker, segmenter):
    frame = read_video_frame(data_directory / "eyes/videos/smile.mp4", 27)
    for eye in segmenter.segment(frame, tracker.find(frame)[0].landmarks):
        image = cv2.resize(cv2.getRectSubPix(frame, (64, 44), eye.centre), None, fx=4, fy=4)
        assert CloseupSegmenter().segment(image).state == "closed"


@pytest.mark.parametrize(("view", "sign"), [("left", -1), ("right", 1)])
def test_a_profile_has_one_eye_and_is_not_recognised(data_directory, tracker, segmenter, view, sign):
    image = cv2.imread(str(data_directory / f"eyes/london/images/004_neutral_{view}_profile.jpg"))
    faces = tracker.find(image)
    (face_eyes,) = segmenter.segment_faces(image, faces)
    assert face_eyes.pose.yaw * sign > 65
    assert [eye.state for eye in face_eyes.eyes][::sign] == ["open", "unknown"]
    assert FaceDetection.from_faces(faces, [face_eyes]) == ()


def test_the_face_under_a_mask_is_found(face_scene, tracker):
    frame = face_scene.render_frame((320 + 220j, 2)).copy()
    frame[250:370, 235:405] = (232, 200, 158)
    (face,) = tracker.find(frame)
    assert face.landmarks.right[-1] == pytest.approx((277, 218), abs=4)
