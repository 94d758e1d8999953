"""Draws lashes and spectacles over a render, as projected curves."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from streamer.core.arrays import Floats, Image

from ..augmentation import sample_log_uniform
from .lighting import Lighting
from .rasteriser import Camera

_SUBPIXEL_BITS = 4
_LASH_STEPS = np.linspace(0, 1, 5)[:, None]
_LENS_ANGLES = np.linspace(0, 2 * np.pi, 40)


def draw_lashes(image: Floats, camera: Camera, lids: Floats, closure: float, rng: Generator) -> None:
    """`lids` is (lid, point, 3), from the outer corner to the inner."""
    length, curl, elevation = rng.uniform(0.35, 1.0), rng.uniform(0, 0.7), rng.uniform(-0.55, 0.35) - 0.9 * closure
    opacity, outwards = rng.uniform(0.25, 0.95), np.sign(lids[0, 0, 0] - lids[0, -1, 0])
    strands = []
    for lid, count, scale, rise, bend in ((lids[0], 100, 1, elevation, curl), (lids[1], 25, 0.5, -0.6, -0.3)):
        fractions = rng.uniform(0, 0.82, int(count * rng.uniform(0.3, 1.2)))
        roots = np.stack([np.interp(fractions, np.linspace(0, 1, len(lid)), axis) for axis in lid.T], axis=1)
        directions = np.stack(np.broadcast_arrays(outwards * (0.5 - fractions) * 1.3, rise, 0.9), axis=1)
        directions += rng.normal(0, 0.13, directions.shape)
        lengths = length * scale * rng.uniform(0.5, 1, len(roots)) * (1 - 0.9 * fractions**2)
        offsets = directions[:, None] * _LASH_STEPS + np.array([0, bend, -0.2]) * _LASH_STEPS**2
        strands.append(roots[:, None] + (0, 0.02 * np.sign(bend), 0) + offsets * lengths[:, None, None])
    width_px = rng.uniform(0.006, 0.016) * camera.pixels_per_cm
    coverage = np.zeros(image.shape[:2], np.uint8)
    _draw_curves(coverage, camera, np.concatenate(strands), width_px)
    _draw_curves(coverage, camera, lids[:1, :-2] + np.array([0, 0.015, 0], np.float32), width_px * rng.uniform(1, 5))
    _blend_colour(image, coverage, np.zeros(3), opacity * min(width_px, 1))


def draw_spectacles(image: Floats, camera: Camera, centres: Floats, lighting: Lighting, rng: Generator) -> bool:
    """Return whether the eyes stay visible. `centres` holds each eye's centre."""
    half_size = rng.uniform((2.2, 1.2), (2.85, 2.3))
    circle = np.stack([np.cos(_LENS_ANGLES), np.sin(_LENS_ANGLES)], axis=1)
    rim = np.sign(circle) * abs(circle) ** rng.uniform(0.4, 1) * half_size
    rim[:, 0] *= 1 + rng.uniform(0, 0.1) * rim[:, 1] / half_size[1]
    offset = np.array([0.15, rng.uniform(max(0.8 - half_size[1], -0.9), 0.4), rng.uniform(1.6, 2.3)])
    outline = np.c_[rim, 0.12 * rim[:, 1] - 0.08 * rim[:, 0]] + offset
    lenses = [centre + outline * (sign, 1, 1) for centre, sign in zip(centres, (-1, 1), strict=True)]
    hinge = lenses[int(camera.rotation[2, 0] > 0)][3]
    arm = hinge + np.array([(0, 0, 0), (1.1, 0, -1), (1.9, 0, -10)]) * (np.sign(hinge[0]), 1, 1)
    bridge = np.array([lenses[0][17], (lenses[0][16] + lenses[1][16]) / 2, lenses[1][17]])

    glass = np.zeros(image.shape[:2], np.uint8)
    cv2.fillPoly(glass, _convert_curves(camera, np.array(lenses)), (255,), cv2.LINE_AA, _SUBPIXEL_BITS)
    is_opaque = not lighting.is_infrared and rng.random() < 0.1
    tint = rng.uniform(0.94, 1) if is_opaque else rng.uniform(0, 0.8) ** 3
    _blend_colour(image, glass, rng.uniform(5, 50) * rng.uniform(0.7, 1.3, 3) * lighting.exposure, tint)
    if rng.random() < 0.6:
        noise = cv2.resize(rng.standard_normal(rng.integers(4, 14, 2), np.float32), glass.shape[::-1], None, 0, 0, 2)
        glare = ((noise - rng.uniform(0, 1.8)) * sample_log_uniform(rng, 0.5, 8)).clip(0, 1) * (glass / np.float32(255))
        image += glare[..., None] * (sample_log_uniform(rng, 15, 170) * rng.uniform(0.6, 1, 3)).astype(np.float32)

    frame = np.zeros_like(glass)
    rims = lenses if rng.random() < 0.8 else [lens[:21] for lens in lenses]
    width_px = sample_log_uniform(rng, 0.05, 0.5) * camera.pixels_per_cm
    for curves in (rims, [bridge, arm]):
        _draw_curves(frame, camera, np.array(curves), width_px)
    level = rng.uniform(5, 50) if rng.random() < 0.65 else rng.uniform(50, 230)
    _blend_colour(
        image, frame, level * rng.uniform(0.7, 1.1, 3) * lighting.exposure, min(width_px, rng.uniform(0.7, 1))
    )
    return not is_opaque


def _convert_curves(camera: Camera, curves: Floats) -> list[NDArray[np.int32]]:
    return list((camera.project_points(curves)[..., :2] * 2**_SUBPIXEL_BITS).round().astype(np.int32))


def _draw_curves(coverage: Image, camera: Camera, curves: Floats, width_px: float) -> None:
    thickness = max(int(width_px), 1)
    cv2.polylines(coverage, _convert_curves(camera, curves), False, (255,), thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


def _blend_colour(image: Floats, coverage: Image, colour: NDArray[np.floating], opacity: float) -> None:
    x, y, width, height = cv2.boundingRect(coverage)
    region = np.s_[y : y + height, x : x + width]
    if width:
        weights = coverage[region] * np.float32(opacity / 255)
        fill = np.asarray(cv2.merge([np.full_like(weights, level) for level in colour]))
        image[region] = cv2.blendLinear(fill, image[region], weights, 1 - weights)
