"""The close-up methods, on synthetic eyes with known measures, and on a photograph."""

import json

import cv2
import numpy as np
import pytest
from skimage import data, filters
from typer.testing import CliRunner

from streamer.core.errors import StreamerError
from streamer.nodes.common.geometry import Crop, Pyramid
from streamer.nodes.datasets.augmentation import add_lens
from streamer.nodes.datasets.closeups.dataset import trace_closeup
from streamer.nodes.eyes import weight_paths
from streamer.nodes.eyes.closeup import baselines
from streamer.nodes.eyes.closeup.baselines import UNetSegmenter
from streamer.nodes.eyes.closeup.segmenter import CloseupSegmenter
from streamer.nodes.eyes.messages import Eyes
from streamer.nodes.eyes.results import IRIS, SCLERA, FaceEyes
from streamer.nodes.training.closeup import commands

from support import read_csv_rows

IRIS_RADIUS = 0.21
IRIS_OFFSET = -0.06j
"""In eye widths from the midpoint of the corners, like every measure of the synthetic eye."""


def render_eye(size=(400, 240), position=200 + 130j, axis=240, *, pupil=0.08, opening=1.0, skin=(120, 145, 195)):
    """Return the image and its mask."""
    points = ((np.arange(size[0]) + 1j * np.arange(size[1])[:, None] - position) / axis).astype(np.complex64)
    arch, iris_distance = 1 - 4 * points.real**2, abs(points - IRIS_OFFSET)
    upper, lower = (0.13 - 0.36 * opening) * arch, 0.13 * arch
    inside = (arch > 0) & (upper < points.imag) & (points.imag < lower)
    mask = (inside * (SCLERA + (iris_distance < IRIS_RADIUS))).astype(np.uint8)
    image = np.full((*mask.shape, 3), skin, np.uint8)
    image[(arch > -0.2) & (abs(points.imag + 0.3 * arch + 0.06) < 0.012)] = (90, 110, 155)
    image[(arch > 0) & (upper - 0.04 < points.imag) & (points.imag < lower + 0.015)] = (40, 45, 60)
    image[mask == SCLERA] = (220, 220, 228)
    image[mask == IRIS] = (50, 70, 105)
    image[inside & (iris_distance < pupil)] = 20
    return cv2.GaussianBlur(image, (0, 0), abs(axis) / 200), mask


def render_mask(eye, image):
    return Eyes(frame_size=image.shape[1::-1], faces=(FaceEyes(0, (eye,)),)).mask()


def compute_iou(actual, expected, label):
    return ((actual == label) & (expected == label)).sum() / ((actual == label) | (expected == label)).sum()


@pytest.fixture(scope="module")
def closeup():
    return CloseupSegmenter()


@pytest.mark.parametrize(
    ("size", "position", "axis"),
    [
        ((64, 48), 32 + 26j, 44),
        ((400, 240), 200 + 130j, 390),
        ((640, 480), 130 + 380j, 165),
        ((270, 480), 150 + 90j, 150),
        ((400, 300), 200 + 150j, 200 + 80j),
        ((2250, 1350), 1250 + 700j, 1300),
    ],
    ids=["tiny", "filling", "in a corner", "upright", "tilted", "huge"],
)
def test_an_eye_is_segmented_at_any_size_and_position(closeup, size, position, axis):
    image, expected_mask = render_eye(size, position, axis)
    eye = closeup.segment(image)
    assert (eye.state, eye.side) == ("open", None)
    assert abs(complex(*eye.iris_centre) - position - IRIS_OFFSET * axis) < 0.03 * abs(axis)
    assert eye.iris_radius == pytest.approx(IRIS_RADIUS * abs(axis), rel=0.1)
    assert compute_iou(render_mask(eye, image), expected_mask, IRIS) > 0.8
    assert compute_iou(render_mask(eye, image), expected_mask, SCLERA) > 0.6


@pytest.mark.parametrize("iris", [203.5 + 101.3j, 246.6 + 103.7j])
@pytest.mark.parametrize("grey", [False, True])
def test_either_eye_of_a_photograph_is_located(closeup, face_scene, iris, grey):
    crop = Crop(iris + 3 - 2j, 0.15, (300, 200))
    image = crop.extract_pixels(cv2.cvtColor(face_scene.photo, cv2.COLOR_BGR2GRAY) if grey else face_scene.photo)
    assert abs(crop.to_frame(complex(*closeup.segment(image).iris_centre)) - iris) < 1.5


