"""Trains the CNN face detector."""

import cmath
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import smooth_l1_loss

from ...common.geometry import CELL_PX, compute_cell_centres
from ...datasets.faces.dataset import FaceDataset, FaceSample
from ...datasets.faces.scene_generator import SCENE_SIDE_PX, SceneGenerator
from ...eyes.geometry import EyePair
from ...face.backends import CNN_MAP_COUNT, REFERENCE_FACE_PX
from ..layers import DetectorNetwork
from ..loop import Sample, collate_batch, initialise_training, replay_samples, train_network
from ..onnx_export import export_onnx

BATCH_SIZE = 32
BOX_WIDTH, BOX_OFFSET_Y = 2.41, 0.535
"""The mean box of HOG's frontal template: its width, and its centre's distance below the eyes, in eye distances."""
POSITIVE_WIDTHS_PX = (13, 32)
"""Slightly more than an octave, so that every face is in this range at some pyramid level."""
IGNORE_WIDTHS_PX = (9, 48)
POSITIVE_RADIUS_PX, IGNORE_RADIUS_PX = 5.7, 11
"""Between the centres of a cell and a face. Every face has a cell within the positive radius.

A cell within the ignore ranges but outside the positive ones has no classification loss.
"""

_CENTRES = compute_cell_centres(np.arange(SCENE_SIDE_PX // CELL_PX))
_CELLS = _CENTRES + 1j * _CENTRES[:, None]


def train_detector(dataset: FaceDataset, output_path: Path, *, step_count: int, seed: int, thread_count: int) -> str:
    """Write the model to `output_path`, and return its development score."""
    rng = initialise_training(seed, thread_count)
    network = DetectorNetwork(CNN_MAP_COUNT)
    samples = replay_samples(_generate_samples(dataset.training, rng), rng, total_count=step_count * BATCH_SIZE)
    train_network(network, compute_detector_loss, samples, step_count=step_count, batch_size=BATCH_SIZE)

    samples = _generate_samples(dataset.development, np.random.default_rng(0))
    scenes, targets, is_near = collate_batch(samples, min(step_count, 500) * 4)
    onnx.save(export_onnx(network, scenes[:2], ["maps"], dynamic_size=True), output_path)
    with torch.no_grad():
        predictions = (network(scenes)[0][:, 0] > 0).float()
    recall, false_positive_rate = predictions[targets[:, 0] > 0].mean(), predictions[~is_near].mean()
    return f"Development: per cell, the recall is {recall:.1%} and the false positive rate {false_positive_rate:.3%}."


def _generate_samples(faces: list[FaceSample], rng: Generator) -> Iterator[Sample]:
    generator, max_x = SceneGenerator(faces, rng), SCENE_SIDE_PX - 1
    while True:
        scene, eye_pairs = generator.generate_scene()
        yield generator.simulate_camera(scene), *_encode_targets(eye_pairs)
        mirrored = [EyePair(max_x - eyes.left.conjugate(), max_x - eyes.right.conjugate()) for eyes in eye_pairs]
        yield generator.simulate_camera(scene[:, ::-1].copy()), *_encode_targets(mirrored)


def _encode_targets(eye_pairs: list[EyePair]) -> Sample:
    """Return the target maps, of which the first marks the positive cells, and the mask of cells near a face."""
    maps, is_near = np.zeros((CNN_MAP_COUNT, *_CELLS.shape), np.float32), np.zeros(_CELLS.shape, bool)
    for eyes in eye_pairs:
        width = BOX_WIDTH * eyes.distance
        if not IGNORE_WIDTHS_PX[0] < width < IGNORE_WIDTHS_PX[1]:
            continue
        offsets = eyes.midpoint + 1j * BOX_OFFSET_Y * eyes.axis - _CELLS
        mask = abs(offsets) < IGNORE_RADIUS_PX
        is_near |= mask
        offsets = offsets[mask]
        maps[0, mask] = (abs(offsets) < POSITIVE_RADIUS_PX) & (POSITIVE_WIDTHS_PX[0] < width < POSITIVE_WIDTHS_PX[1])
        maps[1:3, mask] = offsets.real / CELL_PX, offsets.imag / CELL_PX
        maps[3:, mask] = [math.log(width / REFERENCE_FACE_PX)], [cmath.phase(eyes.axis)]
    return maps, is_near


def compute_detector_loss(maps: Tensor, targets: Tensor, is_near: Tensor) -> Tensor:
    is_positive = targets[:, 0]
    # Negatives count double, since a real frame has far more background than these scenes.
    class_loss = cross_entropy(maps[:, 0], is_positive, weight=is_positive + 2 * ~is_near, reduction="sum")
    box_loss = smooth_l1_loss(maps[:, 1:], targets[:, 1:], reduction="none", beta=0.05).sum(1)
    return (class_loss + 2 * (box_loss * (is_positive + 0.25 * is_near)).sum()) / (4 * len(maps))
