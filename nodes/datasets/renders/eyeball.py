"""Ray-traces an eyeball: the sclera, and an iris and a pupil behind a refracting, reflecting cornea."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from streamer.core.arrays import Floats

from ...common.geometry import normalise_vectors
from ..augmentation import sample_log_uniform
from .heads import Eyeball
from .lighting import Lighting, compute_smoothstep
from .rasteriser import Camera

SCLERA_RADIUS_CM, CORNEA_RADIUS_CM, IRIS_DEPTH_CM = 1.22, 0.78, 0.07
REFRACTIVE_INDEX = 1.336
IRIS_COLOURS = np.array(
    [(22, 24, 34), (28, 40, 68), (45, 78, 112), (80, 110, 105), (140, 122, 100), (120, 120, 115)], np.float32
)
IRIS_PROBABILITIES = (0.33, 0.24, 0.1, 0.09, 0.15, 0.09)
"""Of dark brown, brown, hazel, green, blue and grey, as they appear beside a sclera of level 180."""
_POLAR_SIZE = (96, 24)


@dataclass(frozen=True)
class EyeMaterial:
    sclera_colour: Floats
    veins: Floats
    iris: Floats
    """(radius, angle, 3), from the pupil's edge to the limbus."""
    pupil_level: float
    pupil_radius_cm: float
    pupil_offset: Floats
    pupil_aspect: float
    limbus_width_cm: float
    environment: Floats
    """What the cornea reflects besides the lights, by the x and y of the direction."""
    glint_sharpness: float
    glint_level: float


def sample_eye_material(rng: Generator, sclera_level: float, skin_colour: Floats, lighting: Lighting) -> EyeMaterial:
    colour = IRIS_COLOURS[rng.choice(len(IRIS_COLOURS), p=IRIS_PROBABILITIES)] * rng.normal(1, 0.05, 3)
    colour *= rng.uniform(0.6, 1.3) * (sclera_level / 180) ** 0.6
    # Light from the lids tints the sclera, and veils the iris.
    sclera = sclera_level * ((skin_colour + 1) / (skin_colour.mean() + 1)) ** rng.uniform(-0.05, 0.7)
    veil = sclera * 0.25 * rng.random() ** 2
    pupil_level = rng.uniform(0.1, 0.8) * min(colour.mean(), 35) + veil.mean()
    colour = colour + veil
    inner_colour = colour * rng.uniform(0.6, 1.3) * (1 + rng.random() * np.array([-0.4, -0.1, 0.15]))
    if lighting.is_infrared:  # Melanin is transparent, so every iris is pale.
        colour, sclera = np.full(3, sclera_level * rng.uniform(0.35, 0.95)), np.full(3, sclera_level)
        inner_colour = colour * rng.uniform(0.8, 1.25)
        is_bright_pupil = rng.random() < 0.06
        pupil_level = inner_colour[0] * (rng.uniform(1.4, 2.2) if is_bright_pupil else rng.uniform(0.05, 0.72))
    radii = np.linspace(0, 1, _POLAR_SIZE[1], dtype=np.float32)[:, None, None]
    iris = inner_colour + (colour - inner_colour) * compute_smoothstep(radii, 0.15, rng.uniform(0.3, 0.7))
    iris = iris * (1 - rng.uniform(0, 0.55) * compute_smoothstep(radii, rng.uniform(0.6, 0.85), 1))
    ruff = rng.uniform(0.15, 0.8) * np.exp(-radii / rng.uniform(0.04, 0.16))  # The iris darkens towards the pupil.
    iris += (pupil_level - iris) * ruff
    fibres = _generate_noise(rng, (64, 3), _POLAR_SIZE) + _generate_noise(rng, (24, 8), _POLAR_SIZE)
    environment = np.full((32, 32), rng.uniform(0, 12), np.float32)
    for _ in range(0 if lighting.is_infrared else rng.integers(4)):  # Windows, lamps and screens.
        corner, size = rng.integers(4, 24, 2), rng.integers(1, 10, 2)
        level = sample_log_uniform(rng, 10, 600 / math.sqrt(size.prod()))
        cv2.rectangle(environment, corner.tolist(), (corner + size).tolist(), (level,), cv2.FILLED)
    return EyeMaterial(
        sclera_colour=sclera.astype(np.float32),
        veins=np.exp(-abs(_generate_noise(rng, (10, 20), (64, 64))) * 6) * np.float32(rng.uniform(0, 0.5) ** 2),
        iris=(iris * (1 + rng.uniform(0.02, 0.15) * fibres[..., None])).astype(np.float32),
        pupil_level=float(pupil_level),
        pupil_radius_cm=sample_log_uniform(rng, 0.085, 0.38 if lighting.is_infrared else 0.32),
        pupil_offset=rng.normal(0, 0.015, 2).astype(np.float32),
        pupil_aspect=rng.normal(1, 0.025),
        limbus_width_cm=rng.uniform(0.025, 0.1),
        environment=environment,
        glint_sharpness=sample_log_uniform(rng, 500 if lighting.is_infrared else 150, 3000),
        glint_level=sample_log_uniform(rng, *((300, 3000) if lighting.is_infrared else (20, 900))),
    )


