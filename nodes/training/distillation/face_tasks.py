"""The batches and losses of the networks that see a face."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import smooth_l1_loss

from ...common.geometry import CELL_PX
from ...datasets.views import EYE_VIEW_CENTRE, FACE_VIEW_CENTRE, FACE_VIEW_EYE_DISTANCE_PX
from ...eyes import locator
from ...face.backends import REFERENCE_FACE_PX
from ..eyes import train_detector as detector
from .augmentation import (
    Crops,
    Sampler,
    clip_to_frames,
    create_grid,
    degrade_images,
    draw_occluders,
    mirror_vectors,
    render_blobs,
)
from .banks import Bank, Mixture, draw_batch
from .jobs import Batch


@dataclass(frozen=True)
class FaceFraming:
    size: tuple[int, int]
    eye_distance_px: float
    centre_below_eyes: float
    """In eye distances."""
    max_blur_px: float

    def get_crops(self, midpoints: Tensor, axes: Tensor, mirrored: Tensor) -> Crops:
        return Crops(midpoints + 1j * self.centre_below_eyes * axes, axes / self.eye_distance_px, self.size, mirrored)


TEACHER_FRAMING = FaceFraming((112, 112), 33, 0.4, 2.0)
LOCATOR_FRAMING = FaceFraming(
    (64, 64), 64 / locator.CROP_WIDTH, locator.CROP_WIDTH / 2 - locator.CROP_TOP_ABOVE_EYES, 1.7
)
SCENE_SIDE_PX = 56
CLUTTER_FRACTION, MISPLACED_FRACTION = 0.14, 0.12


def draw_face_batch(mixture: Mixture, clutter: Bank, batch_size: int, framing: FaceFraming) -> Batch:
    batch = draw_batch(mixture, batch_size)
    random, distance = Sampler(batch_size, batch["pixels"].device), FACE_VIEW_EYE_DISTANCE_PX
    spread = random.draw_log_uniform(0.012, 0.22)
    offsets = random.draw_offsets(1) * spread
    axes = torch.polar((random.draw_normal(1.1) * spread).exp(), random.draw_normal(1.3) * spread)
    # A crop that is far off, much too small, or turned over must not confirm the face.
    is_misplaced = random.draw_flags(MISPLACED_FRACTION)
    false_offsets = random.draw_offsets(1.0) * random.draw_flags(0.7)
    false_angles = torch.where(
        random.draw_flags(0.6), random.draw_uniform(1.3, 2 * math.pi - 1.3), random.draw_normal(0.3)
    )
    false_axes = torch.polar(random.draw_uniform(0.25, 1.3), false_angles)
    offsets, axes = torch.where(is_misplaced, false_offsets, offsets), torch.where(is_misplaced, false_axes, axes)
    errors = torch.maximum((offsets + (axes - 1) / 2).abs(), (offsets - (axes - 1) / 2).abs()) / axes.abs().clamp(max=1)
    crops = framing.get_crops(FACE_VIEW_CENTRE + distance * offsets, distance * axes, random.draw_flags(0.5))

    has_face = random.draw_flags(1 - CLUTTER_FRACTION)
    images = degrade_images(_compose_scenes(batch, crops, clutter, has_face, random), random, framing.max_blur_px)
    midpoints = crops.convert_points(FACE_VIEW_CENTRE + 0 * offsets)
    # Frames that cut the face, down to a strip with only the eyes.
    extents = random.draw_uniform(0, 1, 2, 2) ** 2 + 10 * random.draw_flags(0.5, 2, 2) * random.draw_flags(0.6, 1, 1)
    extents = torch.complex(extents[..., 0] + 0.7, extents[..., 1] + 0.22) * framing.eye_distance_px
    extents = extents * (1 + 20 * random.draw_flags(0.85, 1))
    images = clip_to_frames(images, midpoints - extents[:, 0], midpoints + extents[:, 1])

    half_axes = crops.convert_vectors(distance / 2 + 0 * offsets) * torch.where(crops.mirrored, -1, 1)
    targets = torch.stack([midpoints - half_axes, midpoints + half_axes], 1) + (complex(*framing.size) - 1 - 1j) / 2
    is_face, is_negative = has_face & (errors < 0.6), ~has_face | (errors > 0.8)
    true_points, true_poses = map(torch.view_as_real, (targets, mirror_vectors(batch["pose"], crops.mirrored)))

    def compute_loss(points: Tensor, logits: Tensor, poses: Tensor) -> Tensor:
        position_loss = smooth_l1_loss(points, true_points, reduction="none", beta=0.2).mean((1, 2))
        pose_loss = smooth_l1_loss(poses, true_poses, reduction="none", beta=1.0).sum(1) * batch["pose_weight"]
        # A false positive is worse than missing a face for one frame.
        class_loss = cross_entropy(logits, is_face.float(), weight=is_face + 4.0 * is_negative)
        return ((position_loss * 27 / framing.eye_distance_px + 0.1 * pose_loss) * is_face).mean() + 2 * class_loss

    return Batch(images[:, 0], compute_loss)


def draw_detector_batch(mixture: Mixture, clutter: Bank, batch_size: int) -> Batch:
    batch = draw_batch(mixture, batch_size)
    random, size = Sampler(batch_size, batch["pixels"].device), (SCENE_SIDE_PX, SCENE_SIDE_PX)
    widths = torch.where(random.draw_flags(0.94), random.draw_log_uniform(12, 35), random.draw_log_uniform(48, 160))
    rolls = torch.where(random.draw_flags(0.55), random.draw_normal(0.2), random.draw_uniform(-1.1, 1.1))
    is_overturned = random.draw_flags(0.02)
    rolls = torch.where(is_overturned, random.draw_uniform(1.55, 2 * math.pi - 1.55), rolls)
    steps = torch.polar(detector.BOX_WIDTH * FACE_VIEW_EYE_DISTANCE_PX / widths, -rolls)
    box_centre = FACE_VIEW_CENTRE + 1j * detector.BOX_OFFSET_Y * FACE_VIEW_EYE_DISTANCE_PX
    shifts = torch.view_as_complex(random.draw_uniform(-0.25, 0.25, 2)) * SCENE_SIDE_PX
    crops = Crops(box_centre - steps * shifts, steps, size, random.draw_flags(0.5))
    has_face = random.draw_flags(0.93)
    scenes = _compose_scenes(batch, crops, clutter, has_face, random, 3)
    # The detector sees a reduced frame, in which most of the camera's blur and noise has averaged out.
    images = scenes.lerp(degrade_images(scenes, random, 0.7), random.draw_uniform(0, 1, 1, 1, 1)).clamp(0, 255).round()

    cells = create_grid(SCENE_SIDE_PX // CELL_PX, SCENE_SIDE_PX // CELL_PX, random.device) * CELL_PX
    offsets = crops.convert_vectors(steps * shifts)[:, None, None] - cells
    is_counted = has_face & ~is_overturned & (widths < detector.IGNORE_WIDTHS_PX[1])
    is_near = (offsets.abs() < detector.IGNORE_RADIUS_PX) & is_counted[:, None, None]
    is_in_range = (widths > detector.POSITIVE_WIDTHS_PX[0]) & (widths < detector.POSITIVE_WIDTHS_PX[1])
    is_positive = is_near & (offsets.abs() < detector.POSITIVE_RADIUS_PX) & is_in_range[:, None, None]
    log_widths, rolls = (widths / REFERENCE_FACE_PX).log(), torch.where(crops.mirrored, -rolls, rolls)
    planes = (
        is_positive.float(),
        offsets.real / CELL_PX,
        offsets.imag / CELL_PX,
        log_widths[:, None, None],
        rolls[:, None, None],
    )
    targets = torch.stack([plane.expand(is_near.shape) for plane in planes], 1)
    return Batch(images[:, 0], partial(detector.compute_detector_loss, targets=targets, is_near=is_near))


def _compose_scenes(
    batch: Bank, crops: Crops, clutter: Bank, has_face: Tensor, random: Sampler, oversampling: int = 2
) -> Tensor:
    """Put each face, often masked or partly covered, over clutter. Without a face, other clutter fills its outline."""
    steps = torch.polar(random.draw_log_uniform(45, 280) / crops.size[0], random.draw_normal(0.15))
    patches = Crops(EYE_VIEW_CENTRE + random.draw_offsets(12), steps, crops.size, random.draw_flags(0.5))
    green = clutter["pixels"][:, 1:2][torch.randint(len(clutter["pixels"]), (random.count,), device=random.device)]
    backgrounds = patches.extract_pixels(green, padding="reflection")
    substitutes = backgrounds.roll(1, 0)
    backgrounds = backgrounds.lerp(random.draw_uniform(0, 255, 1, 1, 1), random.draw_flags(0.25, 1, 1, 1) * 0.95)
    faces = crops.extract_pixels(batch["pixels"][:, :1], oversampling)
    opacity = crops.extract_pixels(batch["pixels"][:, 1:], padding="zeros") / 255
    faces = torch.where(has_face[:, None, None, None], faces, substitutes)
    images = backgrounds.lerp(faces, opacity * (has_face | random.draw_flags(0.4))[:, None, None, None])

    # A mask or a hand over the mouth; or anything else, which leaves at least one eye visible.
    is_mask, distance = random.draw_flags(0.65), FACE_VIEW_EYE_DISTANCE_PX
    mask_radii = torch.complex(random.draw_uniform(0.7, 1.5), random.draw_uniform(0.55, 1.1))
    mask_centres = torch.complex(random.draw_normal(0.12), random.draw_uniform(0.2, 0.75) + mask_radii.imag)
    other_radii = torch.view_as_complex(random.draw_uniform(0.25, 0.8, 2))
    other_centres = torch.polar(random.draw_uniform(0.9, 1.5), random.draw_uniform(0, 2 * math.pi))
    centres = FACE_VIEW_CENTRE + distance * torch.where(is_mask, mask_centres, other_centres)
    radii = distance * torch.where(is_mask, mask_radii, other_radii)
    coverage = render_blobs(
        crops.get_positions(), centres, radii, random.draw_normal(0.08) * (10 - 9 * is_mask), random
    )
    return draw_occluders(images, coverage * random.draw_flags(0.24, 1, 1, 1), random)
