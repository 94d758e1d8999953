"""The searches for rolled, small and very near faces."""

import cv2
import numpy as np
import pytest
from skimage import data

from streamer.nodes.eyes.geometry import EyePair
from streamer.nodes.eyes.tracker import EyeTracker
from streamer.nodes.face.backends import CnnDetector
from streamer.nodes.face.detector import FaceDetector

FRAME_RATE, FULL_HD = 25, (1920, 1080)
SPEAKER, TILE_FACE = (800 + 450j, 4), (1750 + 90j, 0.7)


def rotate_zoom(zoom, roll):
    return zoom * np.exp(1j * np.radians(roll))


def compute_error(face_scene, face, head):
    return EyePair.from_landmarks(face.landmarks).compute_error(EyePair(*face_scene.get_iris_centres(*head)))


def track_frames(tracker, frames):
    return [tracker.track(frame, index, index / FRAME_RATE) for index, frame in enumerate(frames)]


@pytest.fixture
def searched_pixel_counts(monkeypatch):
    """A list that gains the image's area each time the detection network runs."""
    counts, detect = [], CnnDetector.__call__
    monkeypatch.setattr(
        CnnDetector, "__call__", lambda self, grey, score: counts.append(grey.size) or detect(self, grey, score)
    )
    return counts


@pytest.mark.parametrize("turn_count", range(4))
def test_a_box_in_a_turned_region_has_frame_coordinates(face_scene, turn_count):
    detector, upright = FaceDetector("network"), face_scene.render_frame((250 + 180j, 1.5), size=(480, 480))
    expected = detector.detect_faces(upright)[0]
    centre = 239.5 + 239.5j + (complex(*expected.box.centre) - 239.5 - 239.5j) * 1j**turn_count
    image = np.ascontiguousarray(np.rot90(upright, -turn_count))
    face = detector.detect_in_region(image, (30, 50, 460, 440), 48, [turn_count])[0]
    assert complex(*face.box.centre) == pytest.approx(centre, abs=8)
    assert face.roll == pytest.approx(expected.roll + 90 * turn_count, abs=15)


@pytest.mark.parametrize("roll", [75, 90, 135, 180, -135, -90, -70])
def test_a_face_is_found_at_any_roll_in_a_still_and_in_the_first_frame(face_scene, tracker, roll):
    head = 320 + 240j, rotate_zoom(1.5, roll)
    frame = face_scene.render_frame(head)
    for (face,) in (tracker.find(frame), *track_frames(tracker, [frame] * 2)):
        assert face.id == 0
        assert compute_error(face_scene, face, head) < 0.1


@pytest.mark.parametrize("roll", [90, 180])
def test_a_rolled_face_is_found_beside_an_upright_one(face_scene, tracker, roll):
    upright, rolled = (150 + 220j, 1.5), (470 + 240j, rotate_zoom(1.2, roll))
    alone, together = face_scene.render_frame(upright), face_scene.render_frame(upright, rolled)
    tracked = track_frames(tracker, [alone] * 5 + [together] * 2 * FRAME_RATE)[-1]
    for faces in (tracked, tracker.find(together)):
        assert [face.id for face in faces] == [0, 1]
        assert compute_error(face_scene, faces[1], rolled) < 0.1


@pytest.mark.parametrize("others", [(), (SPEAKER,)], ids=["alone", "beside_a_speaker"])
@pytest.mark.parametrize("start_frame", [0, 12, 47])
def test_a_small_face_in_a_large_frame_is_found_within_half_a_second(face_scene, tracker, others, start_frame):
    before, after = (face_scene.render_frame(*others, *tile, size=FULL_HD) for tile in ((), (TILE_FACE,)))
    results = track_frames(tracker, [before] * start_frame + [after] * (FRAME_RATE // 2 + 3))
    for faces in results[-3:]:
        assert [face.id for face in faces] == list(range(len(others) + 1))
        assert compute_error(face_scene, faces[-1], TILE_FACE) < 0.15


def test_an_explicit_min_face_excludes_small_faces(face_scene):
    frame = face_scene.render_frame(SPEAKER, TILE_FACE, size=FULL_HD)
    assert len(EyeTracker(min_face=0.2).track(frame, 0)) == 1


def test_a_newcomer_is_found_by_the_next_detection(face_scene):
    heads = [(150 + 220j, 1.5), (470 + 240j, 1.2)]
    frames = [face_scene.render_frame(heads[0])] * 11 + [face_scene.render_frame(*heads)] * 5
    assert len(track_frames(EyeTracker(detect_every=5), frames)[-1]) == 2


def test_unchanged_regions_are_not_searched_again(face_scene, tracker, searched_pixel_counts):
    frame = face_scene.render_frame(SPEAKER, size=FULL_HD)
    tracker.track(frame, 0)
    first_pixel_count = sum(searched_pixel_counts)
    for frame_number in range(1, 150):
        tracker.track(frame, frame_number)
    assert sum(searched_pixel_counts) < 1.2 * first_pixel_count


def test_continuous_change_has_a_bounded_search_cost(searched_pixel_counts):
    tracker, background = EyeTracker(search_every=1000, detect_every=1000), cv2.resize(data.brick(), (1280, 720))
    tracker.track(background, 0, 0.0)
    first_pixel_count = sum(searched_pixel_counts)
    for frame_number in range(1, 18):
        tracker.track(np.roll(background, 37 * frame_number, axis=1), frame_number, frame_number / 10)
    assert sum(searched_pixel_counts) < 3 * first_pixel_count


@pytest.mark.parametrize("size", [(640, 300), (640, 480)])
def test_eyes_that_span_the_frame_are_found(face_scene, tracker, size):
    head = complex(size[0] / 2, size[1] * 0.6), 7
    frame = face_scene.render_frame(head, size=size)
    for (face,) in (tracker.find(frame), *track_frames(tracker, [frame] * 2)):
        assert compute_error(face_scene, face, head) < 0.1


@pytest.mark.parametrize("clip", ["talk_grey_hair", "talk_dark_skin", "webcam_talking"])
@pytest.mark.parametrize("turn_count", [1, 2, 3])
def test_a_turned_video_has_one_face_in_every_frame(data_directory, tracker, clip, turn_count):
    video = cv2.VideoCapture(str(data_directory / "eyes" / "videos" / f"{clip}.mp4"))
    frames = [np.ascontiguousarray(np.rot90(video.read()[1], -turn_count)) for _ in range(60)]
    for (face,) in track_frames(tracker, frames):
        assert face.id == 0
        assert (face.pose.roll - 90 * turn_count + 180) % 360 == pytest.approx(180, abs=20)
