"""An id covers one person, across cuts and absences."""

from itertools import permutations

import cv2
import numpy as np
import pytest
from skimage import data

from streamer.nodes.common.geometry import Crop, normalise_vectors
from streamer.nodes.eyes.geometry import EyePair
from streamer.nodes.eyes.tracker import EyeTracker
from streamer.nodes.eyes.tracking import embedding, tracks
from streamer.nodes.identity.eye_regions import create_ocular_crops
from streamer.nodes.identity.learned.features import EYE_CONFIG, FeatureExtractor, Projection

SIZE, EYE_DISTANCE_PX = (256, 256), 50
BLANK_FRAME = np.full((*SIZE, 3), 128, np.uint8)
SPEAKERS = ("talk_dark_skin", "talk_spectacles", "talk_lowered_lids", "talk_grey_hair")


def align_frames(frames):
    """Move the first frame's eyes to the same pixels for every person, so that position cannot tell them apart."""
    eyes = EyePair.from_landmarks(EyeTracker().find(frames[0])[0].landmarks)
    return [Crop(eyes.midpoint, eyes.axis / EYE_DISTANCE_PX, SIZE).extract_pixels(frame) for frame in frames]


def track_shots(tracker, *shots, frame_rate=25):
    """Return the set of ids in each shot."""
    tracker.reset()
    ids = [set() for _ in shots]
    frames = ((shot_ids, frame) for shot_ids, shot in zip(ids, shots, strict=True) for frame in shot)
    for frame_number, (shot_ids, frame) in enumerate(frames):
        shot_ids.update(face.id for face in tracker.track(frame, frame_number, frame_number / frame_rate))
    return ids


@pytest.fixture(scope="module")
def people(face_scene):
    """Two people, one frame of each."""
    photo = cv2.cvtColor(data.lfw_subset()[1].astype(np.float32) * 255, cv2.COLOR_GRAY2BGR).astype(np.uint8)
    other = cv2.copyMakeBorder(
        cv2.resize(photo, (150, 150), interpolation=cv2.INTER_CUBIC), *[60] * 4, cv2.BORDER_REPLICATE
    )
    return [align_frames([image])[0] for image in (face_scene.photo, other)]


@pytest.fixture(scope="module")
def speakers(data_directory):
    videos = (cv2.VideoCapture(str(data_directory / "eyes" / "videos" / f"{name}.mp4")) for name in SPEAKERS)
    return [align_frames([video.read()[1] for _ in range(75)]) for video in videos]


def test_a_cut_changes_the_id_and_a_cut_back_restores_it(tracker, people):
    first, second = ([frame] * 3 for frame in people)
    assert track_shots(tracker, first, second, first, second) == [{0}, {1}, {0}, {1}]


def test_another_person_does_not_inherit_the_id_of_a_lost_face(tracker, people):
    assert track_shots(tracker, [people[0]] * 3, [BLANK_FRAME] * 3, [people[1]] * 6) == [{0}, set(), {1}]


def test_ids_follow_tiles_that_swap(tracker, people):
    tracker.track(np.hstack(people), 0)
    before, after = tracker.track(np.hstack(people), 1), tracker.track(np.hstack(people[::-1]), 2)
    assert [face.id for face in after] == [0, 1]
    assert [face.box.x < SIZE[0] for face in after] == [face.box.x > SIZE[0] for face in before]


@pytest.mark.parametrize(("frame_rate", "absence_s"), [(25, 2), (120, 0.5), (5, 30)])
def test_a_person_regains_their_id_at_another_position(face_scene, tracker, frame_rate, absence_s):
    before, after = (face_scene.render_frame(head, size=(320, 240)) for head in ((80 + 100j, 1), (230 + 120j, 1.2)))
    absent = [face_scene.render_frame(size=(320, 240))] * round(absence_s * frame_rate)
    assert track_shots(tracker, [before], absent, [after] * 5, frame_rate=frame_rate) == [{0}, set(), {0}]


@pytest.mark.parametrize(("frame_number", "time", "expected_id"), [(100_000, 590, 0), (10, 610, 1), (100_000, None, 1)])
def test_a_departed_person_is_remembered_for_a_time_in_seconds(tracker, people, frame_number, time, expected_id):
    tracker.track(people[0], 0, 0.0)
    tracker.track(BLANK_FRAME, 1, 0.04)
    assert [face.id for face in tracker.track(people[0], frame_number, time)] == [expected_id]


def test_the_number_of_departed_people_is_bounded(monkeypatch, tracker, people):
    monkeypatch.setattr(tracks, "MAX_DEPARTED_COUNT", 1)
    first, second, absent = [people[0]] * 5, [people[1]] * 5, [BLANK_FRAME] * 10
    ids = track_shots(tracker, first, absent, second, absent, first, frame_rate=5)
    assert ids[::2] == [{0}, {1}, {2}]


