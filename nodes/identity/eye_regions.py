"""Extracts the aligned region of an eye and its brow, which galleries store."""

import numpy as np

from streamer.core.arrays import Image

from ..common.geometry import Crop
from ..common.images import as_bgr, check_image
from ..eyes.closeup.crops import EyeEllipse
from ..eyes.geometry import EYE_WIDTH, EyePair
from ..eyes.results import IRIS, SCLERA, Eye, EyeLandmarks, FaceEyes
from .interfaces import Region, Sample

__all__ = ["eye_sample"]

REGION_EXTENT = (2.25, 2.0)
"""A region's width and height, in eye widths."""
REGION_OFFSET = 0.15
"""The offset of a region's centre above the eye's, in eye widths, so that the region includes the brow."""
OCULAR_EYE_PX, CLOSEUP_EYE_PX = 64, 128
"""The eye's width in a region."""

_UNIT_BOX_WIDTH = EyeEllipse(0j, 1).get_box().width


def create_region_crop(centre: complex, axis: complex, eye_px: int, *, mirrored: bool = False) -> Crop:
    """Return the crop around an eye. `axis` is the vector from its left corner in the image to its right."""
    size = round(REGION_EXTENT[0] * eye_px), round(REGION_EXTENT[1] * eye_px)
    return Crop(centre - 1j * REGION_OFFSET * axis, axis / eye_px, size, mirrored)


def create_ocular_crops(eyes: EyePair) -> tuple[Crop, Crop]:
    axis = EYE_WIDTH * eyes.axis
    return (
        create_region_crop(eyes.right, axis, OCULAR_EYE_PX),
        create_region_crop(eyes.left, axis, OCULAR_EYE_PX, mirrored=True),
    )


def extract_ocular_sample(image: Image, landmarks: EyeLandmarks, eyes: FaceEyes) -> Sample:
    """Extract the right eye, and the left eye mirrored to match it: (128, 144, 3) each."""
    check_image(image)
    crops = create_ocular_crops(EyePair.from_landmarks(landmarks))
    return tuple(_extract_region(image, crop, eye) for crop, eye in zip(crops, eyes.eyes, strict=True))


def eye_sample(image: Image, eye: Eye) -> Sample:
    """Extract the eye of a close-up, level and at a fixed scale. It is not mirrored, since its side is unknown.

    Args:
        image: (height, width, 3) BGR or (height, width) grey pixels, uint8.
        eye: A detection in `image`, from `CloseupSegmenter`.

    Returns:
        One region: a (256, 288, 3) BGR image and its (256, 288) mask.

    Raises:
        ValueError: `image` has another shape or dtype, or is empty or too large.
    """
    check_image(image)
    # The box is the same for an open and a closed eye, but only an open eye has corners to give the rotation.
    direction = complex(*eye.corners[1]) - complex(*eye.corners[0]) if eye.corners else 0j
    axis = eye.box.width / _UNIT_BOX_WIDTH * (direction / abs(direction) if direction else 1 + 0j)
    return (_extract_region(image, create_region_crop(complex(*eye.box.centre), axis, CLOSEUP_EYE_PX), eye),)


def _extract_region(image: Image, crop: Crop, eye: Eye) -> Region:
    mask = np.zeros(crop.size[::-1], np.uint8)
    if eye.mask.size:
        mask_crop = Crop(crop.centre - complex(*eye.mask_origin) + 1 + 1j, crop.step, crop.size, crop.mirrored)
        padded = np.pad(eye.mask, 1)
        # Interpolating the labels themselves would add a rim of sclera where the iris meets a lid.
        for label in (SCLERA, IRIS):
            mask[mask_crop.extract_pixels((padded >= label) * np.uint8(255)) > 127] = label
    return Region(as_bgr(crop.extract_pixels(image)), mask)
