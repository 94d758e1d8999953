"""The tracker in difficult conditions, on sequences of the astronaut and of held-out subjects."""

from dataclasses import astuple, dataclass

import cv2
import numpy as np
import pytest
from skimage import data

from streamer.nodes.datasets.catalog import get_split
from streamer.nodes.eyes.geometry import EyePair
from streamer.nodes.eyes.tracker import EyeTracker

SIZE = (480, 360)
POSITION, EYE_DISTANCE = 240 + 160j, 44
LONDON_SUBJECTS = ("004", "008", "034", "062")
BACKGROUND = cv2.resize(data.stereo_motorcycle()[0][..., ::-1], SIZE, interpolation=cv2.INTER_AREA)


@dataclass(frozen=True)
class Head:
    """An elliptical region of a photo, with the eyes level at (48, 90) and (112, 90)."""

    pixels: np.ndarray

    @classmethod
    def from_photo(cls, photo, eyes=None):
        eyes = eyes or EyePair.from_landmarks(EyeTracker().find(photo)[0].landmarks)
        blurred = cv2.GaussianBlur(photo, (0, 0), max(eyes.distance / 200, 0.1))
        return cls(warp_image(blurred, eyes.midpoint, 80 + 90j, 64 / eyes.axis, (160, 220)))

    def draw_onto(self, frame, position=POSITION, axis=EYE_DISTANCE):
        ellipse = cv2.ellipse(np.zeros((220, 160), np.uint8), (80, 110), (78, 108), 0, 0, 360, 255, cv2.FILLED)
        blurred = cv2.GaussianBlur(self.pixels, (0, 0), 24 / abs(axis))
        pixels, opacity = (
            warp_image(layer, 80 + 90j, position, complex(axis) / 64, SIZE) for layer in (blurred, ellipse)
        )
        return cv2.copyTo(pixels, (opacity > 127).astype(np.uint8), frame.copy())


def warp_image(image, source, target, zoom, size):
    origin = target - zoom * source
    matrix = np.array([[zoom.real, -zoom.imag, origin.real], [zoom.imag, zoom.real, origin.imag]])
    return cv2.warpAffine(image, matrix, size)


def read_london_photo(data_directory, subject, view="neutral_front"):
    assert get_split("london", subject) == "held_out"
    return cv2.imread(str(data_directory / "eyes" / "london" / "images" / f"{subject}_{view}.jpg"))


@pytest.fixture(
    scope="module", params=["astronaut", *(pytest.param(name, marks=pytest.mark.dataset) for name in LONDON_SUBJECTS)]
)
def head(request, face_scene):
    if request.param == "astronaut":
        return Head.from_photo(face_scene.photo, EyePair(*face_scene.IRIS_CENTRES))
    return Head.from_photo(read_london_photo(request.getfixturevalue("data_directory"), request.param))


def compute_error(face, position, axis=EYE_DISTANCE):
    return EyePair.from_landmarks(face.landmarks).compute_error(EyePair(position - axis / 2, position + axis / 2))


def to_pixel(point):
    return round(point.real), round(point.imag)


def dim_light(frame, position):
    return cv2.convertScaleAbs(frame * 0.12 + np.random.default_rng(0).normal(3, 1.5, (*frame.shape[:2], 1)))


def add_side_light(frame, position):
    return cv2.convertScaleAbs(frame * np.clip(0.6 + (np.arange(SIZE[0]) - position.real) / 80, 0.2, 1.1)[:, None])


def simulate_infrared(frame, position):
    """Pale, flat skin, and a glint in each eye."""
    grey = cv2.convertScaleAbs(255 * (frame[..., 2] / 255) ** 0.5)
    for side in (-0.5, 0.5):
        cv2.circle(grey, to_pixel(position + side * EYE_DISTANCE), 2, 255, cv2.FILLED)
    return grey


def add_spectacles(frame, position):
    glare = np.zeros_like(frame)
    for eye in (position - EYE_DISTANCE / 2, position + EYE_DISTANCE / 2):
        cv2.ellipse(frame, to_pixel(eye + 2j), (19, 13), 0, 0, 360, (20, 20, 20), 2, cv2.LINE_AA)
        cv2.ellipse(glare, to_pixel(eye + 4 - 2j), (8, 4), -30, 0, 360, (170, 170, 150), cv2.FILLED)
    return cv2.add(frame, cv2.blur(glare, (3, 3)))


def close_lids(frame, position):
    for eye in (position - EYE_DISTANCE / 2, position + EYE_DISTANCE / 2):
        skin = frame[to_pixel(eye + 12j)[::-1]] * 0.85
        cv2.ellipse(frame, to_pixel(eye), (11, 5), 0, 0, 360, skin.tolist(), cv2.FILLED)
        cv2.ellipse(frame, to_pixel(eye), (10, 3), 0, 0, 180, (skin * 0.3).tolist(), 1, cv2.LINE_AA)
    return frame


