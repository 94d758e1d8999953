import csv
import json
import os
import sys
from importlib.util import find_spec

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from streamer.core.errors import StreamerError
from streamer.nodes.common.geometry import as_points
from streamer.nodes.datasets.catalog import list_image_records
from streamer.nodes.datasets.faces.dataset import load_face_dataset
from streamer.nodes.datasets.labelled.masks import Region, rasterise_regions
from streamer.nodes.eyes import weight_paths
from streamer.nodes.eyes.geometry import EyePair
from streamer.nodes.eyes.locator import EyeLocator
from streamer.nodes.eyes.tracker import EyeTracker
from streamer.nodes.face.detector import FaceDetector
from streamer.nodes.training import options
from streamer.nodes.training.eyes import commands

from support.portraits import create_teacher_points

HEAD_PLACEMENT = (160 + 140j, 1.6)

requires_torch = pytest.mark.skipif(not all(map(find_spec, ("torch", "onnxscript"))), reason="needs the train extra")


def run_train(*arguments):
    CliRunner().invoke(commands.app, list(map(str, arguments)), catch_exceptions=False)


def write_dataset(directory, subjects, image):
    directory.mkdir(parents=True)
    cv2.imwrite(str(directory / "face.png"), image)
    rows = [json.dumps({"image": "face.png", "subject": subject}) for subject in subjects]
    (directory / "labels.jsonl").write_text("\n".join(rows))


@pytest.fixture
def data_arguments(tmp_path, face_scene):
    """The options for a data set of one image, labelled by a stub of MediaPipe's interpreter."""
    write_dataset(tmp_path / "data" / "custom", ["astronaut"], face_scene.render_frame(HEAD_PLACEMENT, size=(320, 320)))
    eyes = list(map(create_teacher_points, face_scene.get_iris_centres(*HEAD_PLACEMENT), (1, -1), strict=False))
    teacher = tmp_path / "teacher"
    teacher.write_text(f"#!/bin/sh\necho '{json.dumps([eyes, eyes])}'\n")
    teacher.chmod(0o700)
    run_train("label", "--data", tmp_path / "data", "--mediapipe", teacher, "--out", tmp_path / "labels.json")
    return ["--data", tmp_path / "data", "--labels", tmp_path / "labels.json"]


@pytest.fixture
def labelled_directory(tmp_path, face_scene):
    """Two faces with valid masks, one whose mask lacks an eye, and a corrupt image file."""
    regions = []
    for iris in face_scene.get_iris_centres(*HEAD_PLACEMENT):
        upper, lower = as_points(np.array(create_teacher_points(iris, 1)[:18])).reshape(2, -1)
        rim = iris + 6 * np.exp(1j * np.linspace(0, 2 * np.pi, 60))
        regions += [Region("eye", (*upper, *lower[::-1])), Region("iris", tuple(rim))]
    for directory in ("images", "masks"):
        (tmp_path / "labelled" / directory).mkdir(parents=True)
    for name, image_regions in {"a": regions, "b": regions, "wink": regions[:2], "damaged": regions}.items():
        cv2.imwrite(
            str(tmp_path / f"labelled/images/{name}.png"), face_scene.render_frame(HEAD_PLACEMENT, size=(320, 320))
        )
        cv2.imwrite(str(tmp_path / f"labelled/masks/{name}.png"), rasterise_regions(image_regions, (320, 320)))
    (tmp_path / "labelled/images/damaged.png").write_text("not an image")
    return tmp_path / "labelled"


def test_masks_are_traced_and_unusable_images_are_logged(labelled_directory, face_scene, caplog):
    dataset = load_face_dataset(labelled_directory)
    assert (len(dataset.training), len(dataset.development)) == (1, 1)
    assert "wink.png: expected 2 eyes in the mask, got 1" in caplog.text and "damaged.png: it is damaged" in caplog.text
    for eye, iris, towards_nose in zip(
        dataset.training[0].label, face_scene.get_iris_centres(*HEAD_PLACEMENT), (1, -1), strict=True
    ):
        assert abs(eye.iris_centre - iris) < 0.4 and abs(eye.iris_radius - 6) < 0.4
        outer, top, inner = eye.outline[0, [0, 8, -1]] - iris
        assert np.allclose([outer, top, inner], [-14 * towards_nose, -5j, 14 * towards_nose], atol=1.5)


def test_a_sclera_only_directory_is_rejected(labelled_directory):
    for path in (labelled_directory / "masks").iterdir():
        cv2.imwrite(str(path), cv2.inRange(cv2.imread(str(path), 0), 1, 1))
    with pytest.raises(StreamerError, match="sclera only"):
        load_face_dataset(labelled_directory)


def test_held_out_subjects_are_in_no_listed_split(tmp_path, face_scene):
    subjects_by_dataset = {
        "london": ["004", "006"],
        "fairface": ["val_7"],
        "3dsk": ["a"],
        "bioid": ["b"],
        "canada": ["003f"],
    }
    for name, subjects in subjects_by_dataset.items():
        write_dataset(tmp_path / name, subjects, face_scene.photo[:8, :8])
    assert [record.name for record in list_image_records(tmp_path, "training")] == ["canada/face.png"]
    assert [record.name for record in list_image_records(tmp_path, "development")] == ["london/face.png"]


