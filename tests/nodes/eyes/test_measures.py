import cmath
import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st

from streamer.nodes.common.box import Box
from streamer.nodes.eyes.measures import gaze, time_series
from streamer.nodes.eyes.measures.estimator import EstimatorOptions, MeasureEstimator
from streamer.nodes.eyes.measures.time_series import Smoother
from streamer.nodes.eyes.results import Ellipse, Eye, FaceEyes, HeadPose

from support import read_csv_rows, read_directory

SIZE, RADIUS, FPS = (640, 480), 6.0, 30
CENTRES = {"right": 290 + 200j, "left": 354 + 200j}
BOXES = {side: Box.from_centre(centre.real, centre.imag, 38, 26) for side, centre in CENTRES.items()}


def get_rotation(yaw, pitch):
    """Return the rotation of a head or an eye, for x to the image's right, y up and z towards the camera."""
    return cv2.Rodrigues(np.radians([0.0, yaw, 0]))[0] @ cv2.Rodrigues(np.radians([-float(pitch), 0, 0]))[0]


def make_eye(side, gaze_angles=(0, 0), pose=(0, 0, 0), openness=0.3, shift=0j):
    """Project a model eyeball into the image."""
    if openness is None or openness < 0.1:
        return Eye.without_iris(side, BOXES[side], "unknown" if openness is None else "closed", openness, 1.0)

    def project_point(point):
        x, y, _ = get_rotation(*pose[:2]) @ point
        position = CENTRES[side] + shift + complex(x, -y) * cmath.rect(RADIUS, math.radians(pose[2]))
        return position.real, position.imag

    inwards = gaze.RESTING_OUTWARDS * (1 if side == "right" else -1)
    corners = tuple(project_point([inwards + x, -gaze.RESTING_UPWARDS, gaze.CORNER_DEPTH]) for x in (-2.4, 2.4))
    iris = project_point(get_rotation(*gaze_angles) @ [0, 0, gaze.EYEBALL_RADIUS])
    common = {"side": side, "box": BOXES[side], "mask": np.zeros((0, 0), np.uint8), "mask_origin": (0, 0)}
    return Eye(
        **common,
        state="open",
        corners=corners,
        iris_centre=iris,
        iris_radius=RADIUS,
        openness=openness,
        confidence=1,
    )


def make_face(face_id=0, right=0.3, left=0.3, pose=(0, 0, 0), **eye_arguments):
    eyes = (
        make_eye("right", pose=pose, openness=right, **eye_arguments),
        make_eye("left", pose=pose, openness=left, **eye_arguments),
    )
    return FaceEyes(face_id, eyes, HeadPose(*pose))


def replace_eyes(face, **changes):
    return replace(face, eyes=tuple(replace(eye, **changes) for eye in face.eyes))


def measure_frames(frames, fps=FPS, **options):
    estimator = MeasureEstimator(EstimatorOptions(**options))
    return [
        estimator.measure_frame(faces, SIZE, frame_number, frame_number / fps)
        for frame_number, faces in enumerate(frames)
    ]


def make_frames(right, left=None):
    return [[make_face(right=a, left=b)] for a, b in zip(right, left or right, strict=True)]


def detect_blinks(frames):
    return [(b.eye, b.frame, round(b.duration * FPS)) for result in measure_frames(frames) for b in result.blinks]


OPEN, NARROW, CLOSED = ([make_face(right=openness, left=openness)] for openness in (0.3, 0.15, 0.05))
angles = st.floats(-25, 25)


@given(st.sampled_from(list(CENTRES)), st.tuples(angles, angles), st.tuples(angles, angles, angles))
def test_gaze_is_recovered_at_any_head_pose(side, gaze_angles, pose):
    actual = gaze.estimate_gaze(make_eye(side, gaze_angles, pose), RADIUS, HeadPose(*pose))
    assert (actual.real, actual.imag) == pytest.approx(gaze_angles, abs=1e-3)


def test_distance_follows_the_pinhole_camera():
    # A 90 degree diagonal of 800 px is a focal length of 400 px.
    assert gaze.estimate_distance_m(4.68, SIZE, 90) == pytest.approx(0.5)


@given(st.lists(st.floats(-50, 50), min_size=1, max_size=30))
def test_the_smoothing_error_is_bounded(values):
    smoother = Smoother(0.3)
    assert all(abs(smoother.add_sample(value, n / FPS, 2.0) - value) < 0.78 for n, value in enumerate(values))


