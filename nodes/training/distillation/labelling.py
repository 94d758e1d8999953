"""The teachers label the photographs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from streamer.core.arrays import Image

from ...common.images import as_grey
from ...datasets.faces.labels import get_eye_pair
from ...datasets.faces.photos import Photo
from ...datasets.views import EYE_VIEW_CENTRE, EYE_VIEW_SIZE
from ...eyes.geometry import EyePair
from .augmentation import Crops, create_grid, mirror_vectors, sample_images
from .banks import Bank, concatenate_banks, select_views
from .eye_tasks import GAZE, OUTLINE, EyeFraming
from .face_tasks import FaceFraming
from .networks import OFFSET_SCALE_PX, split_vectors

BATCH_SIZE = 512
PHOTO_SIDE_PX = 320
ITERATION_COUNT = 6
MIN_FACE_LOGIT = 5.5
MAX_ASYMMETRY = 0.12
"""In eye distances, between the pairs from a photograph and from its mirror image."""
MAX_ROLL_RADIANS = 0.9
MAX_MEDIAPIPE_YAW_DEGREES = 35
"""Within this, MediaPipe's eye corners are more precise than the teacher's."""
STARTS = [
    *((complex(x, y), 0.095) for x, y in product(np.linspace(0.17, 0.83, 7).tolist(), (0.22, 0.33, 0.44))),
    *((complex(x, 0.3), distance) for x, distance in product((0.25, 0.42, 0.58, 0.75), (0.2, 0.32))),
]
"""Midpoints and eye distances to search from, as fractions of a photograph's longer side."""
EYE_PERTURBATIONS = ((0j, 1), (0.03 + 0.02j, 1.06), (-0.03 - 0.02j, 1.06), (0.02 - 0.03j, 0.95), (-0.02 + 0.03j, 0.95))
"""Shifts in eye widths, and zooms, whose predictions are averaged."""
TEACHER_WEIGHT = 0.8


@dataclass(frozen=True)
class FacePrediction:
    photo: Photo
    eyes: EyePair
    pose: complex
    pose_weight: float = 1.0


@torch.no_grad()
def label_faces(
    teacher: nn.Module, framing: FaceFraming, photos: Sequence[Photo], device: torch.device
) -> list[FacePrediction]:
    """Return the photographs in which the teacher finds a face. It also finds profiles, which MediaPipe does not."""
    scales = [PHOTO_SIDE_PX / max(photo.image.shape[:2]) for photo in photos]
    images = torch.from_numpy(np.array(list(map(_fit_to_square, photos, scales, strict=True)))).to(device)[:, None]
    starts = []
    for index, (photo, scale) in enumerate(zip(photos, scales, strict=True)):
        if photo.label:
            eyes = get_eye_pair(photo.label)
            starts.append((index, _scale_point(eyes.midpoint, scale), eyes.axis * scale))
        else:
            starts += [(index, midpoint * PHOTO_SIDE_PX, distance * PHOTO_SIDE_PX) for midpoint, distance in STARTS]
    best: dict[int, tuple[float, FacePrediction]] = {}
    for chunk in torch.split(torch.tensor(starts, dtype=torch.complex64, device=device), BATCH_SIZE):
        indices = chunk[:, 0].real.long()
        results = _converge_on_faces(teacher, framing, images[indices].float(), chunk[:, 1], chunk[:, 2])
        for index, midpoint, axis, pose, logit in zip(
            *(column.tolist() for column in (indices, *results)), strict=True
        ):
            if logit > best.get(index, (MIN_FACE_LOGIT,))[0]:
                photo, ends = photos[index], (midpoint - axis / 2, midpoint + axis / 2)
                eyes = EyePair(*(_scale_point(end, 1 / scales[index]) for end in ends))
                if photo.label and abs(pose.real) < MAX_MEDIAPIPE_YAW_DEGREES:
                    eyes = get_eye_pair(photo.label)
                best[index] = logit, FacePrediction(photo, eyes, pose)
    return [prediction for _, prediction in best.values()]


def _scale_point(point: complex, scale: float) -> complex:
    return (point + 0.5 + 0.5j) * scale - (0.5 + 0.5j)


