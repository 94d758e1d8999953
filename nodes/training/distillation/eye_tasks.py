"""The batches and losses of the networks that see one eye."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from ...datasets.views import EYE_VIEW_CENTRE
from ...eyes import pupil, segmenter
from ...eyes.closeup import crops as closeup
from ...eyes.geometry import EYE_WIDTH
from ...eyes.shape import NOISE_FLOOR
from .augmentation import Crops, Sampler, clip_to_frames, create_grid, degrade_images, draw_occluders, render_blobs
from .banks import Bank, Mixture, draw_batch
from .jobs import Batch
from .networks import OFFSET_SCALE_PX, split_vectors

OUTLINE, APERTURE, IRIS, PUPIL, GAZE = range(5)
MAP_LOSS_WEIGHTS = (10, 8, 10, 10)
MIN_IRIS_OPENNESS = 0.06
"""A narrower gap shows too little to place the iris or the gaze."""
GAZE_ERROR_UNIT, IRIS_ERROR_UNIT = math.radians(4), 0.015
"""Typical errors: of the line of sight, and of the iris's centre in eye widths."""


@dataclass(frozen=True)
class EyeFraming:
    size: tuple[int, int]
    eye_width_px: float
    centre_above_eye: float
    """In eye widths."""
    jitter: float
    """The typical error of a crop's position in eye widths, of its scale's logarithm, and of its angle."""
    max_blur_px: float
    is_closeup: bool = False
    """A close-up is aligned with the eye's corners, is of either eye, and has the eye's ellipse as its first map."""


@dataclass(frozen=True, kw_only=True)
class _EyeTargets:
    maps: Tensor
    ellipses: Tensor | None
    visibility: Tensor
    line_of_sight: Tensor
    centre: Tensor
    axis: Tensor
    weights: Tensor


TEACHER_FRAMING = EyeFraming((96, 64), 52, 0.05, 0.05, 2.6)
SEGMENTER_FRAMING = EyeFraming(
    segmenter.CROP_SIZE, segmenter.TYPICAL_EYE_WIDTH_PX, segmenter.CROP_CENTRE_ABOVE_EYES / EYE_WIDTH, 0.04, 1.7
)
CLOSEUP_FRAMING = EyeFraming(closeup.CROP_SIZE, closeup.EYE_WIDTH_PX, closeup.CENTRE_OFFSET, 0.03, 2.0, True)


def draw_eye_batch(mixture: Mixture, batch_size: int, framing: EyeFraming) -> Batch:
    batch = draw_batch(mixture, batch_size)
    random = Sampler(batch_size, batch["pixels"].device)
    axes = batch["corner_axis"] if framing.is_closeup else batch["nominal_width"] + 0j
    spread = framing.jitter * (1 + 1.5 * random.draw_flags(0.2))
    centres = batch["centre"] + axes * (random.draw_offsets(1) * spread - 1j * framing.centre_above_eye)
    steps = (
        axes
        / framing.eye_width_px
        * torch.polar((random.draw_normal(1.3) * spread).exp(), random.draw_normal(1.2) * spread)
    )
    crops = Crops(centres, steps, framing.size, random.draw_flags(0.5 * framing.is_closeup))
    planes, ellipses = crops.extract_pixels(batch["pixels"]), _render_ellipses(batch, crops)
    images, visibility = _occlude_eyes(planes[:, :3], ellipses, batch, crops, random)
    images = degrade_images(images, random, framing.max_blur_px)
    if framing.is_closeup:  # An eye camera often cuts off the corners.
        images = _clip_randomly(images, framing.eye_width_px * complex(0.4, 0.27), 0.2, random)

    maps = planes[:, 3:] / 255
    is_open = maps[:, APERTURE].sum(1).amax(1) > MIN_IRIS_OPENNESS * framing.eye_width_px
    weights = batch["weights"] * visibility[:, None]
    weights[:, IRIS:] *= is_open[:, None]
    targets = _EyeTargets(
        maps=maps,
        ellipses=ellipses * visibility[:, None, None] if framing.is_closeup else None,
        visibility=visibility,
        line_of_sight=crops.convert_vectors(batch["line_of_sight"]) * steps.abs(),
        centre=crops.convert_points(batch["centre"]) / OFFSET_SCALE_PX,
        axis=batch["corner_axis"] / steps / framing.eye_width_px - 1,
        weights=weights,
    )
    return Batch(images.permute(0, 2, 3, 1), partial(_compute_eye_loss, targets, framing.eye_width_px))