@pytest.mark.slow
def test_boxes_and_landmarks_train_deterministically_and_load(tmp_path, data_arguments, face_scene):
    for name in ("first", "second"):
        run_train("boxes", *data_arguments, "--samples", 30, "--out", tmp_path / f"{name}.json")
        run_train("landmarks", *data_arguments, "--samples", 30, "--trees", 2, "--out", tmp_path / f"{name}.dat")
    for suffix in ("json", "dat"):
        assert (tmp_path / f"first.{suffix}").read_bytes() == (tmp_path / f"second.{suffix}").read_bytes()
    tracker = EyeTracker(box_weights=tmp_path / "first.json", landmark_weights=tmp_path / "first.dat")
    assert len(tracker.find(face_scene.photo)) == 1


def test_boxes_and_landmarks_trained_on_masks_run_in_a_graph(tmp_path, labelled_directory, face_scene, streamer):
    run_train("boxes", "--data", labelled_directory, "--samples", 30, "--out", tmp_path / "custom.json")
    run_train(
        "landmarks", "--data", labelled_directory, "--samples", 30, "--trees", 2, "--out", tmp_path / "custom.dat"
    )
    settings = ["--set", "tracker.boxes=custom.json", "--set", "tracker.landmarks=custom.dat"]
    streamer(
        "run", "eyes", "--source", labelled_directory / "images/a.png", "--export", "out", *settings
    ).assert_success()
    with (tmp_path / "out" / "eyes.csv").open() as table:
        iris_centres = [complex(float(row["iris_x"]), float(row["iris_y"])) for row in csv.DictReader(table)]
    assert np.allclose(np.sort(iris_centres), face_scene.get_iris_centres(*HEAD_PLACEMENT), atol=3)


@requires_torch
def test_networks_trained_on_masks_run_in_a_graph(tmp_path, labelled_directory, streamer):
    for network in ("locator", "segmenter"):
        run_train(network, "--data", labelled_directory, "--steps", 2, "--out", tmp_path / f"{network}.onnx")
        assert os.fsencode(sys.prefix) not in (tmp_path / f"{network}.onnx").read_bytes()
    settings = ["--set", "tracker.locator=locator.onnx", "--set", "eyes.segmenter=segmenter.onnx"]
    streamer(
        "run", "eyes", "--source", labelled_directory / "images/a.png", "--export", "out", *settings
    ).assert_success()


def test_an_existing_output_file_is_not_overwritten(tmp_path, data_arguments):
    (tmp_path / "custom.json").write_text("existing")
    with pytest.raises(StreamerError, match="already exists"):
        run_train("boxes", *data_arguments, "--out", tmp_path / "custom.json")
    assert (tmp_path / "custom.json").read_text() == "existing"


def test_a_missing_extra_raises_an_error_with_the_install_command(tmp_path, data_arguments, monkeypatch):
    monkeypatch.setattr(options, "find_spec", lambda name: None)
    with pytest.raises(StreamerError, match=r"pip install '\.\[train\]'"):
        run_train("segmenter", *data_arguments, "--out", tmp_path / "custom.onnx")


@pytest.mark.parametrize("interpreter", ["no-such-python", "false"])
def test_a_failing_teacher_raises_an_error_and_leaves_no_file(tmp_path, data_arguments, interpreter):
    with pytest.raises(StreamerError, match="--mediapipe"):
        run_train("label", *data_arguments[:2], "--mediapipe", interpreter, "--out", tmp_path / "out" / "labels.json")
    assert not list((tmp_path / "out").iterdir())


@pytest.fixture
def pose_arguments(tmp_path, face_scene):
    """The options for two steps on a data set of one image, whose teacher label includes a pose."""
    (tmp_path / "custom").mkdir()
    cv2.imwrite(str(tmp_path / "custom" / "face.png"), face_scene.photo)
    (tmp_path / "custom" / "labels.jsonl").write_text(json.dumps({"image": "face.png", "subject": "astronaut"}))
    x = np.linspace(-1, 1, 9)
    eye = np.r_[9 * x - 3j * (1 - x**2), 9 * x + 3j * (1 - x**2), 0, 4, -4j, -4, 4j]
    points = face_scene.IRIS_CENTRES[:, None] + [eye, -eye.conjugate()]
    row = {"points": np.dstack([points.real, points.imag]).tolist(), "disagreement": 0, "pose": [3, -5]}
    (tmp_path / "labels.json").write_text(json.dumps({"custom/face.png": row}))
    return ["--data", tmp_path, "--labels", tmp_path / "labels.json", "--steps", 2]


@pytest.mark.slow
@requires_torch
def test_a_detector_trains_and_accepts_images_of_any_size(tmp_path, pose_arguments, face_scene):
    run_train("detector", *pose_arguments, "--out", tmp_path / "detector.onnx")
    detector = FaceDetector(tmp_path / "detector.onnx", min_score=-1)
    assert detector.detect_faces(face_scene.photo)
    assert detector.detect_faces(face_scene.photo[:201, :333, 0])


@pytest.mark.slow
@requires_torch
def test_adding_a_pose_head_does_not_change_the_eye_positions(tmp_path, pose_arguments, face_scene):
    import onnx

    original_path, pose_path = tmp_path / "original_path.onnx", tmp_path / "pose_path.onnx"
    onnx.utils.extract_model(weight_paths.LOCATOR, original_path, ["crops"], ["centres", "is_face"])
    run_train("pose", *pose_arguments, "--locator", original_path, "--out", pose_path)
    before, after = (
        EyeLocator(path).refine_position(face_scene.photo, EyePair(*face_scene.IRIS_CENTRES))
        for path in (original_path, pose_path)
    )
    assert before.pose is None
    assert after.pose is not None
    assert after.eyes.compute_error(before.eyes) < 1e-4
    with pytest.raises(StreamerError, match="Cannot add a pose"):
        run_train("pose", *pose_arguments, "--locator", pose_path, "--out", tmp_path / "twice.onnx")