def cover_mouth(frame, position):
    skin = frame[to_pixel(position + 18 + 18j)[::-1]]
    for finger in range(4):
        tip = position - 25 + (36 + 11 * finger) * 1j
        for shade, width in ((0.6, 12), (1.0, 9)):
            cv2.line(frame, to_pixel(tip), to_pixel(tip + 90 + 25j), (skin * shade).tolist(), width, cv2.LINE_AA)
    return frame


def add_motion_blur(frame, position):
    return cv2.blur(frame, (11, 1))


DEGRADATIONS = [dim_light, add_side_light, simulate_infrared, add_spectacles, close_lids, cover_mouth, add_motion_blur]


@pytest.mark.parametrize("degrade_frame", DEGRADATIONS)
def test_a_face_is_tracked_and_detected_in_degraded_frames(tracker, head, degrade_frame):
    tracker.track(head.draw_onto(BACKGROUND), 0)
    step_count = 8 if degrade_frame is add_spectacles else 1  # Spectacles that appear in one frame are a cut.
    for frame_number in range(1, step_count + 3):
        position = POSITION + frame_number * (5 + 2j)
        frame = degrade_frame(head.draw_onto(BACKGROUND, position), position)
        if (weight := frame_number / step_count) < 1:
            frame = cv2.addWeighted(frame, weight, head.draw_onto(BACKGROUND, position), 1 - weight, 0)
        (face,) = tracker.track(frame, frame_number)
        assert face.id == 0
        assert compute_error(face, position) < 0.2
    (face,) = tracker.find(frame)
    assert compute_error(face, position) < 0.2


@pytest.mark.parametrize(
    ("eye_distance", "roll"), [(16, 0), (24, 0), (170, 0), (44, -50), (44, 50)], ids=lambda value: value
)
def test_a_far_near_or_rolled_face_is_detected_on_its_first_frame(tracker, head, eye_distance, roll):
    axis = eye_distance * np.exp(1j * np.radians(roll))
    (face,) = tracker.track(head.draw_onto(BACKGROUND, axis=axis), 0)
    assert compute_error(face, POSITION, axis) < 0.15
    assert face.pose.roll == pytest.approx(roll, abs=5)


def test_a_track_is_lost_on_the_first_frame_without_its_face(tracker, head):
    for frame_number, position in enumerate(x + y * 1j for x in (90, 190, 290, 390) for y in (90, 170, 250)):
        tracker.reset()
        assert tracker.track(head.draw_onto(BACKGROUND, position), frame_number)
        assert tracker.track(BACKGROUND, frame_number + 1) == ()


@pytest.mark.parametrize("subject", LONDON_SUBJECTS)
def test_a_rotating_head_is_tracked_and_its_yaw_is_estimated(data_directory, tracker, subject):
    yaws = []
    for frame_number, view in enumerate(["front", "left_3quarter", "front", "right_3quarter"]):
        (face,) = tracker.track(
            cv2.resize(read_london_photo(data_directory, subject, f"smiling_{view}"), (360, 360)), frame_number
        )
        yaws.append(face.pose.yaw)
    assert yaws == pytest.approx([0, -35, 0, 35], abs=12)  # The true yaw varies between subjects.


def test_a_mirror_image_has_the_mirrored_pose(face_scene, tracker):
    (face,), (mirrored,) = tracker.find(face_scene.photo), tracker.find(face_scene.photo[:, ::-1].copy())
    assert astuple(mirrored.pose) == pytest.approx((-face.pose.yaw, face.pose.pitch, -face.pose.roll), abs=0.5)


@pytest.mark.parametrize(("speed", "reverses"), [(1.5, False), (4, False), (10, False), (4, True)])
def test_ids_are_stable_when_one_face_occludes_another(data_directory, tracker, speed, reverses):
    near, far = (Head.from_photo(read_london_photo(data_directory, subject)) for subject in LONDON_SUBJECTS[:2])
    for frame_number, offset in enumerate(np.arange(-120, 121, speed)):
        far_position = POSITION + (-abs(offset) if reverses else offset)
        near_position = POSITION + 6j - (0 if reverses else offset / 4)
        faces = tracker.track(
            near.draw_onto(far.draw_onto(BACKGROUND, far_position, 40), near_position, 46), frame_number
        )
        assert faces[0].id == 0
        assert compute_error(faces[0], near_position, 46) < 0.15
    assert [face.id for face in faces] == [0, 1]
    assert compute_error(faces[1], far_position, 40) < 0.15


@pytest.mark.slow
def test_a_pan_over_clutter_has_no_false_detections():
    tracker, background = EyeTracker(search_every=1), data.stereo_motorcycle()[1][..., ::-1]
    for frame_number in range(100):
        zoom = (1 + frame_number / 40) * np.exp(1j * np.sin(frame_number / 9) / 3)
        assert (
            tracker.track(warp_image(background, 250 + 2.5 * frame_number + 250j, POSITION, zoom, SIZE), frame_number)
            == ()
        )
