"""Adds a head for yaw and pitch to a trained locator. The locator's other outputs do not change."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.random import Generator
from rich.progress import track
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from streamer.core.arrays import Floats, Image
from streamer.core.errors import StreamerError

from ...common.geometry import Crop
from ...datasets.augmentation import degrade_image, sample_log_uniform
from ...datasets.catalog import ImageRecord
from ...datasets.faces.augmentation import augment_face, perturb_eyes
from ...datasets.faces.dataset import FaceSample
from ...datasets.faces.labels import FaceLabel
from ...datasets.faces.teacher import read_label_file
from ...eyes.locator import EyeLocator, get_locator_crop
from ..layers import Network, create_conv_block
from ..loop import Sample, initialise_training, train_network
from ..onnx_export import export_onnx
from .train_locator import EYE_DISTANCE_RANGE_PX

BATCH_SIZE = 64
MAX_VIEWS_PER_IMAGE = 12
"""The views' features are cached in memory, since the locator is frozen."""
FRONTAL_PATTERN = "london/*_front.*"
"""Images of subjects who face the camera. Their mean pitch defines 0."""
POSE_SCALE_DEGREES = 20


@dataclass(frozen=True)
class _PoseSample:
    record: ImageRecord
    label: FaceLabel
    pose: Floats
    """Yaw and pitch, in degrees."""


class PoseHead(Network):
    """Predicts yaw and pitch from the locator's features, at a twentieth of their cost."""

    def __init__(self, channels: int, rows: int, columns: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            create_conv_block(channels, 32, stride=2), nn.Flatten(), nn.Linear(8 * rows * columns, 2)
        )

    def forward(self, features: Tensor) -> tuple[Tensor]:
        return (self.layers(features) * POSE_SCALE_DEGREES,)


class _Backbone:
    """A locator's ONNX model, with the input of its voting head as an extra output."""

    def __init__(self, path: Path) -> None:
        self.crop_size = EyeLocator(path).crop_size  # Raises a descriptive error if the file is not a locator.
        self._model = onnx.load(path)
        graph = self._model.graph
        voting_nodes = [node for node in graph.node if "network.votes.weight" in node.input]
        if not voting_nodes or len(graph.output) != 2:
            raise StreamerError(f"Cannot add a pose to {path}. Set --locator to a file from `streamer train locator`.")
        self._feature_name = voting_nodes[0].input[0]
        graph.output.extend(value for value in graph.value_info if value.name == self._feature_name)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(self._model.SerializeToString(), options)

    def extract_features(self, crops: list[Image]) -> Floats:
        return np.asarray(self._session.run([self._feature_name], {"crops": np.array(crops)})[0])

    def attach_head(self, head: onnx.ModelProto) -> onnx.ModelProto:
        head = onnx.compose.add_prefix(head, "pose.")
        return onnx.compose.merge_models(self._model, head, [(self._feature_name, head.graph.input[0].name)])


def train_pose(
    data_directory: Path,
    labels_path: Path,
    locator_path: Path,
    output_path: Path,
    *,
    step_count: int,
    seed: int,
    thread_count: int,
) -> str:
    """Write the locator with its new head to `output_path`, and return its development score."""
    rng = initialise_training(seed, thread_count)
    backbone = _Backbone(locator_path)
    training, development = _load_pose_samples(data_directory, labels_path)
    view_count = min(1 + step_count * BATCH_SIZE // len(training), MAX_VIEWS_PER_IMAGE)
    features, poses = _extract_features(training, backbone, view_count, rng)
    head = PoseHead(*features.shape[1:])
    samples = _shuffle_samples(features, poses, rng)
    train_network(head, _compute_loss, samples, step_count=step_count, batch_size=BATCH_SIZE)

    features, poses = _extract_features(development, backbone, view_count, np.random.default_rng(0))
    inputs = torch.from_numpy(features).float()
    onnx.save(backbone.attach_head(export_onnx(head, inputs[[0, 0]], ["turn"])), output_path)
    with torch.no_grad():
        yaw, pitch = abs(head(inputs)[0].numpy() - poses).mean(axis=0)
    return f"Development: the mean difference from the teacher is {yaw:.1f} degrees in yaw and {pitch:.1f} in pitch."


def _load_pose_samples(data_directory: Path, labels_path: Path) -> tuple[list[_PoseSample], list[_PoseSample]]:
    """Return the training and the development samples. If there are none of the latter, return the former twice."""
    training, development = (
        [
            _PoseSample(row.record, row.prediction.label, pose)
            for row in rows
            if (pose := row.prediction.pose) is not None
        ]
        for rows in read_label_file(data_directory, labels_path)
    )
    if not training:
        raise StreamerError(f"{labels_path} contains no head pose. Run `streamer train label` on {data_directory}.")
    frontal_poses = [sample.pose for sample in training if fnmatchcase(sample.record.name, FRONTAL_PATTERN)]
    # Symmetry already defines a yaw of 0.
    bias = np.array([0, np.mean(frontal_poses, axis=0)[1] if frontal_poses else 0], np.float32)
    training, development = (
        [replace(sample, pose=sample.pose - bias) for sample in samples] for samples in (training, development)
    )
    return training, development or training


def _extract_features(
    samples: list[_PoseSample], backbone: _Backbone, view_count: int, rng: Generator
) -> tuple[Floats, Floats]:
    """Return the locator's features, and the yaw and pitch, for `view_count` webcam views of each sample."""
    features, poses = [], []
    for sample in track(samples, "Extracting features"):
        face = FaceSample(sample.record.read_image(), sample.label, human_labelled=False, precise=False)
        face = _crop_face(face, EYE_DISTANCE_RANGE_PX[1])
        mirror_flags = rng.random(view_count) < 0.5
        crops = [_render_view(face, mirrored, backbone.crop_size, rng) for mirrored in mirror_flags]
        features.append(backbone.extract_features(crops).astype(np.float16))
        poses += [sample.pose * (-1 if mirrored else 1, 1) for mirrored in mirror_flags]
    return np.concatenate(features), np.array(poses, np.float32)


def _crop_face(face: FaceSample, eye_distance_px: float, *, mirrored: bool = False) -> FaceSample:
    """Crop to the locator's field of view plus a margin."""
    eyes, size = face.eyes, (round(2.8 * eye_distance_px), round(3.4 * eye_distance_px))
    return face.transform_to_crop(Crop(get_locator_crop(eyes).centre, eyes.axis / eye_distance_px, size, mirrored))


def _render_view(face: FaceSample, mirrored: bool, crop_size: tuple[int, int], rng: Generator) -> Image:
    distance = sample_log_uniform(rng, 1.5 * EYE_DISTANCE_RANGE_PX[0], EYE_DISTANCE_RANGE_PX[1])
    view, _ = augment_face(_crop_face(face, distance, mirrored=mirrored), rng)
    estimate = perturb_eyes(view.eyes, rng, common_sigma=0.03, per_eye_sigma=0.02)
    return get_locator_crop(estimate, crop_size).extract_grey_pixels(degrade_image(view.image, rng, 0.7))


def _shuffle_samples(features: Floats, poses: Floats, rng: Generator) -> Iterator[Sample]:
    while True:
        for index in rng.permutation(len(features)):
            yield features[index].astype(np.float32), poses[index]


def _compute_loss(poses: Tensor, target_poses: Tensor) -> Tensor:
    return smooth_l1_loss(poses, target_poses, beta=3) / POSE_SCALE_DEGREES