def test_smoothing_removes_jitter_without_delaying_a_saccade():
    noise = np.random.default_rng(0).normal(0, 0.1, (120, 2)) @ [1, 1j]
    frames = [[make_face(gaze_angles=(15 * (n >= 60), 0), shift=shift)] for n, shift in enumerate(noise)]
    eyes = [result.faces[0].eyes[0] for result in measure_frames(frames)]
    raw, smoothed = (np.array([getattr(e, attribute).iris_x for e in eyes]) for attribute in ("raw", "smoothed"))
    assert np.diff(smoothed[10:60]).std() < np.diff(raw[10:60]).std() / 5
    assert smoothed[60] == raw[60] > raw[59] + 2
    assert eyes[60].smoothed.gaze_yaw == pytest.approx(15, abs=0.1)
    assert all(e.smoothed == e.raw for r in measure_frames(frames, smoothing_seconds=0) for e in r.faces[0].eyes)


@pytest.mark.parametrize(
    ("event_frames", "expected"),
    [
        ([CLOSED] * 4, [("both", 10, 4)]),
        ([[make_face(left=0.05)]] * 12, [("left", 10, 12)]),
        ([[make_face(right=0.05)]] * 12, [("right", 10, 12)]),
        ([NARROW] * 3, [("both", 10, 3)]),
        ([[make_face(right=0.25, left=0.25)]] * 3, []),
        ([[]] * 4, []),
        ([[make_face(right=None, left=None)]] * 4, []),
        ([CLOSED, [], CLOSED], []),
        ([CLOSED] * 60, []),
    ],
    ids=["blink", "left wink", "right wink", "quick", "squint", "lost", "covered", "lost while closed", "asleep"],
)
def test_only_a_short_and_fully_visible_closure_is_a_blink(event_frames, expected):
    assert detect_blinks([OPEN] * 10 + event_frames + [OPEN] * 5) == expected


def test_a_blink_ends_though_the_lids_stay_lowered():
    frames = [OPEN] * 10 + [CLOSED] * 4 + [[make_face(right=0.16, left=0.16)]] * 60
    assert detect_blinks(frames) == [("both", 10, 4)]


def test_one_eye_blinks_while_the_other_is_covered():
    frames = [[make_face(right=openness, left=None)] for openness in [0.3] * 10 + [0.05] * 4 + [0.3] * 5]
    assert detect_blinks(frames) == [("right", 10, 4)]


def test_a_wink_stays_a_wink_when_the_other_eye_narrows():
    assert detect_blinks([OPEN] * 10 + [[make_face(right=0.05, left=0.2)]] * 6 + [OPEN]) == [("right", 10, 6)]


@pytest.mark.parametrize(
    ("right", "left", "expected"),
    [
        ([0.2, 0.19, 0.2], None, [("both", 10, 3)]),
        ([0.2] * 20, None, []),
        ([0.15] * 20, None, []),
        ([0] * 20, None, [("both", 10, 20)]),
        ([0, 0, 0.3, 0.3, 0, 0], None, [("both", 10, 2), ("both", 14, 2)]),
        ([0, 0, 0, 0.3, 0, 0.3], [0.3, 0, 0.3, 0, 0, 0], [("both", 10, 6)]),
        ([0, 0, 0, 0], [0.2, 0.15, 0.15, 0.2], [("both", 10, 4)]),
        ([0] * 15, [0.15] * 15, [("right", 10, 15)]),
        ([0], [0.3], []),
        ([0.1, None, None, 0.1], None, [("both", 10, 4)]),
        ([None, None, 0, 0], None, [("both", 12, 2)]),
        ([0, 0, 0], [None, None, 0.25], [("both", 10, 3)]),
        ([0, 0, 0, *[None] * 10], [0.3] * 13, []),
        ([0] * 40 + [0.11, 0.08, 0.11, 0.05, 0.11] * 8, None, []),
    ],
    ids=[
        *("partial", "glance", "deep glance", "slow", "double", "asynchronous", "asymmetric", "wink with a squint"),
        *("outlier", "unknown inside", "unknown at the start", "one eye unknown", "hand", "noise in a long closure"),
    ],
)
def test_closures_are_classified(right, left, expected):
    assert detect_blinks([OPEN] * 10 + make_frames(right, left) + [OPEN] * 5) == expected