def test_a_sudden_change_of_light_keeps_the_id(tracker, people):
    gains = np.linspace(0.2, 0.7, SIZE[0])[:, None] * (0.7, 0.9, 1.2)
    dim = cv2.convertScaleAbs(people[0] * gains)
    assert track_shots(tracker, [people[0]] * 30, [dim] * 60, [people[0]] * 30) == [{0}] * 3


def test_a_change_between_colour_and_grey_keeps_the_id(tracker, people):
    assert track_shots(tracker, [people[0]], [cv2.cvtColor(people[0], cv2.COLOR_BGR2GRAY)]) == [{0}] * 2


def test_one_continuously_visible_face_does_not_load_the_network(face_scene, tracker):
    embedding.load_embedder.cache_clear()
    track_shots(tracker, (face_scene.render_frame((120 + index + 110j, 1), size=SIZE) for index in range(60)))
    assert embedding.load_embedder.cache_info().currsize == 0


def test_the_embedding_is_that_of_recognition_without_its_texture(face_scene):
    """The two packages share weight files but not code."""
    eyes = EyePair(*face_scene.IRIS_CENTRES.tolist())
    crops = [EYE_CONFIG.extract_crop(crop.extract_pixels(face_scene.photo)) for crop in create_ocular_crops(eyes)]
    blocks = FeatureExtractor(EYE_CONFIG, embedding.NETWORK_PATH)(crops)
    expected = Projection.load(embedding.PROJECTION_PATH).compute_embeddings(blocks, (*EYE_CONFIG.weights[:-1], 0))
    actual = embedding.load_embedder().compute_embedding(face_scene.photo, eyes)
    assert actual @ normalise_vectors(expected.sum(axis=0))[: len(actual)] > 0.97


@pytest.mark.parametrize(("first", "second"), list(permutations(range(len(SPEAKERS)), 2)))
def test_speakers_in_one_studio_keep_their_own_ids(tracker, speakers, first, second):
    shots = speakers[first][:25], speakers[second][20:45], speakers[first][50:]
    assert track_shots(tracker, *shots) == [{0}, {1}, {0}]


@pytest.mark.parametrize(("first", "second"), [(0, 1), (1, 2), (2, 3), (3, 0)])
def test_speakers_in_the_same_mask_keep_their_own_ids(tracker, speakers, first, second):
    def add_mask(frame):
        return cv2.ellipse(frame.copy(), (128, 183), (52, 42), 0, 0, 360, (232, 200, 158), cv2.FILLED)

    shots = speakers[first][:1], map(add_mask, speakers[first][1:10]), map(add_mask, speakers[second][:10])
    assert track_shots(tracker, *shots) == [{0}, {0}, {1}]


def test_a_blink_keeps_the_id_when_only_the_eyes_show(data_directory, tracker):
    video = cv2.VideoCapture(str(data_directory / "eyes" / "videos" / "smile.mp4"))
    frames = (cv2.resize(video.read()[1][122:192, 212:362], (640, 298)) for _ in range(72))
    assert track_shots(tracker, frames, frame_rate=30) == [{0}]


def test_a_dissolve_changes_the_id(tracker, speakers):
    first, second = speakers[0], speakers[3]
    dissolve = [cv2.addWeighted(first[25 + index], 1 - index / 25, second[index], index / 25, 0) for index in range(25)]
    before, _, _, after = track_shots(tracker, first[:25], dissolve, second[25:40], second[40:])
    assert len(after) == 1
    assert after.isdisjoint(before)


def test_a_person_who_returns_covered_regains_their_id_once_uncovered(tracker, speakers):
    def cover_eyes(frame):
        frame = frame.copy()
        for x in (103, 153):
            cv2.ellipse(frame, (x, 128), (21, 14), 0, 0, 360, (15, 15, 15), 4)
        return frame

    frames = speakers[3]
    shots = frames[:25], [BLANK_FRAME] * 50, map(cover_eyes, frames[25:29]), frames[29:50], frames[50:]
    assert track_shots(tracker, *shots)[-1] == {0}


@pytest.mark.parametrize("clip", ["webcam_talking", "webcam_expressions", "far_hand_over_face", "three_people_dim"])
def test_blinks_turns_and_hands_keep_the_id(data_directory, tracker, clip):
    video = cv2.VideoCapture(str(data_directory / "eyes" / "videos" / f"{clip}.mp4"))
    frames = (video.read()[1] for _ in range(int(video.get(cv2.CAP_PROP_FRAME_COUNT))))
    expected_ids = {0, 1, 2} if clip == "three_people_dim" else {0}
    assert track_shots(tracker, frames, frame_rate=video.get(cv2.CAP_PROP_FPS)) == [expected_ids]
