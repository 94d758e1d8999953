"""Eye and ear regions grouped by subject, and their augmentation, for training the recognition models."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from rich.progress import track

from streamer.core.arrays import Floats, Image, as_image

from ..common.geometry import Crop
from ..eyes.geometry import EYE_WIDTH
from ..identity.ear_regions import EAR_LENGTH_PX, EAR_REGION_SIZE
from ..identity.eye_regions import OCULAR_EYE_PX, create_ocular_crops, create_region_crop
from .augmentation import add_lens, relight_image, warp_image
from .catalog import list_image_records
from .ears.dataset import read_ear_labels
from .faces.augmentation import close_lid, shift_gaze
from .faces.labels import EyeLabel, get_eye_pair
from .faces.teacher import read_label_file

_EYE_MARGIN_PX = 16
_EAR_PATCH_SIZE = (240, 280)


@dataclass(frozen=True)
class EyePatch:
    """An eye's region with a margin. Left eyes are mirrored."""

    image: Image
    label: EyeLabel

    def sample_view(self, rng: Generator, spectacles: Sequence[Floats]) -> Image:
        """Simulate another capture of the region, sometimes with a closed lid or with spectacles."""
        closure = min(rng.uniform(0.2, 1.6), 1) if rng.random() < 0.2 else 0
        return self.add_occlusions(rng, closure, spectacles if rng.random() < 0.35 else None).simulate_capture(rng)

    def add_occlusions(self, rng: Generator, closure: float, spectacles: Sequence[Floats] | None) -> EyePatch:
        """Lower the lid by `closure`. Unless `spectacles` is None, add one of those or a synthetic lens."""
        image, eye = self.image.copy(), self.label
        if rng.random() < 0.4:
            eye = shift_gaze(image, eye, rng.uniform(-0.25, 0.25) * OCULAR_EYE_PX)
        if closure:
            close_lid(image, eye, closure, OCULAR_EYE_PX / EYE_WIDTH)
        if spectacles and rng.random() < 0.57:
            image = as_image(cv2.multiply(image, spectacles[int(rng.integers(len(spectacles)))], dtype=cv2.CV_8U))
        elif spectacles is not None:
            self.add_lens(image, rng)
        return EyePatch(image, eye)

    def simulate_capture(self, rng: Generator) -> Image:
        """Return the region with random alignment error, deformation and lighting."""
        image, eye = self.image, self.label
        if rng.random() < 0.25:  # A close-up may end just above the brow, or just below the eye.
            top, bottom = rng.integers(1, 5 * _EYE_MARGIN_PX // 2, 2).tolist()
            image = np.pad(image[top:-bottom], ((top, bottom), (0, 0), (0, 0)), "edge")
        # A close-up is aligned by the eye's corners, and a face by both eyes.
        axis = complex(eye.outline[0, -1] - eye.outline[0, 0]) if rng.random() < 0.4 else OCULAR_EYE_PX
        centre = eye.centre + axis * complex(*rng.normal(0, 0.035, 2))
        crop = create_region_crop(centre, axis * np.exp(complex(*rng.normal(0, 0.045, 2))), OCULAR_EYE_PX)
        return relight_image(warp_image(crop.extract_pixels(image), rng.uniform(0.5, 3), rng), rng)

    def add_lens(self, image: Image, rng: Generator) -> None:
        add_lens(image, self.label.centre, OCULAR_EYE_PX, rng)

    def extract_spectacles(self) -> Floats:
        """Return the subject's spectacles as a gain per pixel: the thin, high-contrast structures outside the eye."""
        log_gain = np.log((self.image + np.float32(8)) / (cv2.medianBlur(self.image, 25) + np.float32(8)))
        rows, columns = np.indices(self.image.shape[:2])
        offset = (columns + 1j * rows - self.label.centre) / OCULAR_EYE_PX
        outside_eye = np.clip(5 * (np.hypot(offset.real / 0.55, (offset.imag + 0.05) / 0.25) - 1), 0, 1)
        contrast = np.clip(abs(log_gain).mean(axis=2) / 0.15, 0, 1)
        return np.asarray(np.exp(log_gain * (outside_eye * contrast)[..., None]), np.float32)


def load_eyes_by_subject(data_directory: Path, labels_path: Path) -> list[list[EyePatch]]:
    """Return both eyes of every image of each training subject."""
    training, _ = read_label_file(data_directory, labels_path)
    patches: dict[str, list[EyePatch]] = defaultdict(list)
    for labelled in track(training, "Loading"):
        image = labelled.record.read_image()
        for eye, crop in zip(labelled.label, create_ocular_crops(get_eye_pair(labelled.label)), strict=True):
            width, height = (side + 2 * _EYE_MARGIN_PX for side in crop.size)
            padded = Crop(crop.centre, crop.step, (width, height), crop.mirrored)
            patches[labelled.record.subject].append(
                EyePatch(padded.extract_pixels(image), eye.transform_to_crop(padded))
            )
    return list(patches.values())


def load_ears_by_subject(data_directory: Path, labels_path: Path) -> list[list[Image]]:
    """Return the ear patches of each training subject: regions with a margin. Left ears are mirrored."""
    labels = read_ear_labels(labels_path)
    patches: dict[str, list[Image]] = defaultdict(list)
    for record in list_image_records(data_directory, "training"):
        if record.name in labels:
            crop = labels[record.name][0].get_crop(_EAR_PATCH_SIZE, EAR_LENGTH_PX)
            patches[record.subject].append(crop.extract_pixels(record.read_image()))
    return list(patches.values())


def sample_ear_view(patch: Image, rng: Generator) -> Image:
    """Simulate another capture of an ear patch, with random head rotation, alignment error and lighting."""
    rotated = _simulate_head_rotation(patch, rng)
    patch_centre = complex(rotated.shape[1] - 1, rotated.shape[0] - 1) / 2
    centre = patch_centre + EAR_LENGTH_PX * complex(*rng.normal(0, 0.025, 2))
    crop = Crop(centre, np.exp(complex(*rng.normal(0, (0.04, 0.07)))), EAR_REGION_SIZE)
    return relight_image(warp_image(crop.extract_pixels(rotated), rng.uniform(0.5, 3), rng), rng)


def _simulate_head_rotation(patch: Image, rng: Generator) -> Image:
    """The concha lies deeper than the helix and the cheek, so rotation shifts it relative to them."""
    rows, columns = map(np.asarray, np.indices(patch.shape[:2], np.float32))
    x, y = (columns - _EAR_PATCH_SIZE[0] / 2) / EAR_LENGTH_PX, (rows - _EAR_PATCH_SIZE[1] / 2) / EAR_LENGTH_PX
    depth = np.exp(-(((x - 0.08) / 0.2) ** 2) - ((y - 0.05) / 0.3) ** 2)
    scale, shear, parallax = rng.normal(0, (0.14, 0.06, 0.03)).tolist()
    columns += EAR_LENGTH_PX * (scale * x + shear * y + parallax * depth)
    if rng.random() < 0.4:  # A close-up may end at the ear's edge, and need not be level.
        edge = rng.uniform(0.25, 0.4) + rng.normal(0, 0.2) * y
        columns = np.minimum(columns, _EAR_PATCH_SIZE[0] / 2 + EAR_LENGTH_PX * edge)
    return as_image(cv2.remap(patch, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
