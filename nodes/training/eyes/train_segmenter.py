"""Trains the network of `EyeSegmenter`."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from streamer.core.arrays import Floats, Image, as_image

from ...datasets.augmentation import sample_log_uniform
from ...datasets.faces.augmentation import perturb_eyes, simulate_webcam
from ...datasets.faces.dataset import FaceDataset, FaceSample, FaceSampler
from ...datasets.faces.labels import EyeLabel, render_disc, render_opening
from ...eyes.results import MIN_OPENNESS
from ...eyes.segmenter import CROP_SIZE, MAP_COUNT, TYPICAL_EYE_WIDTH_PX, get_segmenter_crops
from ..layers import EncoderDecoder, Network
from ..loop import Sample, collate_batch, compute_pooled_ious, initialise_training, train_network
from ..onnx_export import export_onnx

BATCH_SIZE = 32
HUMAN_FRACTION = 0.3
HUMAN_LOSS_WEIGHTS = (1.0, 0.3, 1.0)
TEACHER_LOSS_WEIGHTS = (0.2, 0.5, 0.4)
"""The weights of the outline, aperture and iris maps."""

_COLUMNS = np.arange(CROP_SIZE[0], dtype=float)
_ROWS = np.arange(CROP_SIZE[1], dtype=float)[:, None]


class SegmenterNetwork(Network):
    def __init__(self) -> None:
        super().__init__()
        self.body = EncoderDecoder((16, 32), (1, 2, 4), MAP_COUNT)
        self.visibility = nn.Sequential(
            nn.AvgPool2d((4, 5), stride=3), nn.Flatten(), nn.Linear(32 * 2 * 4, 1), nn.Flatten(0)
        )

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        maps, features = self.body(crops)
        return maps, self.visibility(features)

    def forward_export(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        maps, visibility = self(crops)
        return maps.sigmoid(), visibility.sigmoid()


def train_segmenter(dataset: FaceDataset, output_path: Path, *, step_count: int, seed: int, thread_count: int) -> str:
    """Write the model to `output_path`, and return its development score."""
    rng = initialise_training(seed, thread_count)
    network = SegmenterNetwork()
    samples = _generate_samples(dataset.training, HUMAN_FRACTION, rng)
    train_network(network, _compute_loss, samples, step_count=step_count, batch_size=BATCH_SIZE)

    samples = _generate_samples(dataset.development, 1.0, np.random.default_rng(0))
    crops, target_maps, loss_weights, _ = collate_batch(samples, min(step_count, 500) * 2)
    onnx.save(export_onnx(network, crops[:2], ["maps", "in_view"]), output_path)
    is_open = loss_weights[:, -1] > 0
    with torch.no_grad():
        outline, _, disc = compute_pooled_ious(network.forward_export(crops)[0][is_open], target_maps[is_open])
    return f"Development: the IoU is {outline:.3f} for the whole eye and {disc:.3f} for the iris disc."


def _generate_samples(faces: list[FaceSample], human_fraction: float, rng: Generator) -> Iterator[Sample]:
    sampler = FaceSampler(faces, human_fraction=human_fraction, precise_only=True)
    while True:
        distance = rng.uniform(40, 110) if rng.random() < 0.85 else sample_log_uniform(rng, 18, 40)
        view, visibility = simulate_webcam(sampler.sample_face(rng), rng, eye_distance_px=distance, extent=(2.0, 0.66))
        sigma = 0.013 if rng.random() < 0.8 else 0.03
        crops = get_segmenter_crops(perturb_eyes(view.eyes, rng, common_sigma=sigma, per_eye_sigma=sigma))
        for eye, crop, visible in zip(view.label, crops, visibility, strict=True):
            label = eye.transform_to_crop(crop)
            weights = np.array(HUMAN_LOSS_WEIGHTS if view.human_labelled else TEACHER_LOSS_WEIGHTS, np.float32)
            weights[-1] *= label.aperture_height > MIN_OPENNESS * TYPICAL_EYE_WIDTH_PX
            pixels, maps = crop.extract_pixels(view.image), _render_target_maps(label)
            if view.human_labelled and rng.random() < 0.6:
                pixels, maps = _deform_sample(pixels, maps, rng)
            yield pixels, maps, weights * np.float32(visible), np.float32(visible)


def _deform_sample(pixels: Image, maps: Floats, rng: Generator) -> tuple[Image, Floats]:
    """Apply one random warp to both, so that the network does not overfit the few human-labelled eyes."""
    x, y = _COLUMNS / _COLUMNS.mean() - 1, _ROWS / _ROWS.mean() - 1
    a = rng.normal(size=7)
    source_x = _COLUMNS + a[0] * y + 2.5 * a[1] * x * abs(x) + 1.5 * a[2] * x * x
    source_y = _ROWS + 2 * a[3] * x + 3 * a[4] * x * x + y * (a[5] + 3 * a[6] * x)
    sources = source_x.astype(np.float32), source_y.astype(np.float32)
    warped = cv2.remap(pixels, *sources, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return as_image(warped), np.array([cv2.remap(channel, *sources, cv2.INTER_LINEAR) for channel in maps])


def _render_target_maps(eye: EyeLabel) -> Floats:
    """Return each pixel's coverage by the outline, the aperture and the iris disc."""
    disc = render_disc(eye.raw_iris_centre, eye.iris_radius, CROP_SIZE)
    return np.array([render_opening(eye.outline, CROP_SIZE), render_opening(eye.aperture, CROP_SIZE), disc])


def _compute_loss(maps: Tensor, visibility: Tensor, target_maps: Tensor, weights: Tensor, is_visible: Tensor) -> Tensor:
    map_losses = cross_entropy(maps, target_maps, reduction="none").mean((2, 3))
    return (map_losses * weights).sum(1).mean() + 0.05 * cross_entropy(visibility, is_visible)
