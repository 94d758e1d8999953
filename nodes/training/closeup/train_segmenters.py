"""Trains the two networks of `eyes.closeup`: the default segmenter and the U-Net baseline."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from ...datasets.closeups.augmentation import (
    render_target_maps,
    sample_centred_view,
    sample_negative_view,
    sample_unaligned_view,
)
from ...datasets.closeups.dataset import CloseupDataset, CloseupSampler, get_eye_ellipse
from ...eyes.closeup.baselines import UNET_MAP_COUNT
from ...eyes.closeup.crops import EYE_WIDTH_PX
from ...eyes.closeup.segmenter import MAP_COUNT
from ...eyes.results import MIN_OPENNESS
from ..layers import EncoderDecoder, Network, create_conv_block, standardise_crops
from ..loop import Sample, collate_batch, compute_pooled_ious, initialise_training, train_network
from ..onnx_export import export_onnx

BATCH_SIZE = 24
CENTRED_FRACTION, UNALIGNED_FRACTION = 0.6, 0.3
"""The remaining views are negatives."""
HUMAN_LOSS_WEIGHTS = (0.4, 2.0, 0.3, 1.0)
TEACHER_LOSS_WEIGHTS = (0.4, 0.25, 0.5, 0.4)
SEARCH_LOSS_WEIGHTS = (1.0, 0.1, 0.1, 0.1)
"""The weights of the ellipse, outline, aperture and iris maps."""

UNET_BATCH_SIZE = 16
UNET_NEGATIVE_FRACTION = 0.04
UNET_MIN_WIDTH_FRACTION = 0.22
"""The minimum eye width, relative to the image width."""


class _SigmoidNetwork(Network):
    def forward_export(self, crops: Tensor) -> tuple[Tensor]:
        return (self(crops)[0].sigmoid(),)


class CloseupNetwork(_SigmoidNetwork):
    """An encoder-decoder at strides 2, 4 and 8. The receptive field at stride 8 covers the whole crop."""

    def __init__(self) -> None:
        super().__init__()
        self.body = EncoderDecoder((16, 32, 48), (1, 2, 1), MAP_COUNT)

    def forward(self, crops: Tensor) -> tuple[Tensor]:
        return (self.body(crops)[0],)


def train_closeup(dataset: CloseupDataset, output_path: Path, *, step_count: int, seed: int, thread_count: int) -> str:
    """Write the model to `output_path`, and return its development score."""
    rng = initialise_training(seed, thread_count)
    network = CloseupNetwork()
    samples = _generate_samples(dataset.training, CENTRED_FRACTION, rng)
    train_network(network, _compute_loss, samples, step_count=step_count, batch_size=BATCH_SIZE)

    samples = _generate_samples(dataset.development, 1.0, np.random.default_rng(0))
    crops, target_maps, loss_weights = collate_batch(samples, min(step_count, 300) * 2)
    onnx.save(export_onnx(network, crops[:2], ["maps"]), output_path)
    is_open = loss_weights[:, -1] > 0
    with torch.no_grad():
        _, outline, _, disc = compute_pooled_ious(network.forward_export(crops)[0][is_open], target_maps[is_open])
    return f"Development: the IoU is {outline:.3f} for the whole eye and {disc:.3f} for the iris disc."


def _generate_samples(sample_closeup: CloseupSampler, centred_fraction: float, rng: Generator) -> Iterator[Sample]:
    while True:
        closeup, selector = replace(sample_closeup(rng), regions=None), rng.random()
        if selector < centred_fraction:
            view = sample_centred_view(closeup, rng)
            weights = HUMAN_LOSS_WEIGHTS if view.human_labelled else TEACHER_LOSS_WEIGHTS
        else:
            has_eye = selector < centred_fraction + UNALIGNED_FRACTION
            view = sample_unaligned_view(closeup, rng) if has_eye else sample_negative_view(closeup, rng)
            weights = SEARCH_LOSS_WEIGHTS
        is_open = all(
            eye.transform_to_crop(get_eye_ellipse(eye).get_crop()).aperture_height > MIN_OPENNESS * EYE_WIDTH_PX
            for eye in view.eyes[:1]
        )
        yield view.image, render_target_maps(view), np.array([*weights[:-1], weights[-1] * is_open], np.float32)


def _compute_loss(maps: Tensor, target_maps: Tensor, loss_weights: Tensor) -> Tensor:
    return (cross_entropy(maps, target_maps, reduction="none").mean((2, 3)) * loss_weights).sum(1).mean()


class UNet(_SigmoidNetwork):
    """The U-Net of Maheshan et al., who use a `filter_count` of 16. Batch normalisation is added, to train faster."""

    def __init__(self, filter_count: int) -> None:
        super().__init__()
        widths = [filter_count << level for level in range(5)]
        self.down = nn.ModuleList(_create_unet_block(*pair, dropout=0.1) for pair in pairwise([3, *widths]))
        decoder_widths = list(pairwise(reversed(widths)))
        self.upsample = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, stride=2) for pair in decoder_widths)
        self.up = nn.ModuleList(_create_unet_block(*pair, dropout=0.2) for pair in decoder_widths)
        self.maps = nn.Conv2d(filter_count, UNET_MAP_COUNT, 1)

    def forward(self, crops: Tensor) -> tuple[Tensor]:
        first_block, *other_blocks = self.down
        skips = [first_block(standardise_crops(crops).permute(0, 3, 1, 2))]
        for block in other_blocks:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2)))
        features = skips.pop()
        for upsample, block in zip(self.upsample, self.up, strict=True):
            features = block(torch.cat([upsample(features), skips.pop()], 1))
        return (self.maps(features),)


def _create_unet_block(in_channels: int, channels: int, *, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        create_conv_block(in_channels, channels), nn.Dropout(dropout), create_conv_block(channels, channels)
    )


def train_unet(
    dataset: CloseupDataset, output_path: Path, *, filter_count: int, step_count: int, seed: int, thread_count: int
) -> str:
    """Write the model to `output_path`, and return its development score."""
    rng = initialise_training(seed, thread_count)
    network = UNet(filter_count)
    samples = _generate_unet_samples(dataset.training, rng)
    train_network(network, cross_entropy, samples, step_count=step_count, batch_size=UNET_BATCH_SIZE)

    samples = _generate_unet_samples(dataset.development, np.random.default_rng(0))
    crops, target_maps = collate_batch(samples, min(step_count, 200) * 2)
    onnx.save(export_onnx(network, crops[:2], ["maps"]), output_path)
    with torch.no_grad():
        sclera, iris = compute_pooled_ious(network.forward_export(crops)[0], target_maps)
    iris_text = f" and {iris:.3f} for the iris" if target_maps[:, 1].any() else ""
    return f"Development: the IoU is {sclera:.3f} for the sclera{iris_text}."


def _generate_unet_samples(sample_closeup: CloseupSampler, rng: Generator) -> Iterator[Sample]:
    """Yield images with their sclera and iris maps."""
    while True:
        closeup, has_eye = sample_closeup(rng), rng.random() >= UNET_NEGATIVE_FRACTION
        view = (
            sample_unaligned_view(closeup, rng, UNET_MIN_WIDTH_FRACTION)
            if has_eye
            else sample_negative_view(closeup, rng)
        )
        if view.regions is not None:
            yield view.image, np.asarray(view.regions.transpose(2, 0, 1) / 255, np.float32)
        else:
            _, outline, _, disc = render_target_maps(view)
            yield view.image, np.array([outline * (1 - disc), outline * disc])