def _fit_to_square(photo: Photo, scale: float) -> Image:
    grey = cv2.resize(as_grey(photo.image), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return np.pad(np.asarray(grey, np.uint8), [(0, PHOTO_SIDE_PX - side) for side in grey.shape], mode="edge")


def _converge_on_faces(
    teacher: nn.Module, framing: FaceFraming, images: Tensor, midpoints: Tensor, axes: Tensor
) -> tuple[Tensor, ...]:
    """Return the midpoints, axes, poses and logits. A doubtful face has a logit of minus infinity."""
    for _ in range(ITERATION_COUNT):
        readings = []
        for is_mirrored in (False, True):
            crops = framing.get_crops(midpoints, axes, torch.full_like(midpoints, is_mirrored, dtype=torch.bool))
            points, logits, poses = teacher(crops.extract_pixels(images)[:, 0])
            offsets = torch.view_as_complex(points.contiguous()) - (complex(*framing.size) - 1 - 1j) / 2
            ends = crops.centres[:, None] + crops.steps[:, None] * mirror_vectors(offsets, crops.mirrored[:, None])
            poses = mirror_vectors(torch.view_as_complex(poses.contiguous()), crops.mirrored)
            readings.append((ends.flip(1) if is_mirrored else ends, poses, logits))
        ends, poses, logits = ((first + second) / 2 for first, second in zip(*readings, strict=True))
        midpoints, axes = ends.mean(1), ends[:, 1] - ends[:, 0]
    asymmetry = (readings[0][0] - readings[1][0]).abs().amax(1) / axes.abs()
    is_plausible = (asymmetry < MAX_ASYMMETRY) & (axes.angle().abs() < MAX_ROLL_RADIANS)
    is_plausible &= axes.abs() > 0.04 * PHOTO_SIDE_PX
    return midpoints, axes, poses, torch.where(is_plausible, logits, -torch.inf)


@torch.no_grad()
def label_eyes(teacher: nn.Module, framing: EyeFraming, bank: Bank) -> Bank:
    """Return `bank`, in which each right eye precedes its left eye, with the teacher's labels wherever it has none."""
    chunks = (
        select_views(bank, slice(start, start + BATCH_SIZE)) for start in range(0, len(bank["pixels"]), BATCH_SIZE)
    )
    return concatenate_banks([_label_eye_batch(teacher, framing, chunk) for chunk in chunks])


def _label_eye_batch(teacher: nn.Module, framing: EyeFraming, batch: Bank) -> Bank:
    widths = batch["nominal_width"]
    view_positions = create_grid(*EYE_VIEW_SIZE, widths.device) + EYE_VIEW_CENTRE
    readings = []
    for shift, zoom in EYE_PERTURBATIONS:
        centres = batch["centre"] + widths * (shift - 1j * framing.centre_above_eye)
        steps = widths / framing.eye_width_px / zoom + 0j
        crops = Crops(centres, steps, framing.size, torch.zeros_like(widths, dtype=torch.bool))
        logits, values = teacher(crops.extract_pixels(batch["pixels"][:, :3]).permute(0, 2, 3, 1))
        positions = (view_positions - centres[:, None, None]) / steps[:, None, None]
        maps = sample_images(logits.sigmoid(), positions + (complex(*framing.size) - 1 - 1j) / 2, "zeros")
        sight, centre, axis = split_vectors(values)
        centre, axis = centres + centre * OFFSET_SCALE_PX * steps, (axis + 1) * steps * framing.eye_width_px
        readings.append((maps, sight, centre, axis, values[:, 0].sigmoid()))
    maps, sight, centre, axis, visibility = (torch.stack(column).mean(0) for column in zip(*readings, strict=True))
    # Both eyes look the same way. Their mean cancels the error from a lid shape that the renders lack.
    other_sight = -sight.view(-1, 2).flip(1).flatten().conj().resolve_conj()
    other_visibility = visibility.view(-1, 2).flip(1).flatten()
    sight = sight + (other_sight - sight) * other_visibility / (visibility + other_visibility + 1e-6)

    is_labelled = batch["weights"] > 0
    has_outline, pixels = is_labelled[:, OUTLINE], batch["pixels"].clone()
    pixels[:, 3:] = torch.where(is_labelled[:, :GAZE, None, None], pixels[:, 3:], (maps * 255).round().byte())
    return batch | {
        "pixels": pixels,
        "weights": torch.where(is_labelled, batch["weights"], TEACHER_WEIGHT),
        "line_of_sight": torch.where(is_labelled[:, GAZE], batch["line_of_sight"], sight),
        "centre": torch.where(has_outline, batch["centre"], centre),
        "corner_axis": torch.where(has_outline, batch["corner_axis"], axis),
        "visibility": torch.where(has_outline, batch["visibility"], visibility),
    }