def _compute_eye_loss(targets: _EyeTargets, eye_width_px: float, logits: Tensor, values: Tensor) -> Tensor:
    (sight, centre, axis), weights = split_vectors(values), targets.weights.T
    loss = 0.3 * cross_entropy(values[:, 0], targets.visibility, reduction="none")
    if targets.ellipses is None:
        loss = loss + weights[OUTLINE] * _compute_lengths(axis - targets.axis)
    else:
        loss, logits = loss + 3 * _compute_map_loss(logits[:, 0], targets.ellipses), logits[:, 1:]
    for index, (predicted, expected) in enumerate(zip(logits.unbind(1), targets.maps.unbind(1), strict=False)):
        loss = loss + MAP_LOSS_WEIGHTS[index] * weights[index] * _compute_map_loss(predicted, expected)
    gaze_errors = _compute_lengths(sight - targets.line_of_sight)
    loss = loss + 3 * weights[GAZE] * gaze_errors + 0.6 * weights[OUTLINE] * _compute_lengths(centre - targets.centre)

    iris_offsets = _compute_centroids(logits[:, IRIS].detach().sigmoid()) - _compute_centroids(targets.maps[:, IRIS])
    errors = (gaze_errors.detach() / GAZE_ERROR_UNIT + iris_offsets.abs() / eye_width_px / IRIS_ERROR_UNIT) / 2
    return (loss + 0.05 * weights[GAZE] * _compute_error_loss(values[:, 7], errors)).mean()


def draw_search_batch(mixture: Mixture, batch_size: int) -> Batch:
    """The ellipse of an eye anywhere in the crop, from a sixth of its width to more than all of it."""
    batch = draw_batch(mixture, batch_size)
    random, (width, height) = Sampler(batch_size, batch["pixels"].device), closeup.CROP_SIZE
    # A view of a large eye has too little context to show it small.
    min_width = (batch["nominal_width"] * 0.36).clamp(max=0.8 * width)
    widths = min_width * (1.55 * width / min_width) ** random.draw_uniform(0, 1)
    offsets = torch.complex(random.draw_normal(0.16) * width, random.draw_normal(0.2) * height)
    is_aligned = random.draw_flags(0.4)
    widths = torch.where(is_aligned, closeup.EYE_WIDTH_PX * random.draw_normal(0.13).exp(), widths)
    steps = batch["corner_axis"] * torch.polar(1 / widths, random.draw_normal(0.25) * (1 - 0.6 * is_aligned))
    centres = batch["centre"] + steps * offsets * (1 - 0.75 * is_aligned)
    crops = Crops(centres, steps, closeup.CROP_SIZE, random.draw_flags(0.5))
    ellipses = _render_ellipses(batch, crops)
    images, visibility = _occlude_eyes(crops.extract_pixels(batch["pixels"][:, :3]), ellipses, batch, crops, random)
    images = _clip_randomly(degrade_images(images, random, 2.0), complex(22, 15), 0.15, random)
    targets = (ellipses * visibility[:, None, None])[:, None]
    return Batch(images.permute(0, 2, 3, 1), lambda logits: 10 * cross_entropy(logits, targets))


def draw_pupil_batch(mixture: Mixture, batch_size: int) -> Batch:
    batch = draw_batch(mixture, batch_size)
    random, discs = Sampler(batch_size, batch["pixels"].device), batch["pixels"][:, 3 + IRIS] / 255
    radii = 0.25 * batch["nominal_width"] * random.draw_normal(0.12).exp()
    centres = EYE_VIEW_CENTRE + _compute_centroids(discs) + radii * random.draw_offsets(0.12)
    steps = torch.polar(radii / pupil.IRIS_RADIUS_PX, random.draw_normal(0.2))
    planes = Crops(centres, steps, pupil.CROP_SIZE, random.draw_flags(0.5)).extract_pixels(batch["pixels"])
    maps = planes[:, 3 + PUPIL] / 255
    is_visible = batch["visibility"] * ((maps * planes[:, 3 + APERTURE] / 255).sum((1, 2)) > 0.2 * maps.sum((1, 2)))
    images = degrade_images(planes[:, :3], random, 2.2)
    return Batch(images.permute(0, 2, 3, 1), partial(_compute_pupil_loss, maps, is_visible))