@pytest.mark.parametrize("baseline", [0.16, 0.3, 0.45])
@pytest.mark.parametrize("repeat_count", [1, 5])
def test_a_blink_is_independent_of_the_baseline_and_the_frame_rate(baseline, repeat_count):
    ratios = np.repeat([1] * 20 + [0.5, 0, 0, 0.2, 0.4, 0.7, 0.9] + [1] * 20, repeat_count)
    results = measure_frames(make_frames((baseline * ratios).tolist()), fps=25 * repeat_count)
    (blink,) = (blink for result in results for blink in result.blinks)
    assert (blink.eye, blink.start, blink.duration) == ("both", pytest.approx(0.8), pytest.approx(0.2))


def test_a_truncated_blink_is_not_reported_and_does_not_hide_the_next():
    frames = make_frames([0, 0.11, 0.2] + [0.3] * 6 + [0.2, 0.2] + [0.3] * 6 + [0, 0])
    assert detect_blinks(frames) == [("both", 9, 2)]


def test_a_blink_is_found_while_the_other_eye_stays_closed():
    frames = make_frames([0.3] * 10 + [0] * 70, [0.3] * 60 + [0] * 4 + [0.3] * 16)
    assert detect_blinks(frames) == [("left", 60, 4)]


def test_no_blink_spans_two_ids():
    assert detect_blinks([OPEN] * 10 + [CLOSED] * 2 + [[make_face(1, 0, 0)]] * 2 + [[make_face(1)]] * 5) == []


def detect_fixations(frames):
    actual = (fixation for result in measure_frames([*frames, []]) for fixation in result.fixations)
    return [(f.frame, round(f.duration * FPS), round(f.yaw), round(f.pitch)) for f in actual]


def test_a_quick_blink_and_a_small_saccade_each_end_a_fixation():
    frames = [OPEN] * 10 + [NARROW] * 3 + [OPEN] * 10 + [[make_face(gaze_angles=(4, 0))]] * 10
    assert detect_fixations(frames) == [(0, 9, 0, 0), (13, 9, 0, 0), (23, 9, 4, 0)]


def test_a_partial_blink_is_in_no_fixation_and_a_downward_glance_is_one():
    glance = [[make_face(right=0.2, left=0.2, gaze_angles=(0, -20))]] * 30
    frames = [OPEN] * 10 + make_frames([0.2] * 6) + [OPEN] * 10 + glance
    assert detect_fixations(frames) == [(0, 9, 0, 0), (16, 9, 0, 0), (26, 29, 0, -20)]


@pytest.mark.parametrize(
    ("repeated", "duplicate_count", "expected_blinks", "expected_fixations"),
    [
        (OPEN, 5, 0, [(0, 25)]),
        (OPEN, 20, 0, [(0, 10), (31, 9)]),
        (CLOSED, 5, 1, [(0, 9), (16, 9)]),
        (CLOSED, 20, 0, [(0, 9), (31, 9)]),
    ],
)
def test_events_include_a_few_duplicates_but_no_stall(repeated, duplicate_count, expected_blinks, expected_fixations):
    frames = [(OPEN, 0)] * 10 + [(repeated, n / FPS) for n in range(duplicate_count + 1)] + [(OPEN, 0)] * 10
    estimator = MeasureEstimator()
    results = [
        estimator.measure_frame(faces, SIZE, n, n / FPS, seconds)
        for n, (faces, seconds) in enumerate([*frames, ([], 0)])
    ]
    assert sum(len(result.blinks) for result in results) == expected_blinks
    assert [(f.frame, round(f.duration * FPS)) for result in results for f in result.fixations] == expected_fixations


def scale_face(face, scale, iris_scale=1.0):
    """Move the face towards the camera. `iris_scale` is an error of the measured radius."""
    boxes = [Box(*(scale * value for value in vars(eye.box).values())) for eye in face.eyes]
    radii = [eye.iris_radius and eye.iris_radius * scale * iris_scale for eye in face.eyes]
    eyes = (replace(eye, box=box, iris_radius=r) for eye, box, r in zip(face.eyes, boxes, radii, strict=True))
    return replace(face, eyes=tuple(eyes))


@pytest.mark.parametrize(("scale", "expected"), [(0.3, [("both", 10, 4)]), (0.16, [])])
def test_a_tiny_face_has_no_blinks(scale, expected):
    frames = [OPEN] * 10 + [CLOSED] * 4 + [OPEN] * 5
    assert detect_blinks([[scale_face(face, scale)] for (face,) in frames]) == expected


