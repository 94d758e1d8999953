"""The batched crops against the product's, and the whole procedure at a tiny scale."""

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner

from streamer.core.errors import StreamerError
from streamer.nodes.common.geometry import Crop
from streamer.nodes.datasets.renders.head_model import load_head_model
from streamer.nodes.eyes.closeup.segmenter import CloseupSegmenter
from streamer.nodes.eyes.geometry import EyePair
from streamer.nodes.eyes.locator import EyeLocator, get_locator_crop
from streamer.nodes.eyes.segmenter import EyeSegmenter
from streamer.nodes.face.detector import FaceDetector

from support.portraits import create_portrait

torch = pytest.importorskip("torch", reason="needs the train extra")
pytest.importorskip("onnxscript", reason="needs the train extra")

from safetensors.torch import save_file  # noqa: E402

from streamer.nodes.training.distillation import commands, face_tasks, networks  # noqa: E402
from streamer.nodes.training.distillation.augmentation import Crops, Sampler, degrade_images  # noqa: E402
from streamer.nodes.training.distillation.pipeline import distil_students  # noqa: E402
from streamer.nodes.training.distillation.stages import Teachers  # noqa: E402

pytestmark = pytest.mark.slow


def as_batch(value):
    return torch.tensor([value], dtype=torch.bool if isinstance(value, bool) else torch.complex64)


@pytest.mark.parametrize("mirrored", [False, True])
def test_batched_crops_equal_the_products(face_scene, mirrored):
    crop = Crop(220.3 + 110.6j, 0.9 + 0.4j, (56, 28), mirrored)
    crops = Crops(as_batch(crop.centre), as_batch(crop.step), crop.size, as_batch(mirrored))
    pixels = crops.extract_pixels(torch.from_numpy(face_scene.photo).permute(2, 0, 1)[None], oversampling=1)
    assert abs(pixels[0].permute(1, 2, 0).numpy() - crop.extract_pixels(face_scene.photo)).mean() < 0.5
    offset = crops.convert_points(as_batch(230 + 100j)).item()
    assert offset + 27.5 + 13.5j == pytest.approx(crop.from_frame(230 + 100j), abs=1e-3)


def test_the_locator_trains_on_the_crop_that_it_is_given():
    eyes, framing = EyePair(100 + 50j, 140 + 60j), face_tasks.LOCATOR_FRAMING
    crops = framing.get_crops(as_batch(eyes.midpoint), as_batch(eyes.axis), as_batch(False))
    expected = get_locator_crop(eyes, framing.size)
    assert (crops.centres.item(), crops.steps.item()) == pytest.approx((expected.centre, expected.step), abs=1e-3)


def test_degradation_does_not_move_an_image(face_scene):
    torch.manual_seed(0)
    grey = cv2.cvtColor(face_scene.photo[70:134, 190:254], cv2.COLOR_BGR2GRAY).astype(np.float32)
    degraded = degrade_images(torch.from_numpy(grey).expand(64, 1, -1, -1), Sampler(64, torch.device("cpu")), 2.0)
    assert degraded.min() >= 0 and degraded.max() <= 255
    assert cv2.phaseCorrelate(grey, degraded.mean((0, 1)).numpy())[0] == pytest.approx((0, 0), abs=0.05)


def test_the_students_load_in_the_product(data_directory, face_scene, tmp_path):
    model = load_head_model(data_directory / "eyes/ict-face-model/model.npz")
    inputs = model, [create_portrait(data_directory, face_scene)], [], None, tmp_path
    lines = list(distil_students(*inputs, view_count=15, seconds=0.01, batch_size=4, seed=0, process_count=1))
    assert not any("nan" in line for line in lines)
    FaceDetector(tmp_path / "detector.onnx")
    EyeLocator(tmp_path / "locator.onnx")
    EyeSegmenter(tmp_path / "segmenter.onnx")
    CloseupSegmenter(tmp_path / "closeup.onnx")


def test_the_large_teachers_load_their_backbone(tmp_path):
    trunk = networks.ResNetTrunk()
    save_file(trunk.state_dict(), tmp_path / "backbone.safetensors")
    teachers = Teachers.from_backbone(tmp_path / "backbone.safetensors")
    assert torch.equal(teachers.face.trunk.conv1.weight, trunk.conv1.weight)
    assert teachers.eye(torch.zeros(2, 64, 96, 3))[0].shape == (2, 4, 64, 96)
    assert teachers.face(torch.zeros(2, 112, 112))[0].shape == (2, 2, 2)
    with pytest.raises(StreamerError, match="ResNet-18"):
        Teachers.from_backbone(tmp_path / "missing.safetensors")


def test_existing_models_are_never_overwritten(tmp_path):
    (tmp_path / "locator.onnx").touch()
    arguments = [f"--{name}={tmp_path}" for name in ("data", "labels", "out")]
    with pytest.raises(StreamerError, match="not empty"):
        CliRunner().invoke(commands.app, arguments, catch_exceptions=False)