def _compute_pupil_loss(targets: Tensor, is_visible: Tensor, logits: Tensor, log_errors: Tensor) -> Tensor:
    logits = logits[:, 0]
    areas, true_areas = logits.sigmoid().sum((1, 2)) + 1, targets.sum((1, 2)) + 1
    errors = torch.where(is_visible > 0, (areas / true_areas).log().abs() / 2, 1)
    # Dividing by the rim's length gives small and large pupils the same weight.
    loss = is_visible * (_compute_map_loss(logits, targets) * 100 / true_areas.clamp(min=20).sqrt() + errors)
    return (loss + 0.05 * _compute_error_loss(log_errors, errors.detach())).mean()


def _render_ellipses(batch: Bank, crops: Crops) -> Tensor:
    """As `EyeEllipse.render_map`."""
    axes = batch["corner_axis"][:, None, None]
    aligned = (crops.get_positions() - batch["centre"][:, None, None]) / axes + 1j * closeup.CENTRE_OFFSET
    radii = torch.hypot(aligned.real, aligned.imag / closeup.ELLIPSE_ASPECT)
    return ((0.5 - radii) * (axes / crops.steps[:, None, None]).abs() * closeup.ELLIPSE_ASPECT + 0.5).clamp(0, 1)


def _occlude_eyes(
    images: Tensor, ellipses: Tensor, batch: Bank, crops: Crops, random: Sampler
) -> tuple[Tensor, Tensor]:
    """Add hands, frames and strands of hair. Also return each eye's visibility."""
    widths = batch["nominal_width"]
    radii = torch.complex(random.draw_log_uniform(0.4, 2), random.draw_log_uniform(0.015, 1.2)) * widths
    centres = batch["centre"] + widths * random.draw_offsets(0.55)
    coverage = render_blobs(crops.get_positions(), centres, radii, random.draw_uniform(0, math.pi), random)
    coverage = coverage * random.draw_flags(0.14, 1, 1, 1)
    is_hidden = (coverage[:, 0] * ellipses).sum((1, 2)) > 0.45 * ellipses.sum((1, 2))
    return draw_occluders(images, coverage, random), batch["visibility"] * ~is_hidden


def _clip_randomly(images: Tensor, min_extent: complex, probability: float, random: Sampler) -> Tensor:
    scales = random.draw_uniform(1, 1.8, 2, 2) + 10 * random.draw_flags(1 - probability, 1, 1)
    extents = torch.complex(scales[..., 0] * min_extent.real, scales[..., 1] * min_extent.imag)
    return clip_to_frames(images, -extents[:, 0], extents[:, 1])


def _compute_map_loss(logits: Tensor, targets: Tensor) -> Tensor:
    return cross_entropy(logits, targets, reduction="none").mean((1, 2))


def _compute_lengths(vectors: Tensor) -> Tensor:
    """Smooth at 0, where the gradient of a length is undefined."""
    return (torch.view_as_real(vectors).square().sum(-1) + 1e-5).sqrt()


def _compute_centroids(maps: Tensor) -> Tensor:
    """Return offsets from the maps' centres."""
    weights = maps * (maps > NOISE_FLOOR)
    return (weights * create_grid(maps.shape[2], maps.shape[1], maps.device)).sum((1, 2)) / (weights.sum((1, 2)) + 1e-3)


def _compute_error_loss(log_errors: Tensor, errors: Tensor) -> Tensor:
    """The negative log-likelihood of an exponential distribution, which is least at the mean error."""
    return errors.clamp(max=10) * (-log_errors).clamp(max=6).exp() + log_errors
