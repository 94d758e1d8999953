"""Trains the network of `EyeLocator`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import smooth_l1_loss

from streamer.core.arrays import Image

from ...common.geometry import Crop, as_xy
from ...datasets.augmentation import add_occluder, degrade_image, sample_log_uniform
from ...datasets.backgrounds import FALSE_EYES, generate_background
from ...datasets.faces.augmentation import perturb_eyes, simulate_webcam
from ...datasets.faces.dataset import FaceDataset, FaceSample, FaceSampler
from ...eyes.geometry import EyePair
from ...eyes.locator import CROP_SIZE, CROP_WIDTH, get_locator_crop
from ..layers import Network, VotingHead, create_conv_block, create_locator_features, standardise_crops
from ..loop import Sample, collate_batch, initialise_training, train_network
from ..onnx_export import export_onnx

BATCH_SIZE = 64
EYE_DISTANCE_RANGE_PX = (10, 56)
CROP_EYE_DISTANCE_PX = CROP_SIZE[0] / CROP_WIDTH


class LocatorNetwork(Network):
    def __init__(self) -> None:
        super().__init__()
        self.features = create_locator_features()
        self.votes = VotingHead(40, CROP_SIZE)  # train_pose.py finds this layer in the ONNX file by name.
        self.is_face = nn.Sequential(
            create_conv_block(40, 32, stride=2), nn.Flatten(), nn.Linear(8 * self.votes.cell_count, 1), nn.Flatten(0)
        )

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(standardise_crops(crops).unsqueeze(1))
        return self.votes(features), self.is_face(features)

    def forward_export(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        centres, is_face = self(crops)
        return centres, is_face.sigmoid()


def train_locator(dataset: FaceDataset, output_path: Path, *, step_count: int, seed: int, thread_count: int) -> str:
    """Write the model to `output_path`, and return its development score."""
    rng = initialise_training(seed, thread_count)
    network = LocatorNetwork()
    samples = _generate_samples(dataset.training, rng)
    train_network(network, _compute_loss, samples, step_count=step_count, batch_size=BATCH_SIZE)

    samples = _generate_samples(dataset.development, np.random.default_rng(0))
    crops, target_centres, is_face = collate_batch(samples, min(step_count, 500) * 8)
    onnx.save(export_onnx(network, crops[:2], ["centres", "is_face"]), output_path)
    with torch.no_grad():
        centres, confidence = network.forward_export(crops)
    error = (centres - target_centres).norm(dim=2).amax(1)[is_face > 0].median() / CROP_EYE_DISTANCE_PX
    error_rate = ((confidence - is_face).abs() > 0.5).float().mean()
    return f"Development: the worse eye's median error is {error:.3f} eye distances; {error_rate:.1%} misclassified."


def _generate_samples(faces: list[FaceSample], rng: Generator) -> Iterator[Sample]:
    """Rendering a view costs more than training on a crop, so each view provides several crops."""
    sampler = FaceSampler(faces, human_fraction=0.06, precise_only=False)
    while True:
        for _ in range(3):
            view = _render_view(sampler.sample_face(rng), rng)
            for sigma in (0.02, 0.05, 0.13):
                estimate = perturb_eyes(view.eyes, rng, common_sigma=sigma, per_eye_sigma=sigma * 0.8)
                yield _create_sample(view.image, estimate, view.eyes)
            yield _create_sample(view.image, _sample_false_position(view.eyes, rng), None)
        face = sampler.sample_face(rng)
        yield from _generate_negatives(face.image, _sample_false_position(face.eyes, rng), rng)
        yield from _generate_negatives(generate_background(rng), FALSE_EYES, rng)


def _generate_negatives(image: Image, position: EyePair, rng: Generator) -> Iterator[Sample]:
    """Negatives are downscaled and degraded like the positives, so that blur is no cue for a face."""
    distance = sample_log_uniform(rng, *EYE_DISTANCE_RANGE_PX)
    size = round(3 * distance), round(2.4 * distance)
    crop = Crop(get_locator_crop(position).centre, position.axis / distance, size)
    pixels = degrade_image(crop.extract_pixels(image), rng)
    position = EyePair(crop.from_frame(position.right), crop.from_frame(position.left))
    for sigma in (0.0, 0.1, 0.1):
        yield _create_sample(pixels, perturb_eyes(position, rng, common_sigma=sigma, per_eye_sigma=sigma), None)


def _render_view(face: FaceSample, rng: Generator) -> FaceSample:
    distance = sample_log_uniform(rng, *EYE_DISTANCE_RANGE_PX)
    view, _ = simulate_webcam(face, rng, eye_distance_px=distance, extent=(3.0, 2.4), offset_y=0.25)
    if rng.random() < 0.2:  # A hand, a cup or another head, which leaves at least one eye visible.
        centre = view.eyes.midpoint + distance * rng.uniform(1, 1.4) * np.exp(1j * rng.uniform(-np.pi, np.pi))
        add_occluder(view.image, centre, distance * rng.uniform(0.3, 0.8), rng)
    return view


def _sample_false_position(eyes: EyePair, rng: Generator) -> EyePair:
    """Return a position on or near the face that is far from `eyes`, much too small, or upside down."""
    while True:
        roll = rng.uniform(-np.pi, np.pi) if rng.random() < 0.5 else rng.normal(0, 0.3)
        half_axis = eyes.axis / 2 * sample_log_uniform(rng, 0.2, 1.2) * np.exp(1j * roll)
        midpoint = eyes.midpoint + eyes.axis * complex(rng.uniform(-1.3, 1.3), rng.uniform(-0.8, 1.4))
        position = EyePair(midpoint - half_axis, midpoint + half_axis)
        if position.compute_error(eyes) > 0.75:
            return position


def _create_sample(image: Image, estimate: EyePair, true_eyes: EyePair | None) -> Sample:
    crop, eyes = get_locator_crop(estimate), true_eyes or estimate
    centres = as_xy(crop.from_frame(np.array([eyes.right, eyes.left])))
    return crop.extract_grey_pixels(image), centres, np.float32(true_eyes is not None)


def _compute_loss(centres: Tensor, logits: Tensor, target_centres: Tensor, is_face: Tensor) -> Tensor:
    position_loss = smooth_l1_loss(centres, target_centres, reduction="none", beta=0.2).mean((1, 2))
    # A false positive is worse than missing a face for one frame.
    return (position_loss * is_face).mean() + cross_entropy(logits, is_face, weight=4 - 3 * is_face)