def test_distance_follows_motion_and_ignores_a_partly_covered_iris():
    opennesses = [0.3] * 20 + [0.15] + [0] * 300 + [0.15] * 4 + [0.3] * 20
    scales = np.linspace(1, 2, len(opennesses))
    frames = [
        [scale_face(make_face(right=o, left=o), scale, 0.86 if o < 0.3 else 1)]
        for o, scale in zip(opennesses, scales.tolist(), strict=True)
    ]
    actual = [result.faces[0].eyes[0].raw.distance for result in measure_frames(frames)]
    assert actual == pytest.approx(gaze.estimate_distance_m(RADIUS, SIZE, 70) / scales, rel=0.005)


def test_distance_recovers_from_a_start_with_half_closed_eyes():
    frames = [[scale_face(make_face(right=0.15, left=0.15), 1, 0.86)]] * 30 + [OPEN] * 2
    expected = gaze.estimate_distance_m(RADIUS, SIZE, 70)
    assert measure_frames(frames)[-1].faces[0].eyes[0].raw.distance == pytest.approx(expected, rel=0.01)


def test_distance_is_constant_while_the_head_turns_with_closed_eyes():
    turned = scale_face(make_face(right=0, left=0, pose=(30, 0, 0)), math.cos(math.radians(30)))
    before, after = (result.faces[0].eyes[0].raw.distance for result in measure_frames([OPEN, [turned]]))
    assert after == pytest.approx(before)


@given(st.tuples(angles, angles), st.tuples(angles, angles, st.floats(-180, 180)))
def test_a_line_of_sight_replaces_the_geometry(gaze_angles, pose):
    x, y, _ = get_rotation(*pose[:2]) @ get_rotation(*gaze_angles) @ [0, 0, 1]
    direction = complex(x, -y) * cmath.rect(1, math.radians(pose[2]))
    face = replace_eyes(make_face(pose=pose), line_of_sight=(direction.real, direction.imag))
    actual = measure_frames([[face]])[0].faces[0].eyes[0].raw
    assert (actual.gaze_yaw, actual.gaze_pitch) == pytest.approx(gaze_angles, abs=1e-3)


def make_closeup(**changes):
    return FaceEyes(0, (replace(make_eye("left"), side=None, **changes),))


def test_a_closeups_gaze_is_in_the_axes_of_the_image():
    face = make_closeup(line_of_sight=(0, -0.5), corners=((0, 0), (30, 10)))
    actual = measure_frames([[face]])[0].faces[0].eyes[0].raw
    assert (actual.gaze_yaw, actual.gaze_pitch) == pytest.approx((0, 30))


@pytest.mark.parametrize("foreshortening", [1, 0.7])
def test_the_pupils_size_is_independent_of_foreshortening(foreshortening):
    iris, pupil = (Ellipse((50, 40), (radius, radius * foreshortening), 90) for radius in (30, 10))
    face = make_closeup(iris=iris, iris_radius=30, pupil=pupil, pupil_diameter=20 * math.sqrt(foreshortening))
    actual = MeasureEstimator().measure_still([face], SIZE).faces[0].eyes[0].smoothed
    assert (actual.pupil_x, actual.pupil_y, actual.pupil_diameter_mm) == pytest.approx((50, 40, 3.9))


def test_the_pupils_size_has_little_of_the_irises_noise_and_follows_a_zoom():
    radii = np.random.default_rng(0).normal(30, 0.6, 90).tolist()
    frames = [[make_closeup(iris_radius=radius, pupil_diameter=20)] for radius in radii]
    frames += [[make_closeup(iris_radius=45, pupil_diameter=30)]]
    actual = [result.faces[0].eyes[0].raw.pupil_diameter_mm for result in measure_frames(frames)]
    assert actual[30:] == pytest.approx([3.9] * 61, rel=0.012)


def test_a_fixation_lasts_through_a_roll_of_the_head():
    directions = [cmath.rect(20, math.radians(roll)) for roll in range(30)]
    frames = [[make_face(gaze_angles=(d.real, d.imag), pose=(0, 0, roll))] for roll, d in enumerate(directions)]
    assert detect_fixations(frames) == [(0, 29, 20, 0)]


def test_the_far_eye_of_a_yawed_head_has_no_gaze():
    right, left = measure_frames([[make_face(pose=(45, 0, 0))]])[0].faces[0].eyes
    assert (right.raw.gaze_yaw, left.raw.gaze_yaw) == (pytest.approx(0, abs=1e-3), None)


def test_an_eye_on_the_frame_border_is_unknown(face_scene, tracker, segmenter):
    (face,) = tracker.find(image := face_scene.render_frame((320 + 200j, 2)))
    edge = int(face_scene.get_iris_centres(320 + 200j, 2)[1].real) + 8
    assert [eye.state for eye in segmenter.segment(image[:, :edge], face.landmarks)] == ["open", "unknown"]