def test_the_iris_is_segmented_behind_spectacles(closeup):
    scores = []
    for seed in range(8):
        image, expected_mask = render_eye(axis=160)
        add_lens(image, 200 + 120j, 160, np.random.default_rng(seed))
        scores.append(compute_iou(render_mask(closeup.segment(image), image), expected_mask, IRIS))
    assert np.median(scores) > 0.8


def test_openness_falls_until_the_eye_is_closed():
    closeup = CloseupSegmenter()  # In a still, this drawing of a closed eye is only an arc, as an ear's fold is.
    wide, narrow, closed = (closeup.track(render_eye(opening=opening)[0]) for opening in (1, 0.7, 0))
    assert wide.openness > narrow.openness > closed.openness
    assert (closed.state, closed.iris_centre, closed.pupil_diameter, closed.mask.size) == ("closed", None, None, 0)


def test_tracking_keeps_a_blinking_eye_and_drops_an_absent_one():
    closeup, frames = CloseupSegmenter(), [render_eye(opening=opening)[0] for opening in (1, 0, 1)]
    frames[1] = cv2.GaussianBlur(frames[1], (0, 0), 7)
    assert [closeup.track(frame).state for frame in frames] == ["open", "closed", "open"]
    assert closeup.track(np.full_like(frames[0], 128)) is None


def test_an_image_without_an_eye_gives_none(closeup, face_scene):
    noise = np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype=np.uint8)
    mouth, flat = face_scene.photo[128:168, 194:254], np.full((80, 100), 140, np.uint8)
    for image in (noise, mouth, flat, flat[:1, :1], flat[:1], flat[:, :1], data.brick(), data.text()):
        assert closeup.segment(image) is None


@pytest.mark.parametrize("radius", [0.045, 0.08, 0.13])
def test_the_pupil_diameter_is_measured(closeup, radius):
    image, _ = render_eye(pupil=radius)
    cv2.circle(image, (208, 108), 3, (255, 255, 255), cv2.FILLED)
    assert closeup.segment(image).pupil_diameter == pytest.approx(2 * radius * 240, rel=0.08)


def test_an_indistinct_pupil_has_no_diameter(closeup):
    plain, small = render_eye(pupil=0)[0], render_eye((64, 48), 32 + 26j, 44)[0]
    noisy = (plain + np.random.default_rng(0).normal(0, 8, plain.shape)).clip(0, 255).astype(np.uint8)
    assert [closeup.segment(image).pupil_diameter for image in (plain, noisy, small)] == [None] * 3


def test_pyramid_extraction_matches_direct_extraction():
    image, crop = render_eye((801, 483), 400 + 250j, 500)[0], Crop(390.3 + 241.7j, 9 + 2j, (80, 48))
    assert cv2.absdiff(Pyramid(image).extract_crop(crop), crop.extract_pixels(image)).mean() < 0.5


def test_the_unet_segments_iris_and_sclera():
    image, expected_mask = render_eye((900, 600), 500 + 300j, 600)
    actual = render_mask(UNetSegmenter().segment_image(image), image)
    assert compute_iou(actual, expected_mask, IRIS) > 0.7 and compute_iou(actual, expected_mask, SCLERA) > 0.5


@pytest.mark.parametrize("method", ["otsu", "laplacian", "canny", "roberts"])
def test_the_classical_methods_find_a_clear_sclera(method):
    image, expected_mask = render_eye(skin=(70, 90, 130))
    eye = baselines.segment_classically(image, method)
    assert compute_iou(render_mask(eye, image), expected_mask, SCLERA) > 0.7
    assert eye.iris_centre is None and eye.openness is None
    assert baselines.segment_classically(np.full((50, 70), 90, np.uint8), method) is None


def test_without_selection_otsu_labels_pale_skin_as_sclera():
    assert baselines.segment_classically(render_eye()[0], "otsu", select=False).mask.mean() > 0.5