def _generate_noise(rng: Generator, grid_size: tuple[int, int], size: tuple[int, int]) -> Floats:
    return np.asarray(cv2.resize(rng.standard_normal(grid_size[::-1], np.float32), size, interpolation=cv2.INTER_CUBIC))


def trace_eyeball(
    eyeball: Eyeball, material: EyeMaterial, lighting: Lighting, camera: Camera, region: tuple[slice, slice]
) -> tuple[Floats, Floats, Floats]:
    """Return the diffuse colour, the reflections and the pupil's coverage in a `region` of pixels, without lids."""
    axes = camera.rotation @ eyeball.axes
    origins, directions = camera.cast_rays(*region)
    origins -= camera.transform_points(eyeball.limbus_centre)[:, None, None]
    origins, directions = np.tensordot(axes.T, origins, 1), np.tensordot(axes.T, directions, 1)
    radius = eyeball.iris_radius_cm
    cornea, cornea_normals, hits_cornea = _intersect_sphere(origins, directions, CORNEA_RADIUS_CM, radius)
    sclera, sclera_normals, _ = _intersect_sphere(origins, directions, SCLERA_RADIUS_CM, radius)
    is_cornea = hits_cornea & (cornea[2] > 0)
    surface, normals = np.where(is_cornea, cornea, sclera), np.where(is_cornea, cornea_normals, sclera_normals)

    cosines, ratio = -(directions * normals).sum(axis=0), 1 / REFRACTIVE_INDEX
    refracted = ratio * directions + (ratio * cosines - np.sqrt(1 - ratio**2 * (1 - cosines**2))) * normals
    x, y = surface[:2] - refracted[:2] * (surface[2] + IRIS_DEPTH_CM) / np.minimum(refracted[2], -0.05)
    x, y = (x - material.pupil_offset[0]) * material.pupil_aspect, y - material.pupil_offset[1]
    distances = np.hypot(x, y) - material.pupil_radius_cm
    pupil = compute_smoothstep(distances, 0.012, -0.012) * is_cornea
    angles = (np.arctan2(y, x) / (2 * np.pi) + 0.5) * (_POLAR_SIZE[0] - 1)
    iris = _sample_map(material.iris, angles, distances / (0.92 * radius - material.pupil_radius_cm) * _POLAR_SIZE[1])
    iris += (material.pupil_level - iris) * pupil[..., None]

    veins = _sample_map(material.veins, surface[0] * 24 + 32, surface[1] * 24 + 32)
    colours = material.sclera_colour * (1 - veins[..., None] * np.array([1, 1, 0.3], np.float32))
    limbus_distances = np.where(surface[2] > -0.5, np.hypot(surface[0], surface[1]), 2) - radius
    opacity = compute_smoothstep(limbus_distances, material.limbus_width_cm, -material.limbus_width_cm)
    colours += (iris - colours) * opacity[..., None]
    colours *= lighting.compute_diffuse(np.moveaxis(sclera_normals, 0, -1) @ axes.T)[..., None]

    mirrored = np.moveaxis(directions + 2 * cosines * normals, 0, -1) @ axes.T
    reflections = _sample_map(material.environment, mirrored[..., 0] * 15 + 16, 16 - mirrored[..., 1] * 15)
    glints = np.exp(material.glint_sharpness / 4 * (mirrored @ normalise_vectors(lighting.directions).T - 1))
    reflections = reflections * lighting.exposure * opacity + glints.sum(axis=-1) * material.glint_level
    return colours, reflections * (0.3 + 0.7 * opacity), pupil


def _intersect_sphere(
    origins: Floats, directions: Floats, radius: float, limbus_radius: float
) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """The sphere passes through the limbus. A ray that misses it gives its nearest point."""
    centre = np.array([0, 0, -math.sqrt(radius**2 - limbus_radius**2)], np.float32)[:, None, None]
    offsets = origins - centre
    offsets -= directions * (offsets * directions).sum(axis=0)
    half_chords = radius**2 - (offsets**2).sum(axis=0)
    offsets -= directions * np.sqrt(half_chords.clip(min=0))
    return offsets + centre, offsets / np.sqrt((offsets**2).sum(axis=0)), half_chords > 0


def _sample_map(values: Floats, x: Floats, y: Floats) -> Floats:
    x, y = x.astype(np.float32, copy=False), y.astype(np.float32, copy=False)
    return np.asarray(cv2.remap(values, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