def test_narrow_eyes_are_not_blinking():
    assert detect_blinks([NARROW] * 40) == []


def test_a_closed_eye_has_a_position_and_a_distance_but_no_iris_or_gaze():
    before, values = (result.faces[0].eyes[0].smoothed for result in measure_frames([OPEN, CLOSED]))
    assert (values.iris_x, values.iris_radius, values.gaze_yaw) == (None,) * 3
    assert (values.eye_x, values.eye_y, values.distance) == pytest.approx((290, 200, before.distance))


def test_smoothing_does_not_hold_a_closed_eye_open():
    frames = make_frames([0.3, 0.1, 0.03, 0.01, 0.0])
    assert [result.faces[0].eyes[0].smoothed.openness for result in measure_frames(frames)][2:] == [0.03, 0.01, 0.0]


def test_fixations_end_at_a_saccade_and_last_through_a_head_rotation():
    turning = [[make_face(gaze_angles=(10 - n / 2, 0), pose=(n / 2, 0, 0))] for n in range(30)]
    results = measure_frames([OPEN] * 20 + [[make_face(gaze_angles=(-20, 0))]] * 2 + turning + [[]])
    actual = [(f.frame, round(f.duration * FPS), round(f.yaw)) for r in results for f in r.fixations]
    assert actual == [(0, 19, 0), (22, 29, 10)]


def test_state_follows_the_face_id_and_not_the_order():
    first, second = make_face(1), make_face(2, shift=0.5 + 0j, right=0.14, left=0.14)
    for result in measure_frames([[first, second], [second, first]] * 5):
        assert not result.blinks
        assert all(e.smoothed == e.raw for measured in result.faces for e in measured.eyes)


def test_the_history_stays_aligned_when_frames_are_skipped():
    history = time_series.History()
    history.add_sample(0.0, 0.3, 10 - 5j)
    history.add_sample(1.0, None, None)
    openness, yaw, pitch = time_series.unpack_history(history.add_sample(2.0, 0.1, 0j))
    assert (openness[-61], yaw[-61], pitch[-61], openness[-1]) == pytest.approx((0.3, 10, -5, 0.1))
    assert np.isnan(openness[:-61]).all() and np.isnan(openness[-31])


@pytest.mark.parametrize(("mirrored", "side"), [(False, "right"), (True, "left")])
def test_a_wink_is_exported_with_the_subjects_own_side(streamer, tmp_path, mirrored, side):
    open_image = cv2.resize(skimage.data.astronaut()[:256, 100:356, ::-1], None, fx=2, fy=2)
    # Her right eye is on the image's left. Skin from her cheek covers it, over a line of lashes.
    lid = np.zeros(open_image.shape[:2], np.float32)
    lid = cv2.GaussianBlur(cv2.ellipse(lid, (207, 201), (27, 13), 0, 0, 360, 1, -1), (0, 0), 2)[..., None]
    winking = (open_image * (1 - lid) + lid * open_image[232, 205] * 0.85).astype(np.uint8)
    cv2.ellipse(winking, (207, 202), (21, 6), 3, 0, 180, (45, 50, 70), 2, cv2.LINE_AA)
    (tmp_path / "in").mkdir()
    for index, image in enumerate([open_image] * 8 + [winking] * 6 + [open_image] * 8):
        cv2.imwrite(str(tmp_path / f"in/{index}.png"), image[:, ::-1] if mirrored else image)
    streamer("run", "eyes", "--source", "in", "--fps", 30, "--export", "out", "--record", "r.mcap").assert_success()

    closed_rows = [row for row in read_csv_rows(tmp_path / "out/eyes.csv") if row["state"] != "open"]
    assert [(row["eye"], row["state"], row["iris_x"]) for row in closed_rows] == [(side, "closed", "")] * 6
    assert all(float(row["eye_y"]) == pytest.approx(201, abs=6) for row in closed_rows)
    (blink,) = read_csv_rows(tmp_path / "out/blinks.csv")
    assert (blink["eye"], blink["frame"], blink["duration"]) == (side, "8", "0.200000")
    last = read_csv_rows(tmp_path / "out/fixations.csv")[-1]
    assert float(last["start"]) + float(last["duration"]) == pytest.approx(21 / 30, abs=1e-5)
    streamer("replay", "r.mcap", "--export", "replayed").assert_success()
    assert read_directory(tmp_path / "replayed") == read_directory(tmp_path / "out")