def test_roberts_cross_agrees_with_scikit_image():
    grey = data.camera()[100:160, 200:280]
    assert baselines.compute_roberts_cross(grey) == pytest.approx(filters.roberts(grey) * 255, abs=1e-3)


@pytest.mark.parametrize("graph", ["closeup", "closeup-canny"])
def test_the_graphs_export_masks_and_measures(streamer, tmp_path, graph):
    (tmp_path / "in").mkdir()
    image, expected_mask = render_eye()
    cv2.imwrite(str(tmp_path / "in/eye.png"), image)
    cv2.imwrite(str(tmp_path / "in/blank.png"), np.full((60, 80), 128, np.uint8))
    streamer("run", graph, "--source", "in", "--export", "out").assert_success()
    (row,) = read_csv_rows(tmp_path / "out/eyes.csv")
    assert bool(row["pupil_diameter"]) == (graph == "closeup")
    assert compute_iou(cv2.imread(str(tmp_path / "out/masks/eye.png"), -1), expected_mask, SCLERA) > 0.6
    assert not cv2.imread(str(tmp_path / "out/masks/blank.png"), -1).any()


def test_the_wrong_weights_are_rejected():
    with pytest.raises(StreamerError, match="streamer train unet"):
        UNetSegmenter(weight_paths.CLOSEUP)


@pytest.mark.parametrize("labels", [(SCLERA, IRIS), (SCLERA,)])
def test_a_mask_is_traced_with_or_without_its_iris(labels):
    image, mask = render_eye()
    sample = trace_closeup(image, mask * np.isin(mask, labels), needs_iris=True)
    (eye,), scale = sample.eyes, image.shape[1] / sample.image.shape[1]
    assert eye.iris_radius * scale == pytest.approx(IRIS_RADIUS * 240, rel=0.05)
    assert eye.outline[0, [0, -1]] * scale == pytest.approx([80 + 130j, 320 + 130j], abs=8)
    assert sample.regions[..., 1].any() == (IRIS in labels)


def run_training(*arguments):
    for module in ("torch", "onnxscript"):
        pytest.importorskip(module, reason="needs the train extra")
    return CliRunner().invoke(commands.app, list(map(str, arguments)), catch_exceptions=False).output


def write_dataset(directory, pairs):
    for index, pair in enumerate(pairs):
        for part, pixels in zip(("images", "masks"), pair, strict=True):
            (directory / part).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(directory / part / f"{index}.png"), pixels)
    return directory


def test_the_closeup_network_trains_on_masks_and_loads_by_setting(streamer, tmp_path):
    dataset = write_dataset(tmp_path / "custom", [render_eye(opening=opening) for opening in (1, 0.9, 0)])
    assert "iris" in run_training("closeup", "--data", dataset, "--steps", 2, "--out", tmp_path / "custom.onnx")
    streamer(
        "run", "closeup", "--source=custom/images", "--set=eyes.closeup=custom.onnx", "--view=none"
    ).assert_success()


@pytest.mark.slow
def test_the_unet_trains_on_sclera_polygons_alone(tmp_path):
    image, mask = render_eye()
    cv2.imwrite(str(tmp_path / "eye.png"), image)
    outlines = cv2.findContours((mask == SCLERA).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    shapes = [
        {"name": "polygon", "all_points_x": x, "all_points_y": y} for x, y in (o[:, 0].T.tolist() for o in outlines)
    ]
    regions = [{"shape_attributes": shape, "region_attributes": {"class": "Sclera"}} for shape in shapes]
    (tmp_path / "via.json").write_text(json.dumps({"eye.png1": {"filename": "eye.png", "regions": regions}}))
    report = run_training("unet", "--data", tmp_path, "--steps", 2, "--filters", 2, "--out", tmp_path / "custom.onnx")
    assert "for the sclera." in report
    UNetSegmenter(tmp_path / "custom.onnx").segment_image(image)


@pytest.mark.slow
def test_training_rejects_whole_faces(tmp_path):
    face = [np.hstack([part, part]) for part in render_eye((500, 240))]
    with pytest.raises(StreamerError, match="close-up of one open eye"):
        run_training("closeup", "--data", write_dataset(tmp_path / "custom", [face]), "--out", tmp_path / "custom.onnx")
