"""Random lighting, visible or near infrared. Colours are BGR levels from 0 to 255, with the display's gamma."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from streamer.core.arrays import Floats

from ...common.geometry import normalise_vectors
from ..augmentation import sample_log_uniform


@dataclass(frozen=True)
class Lighting:
    directions: Floats
    """(lights, 3), in camera coordinates."""
    strengths: Floats
    ambient: float
    exposure: float
    is_infrared: bool

    def compute_diffuse(self, normals: Floats) -> Floats:
        """Return the gain for (..., 3) `normals`. The light wraps around a little, as it does under skin."""
        incidence = ((normals @ self.directions.T + 0.15) / 1.15).clip(min=0)
        return np.asarray(self.exposure * (self.ambient + incidence @ self.strengths) ** 0.6, np.float32)

    def compute_specular(self, normals: Floats, sharpness: float) -> Floats:
        halfway = normalise_vectors(self.directions + np.array([0, 0, 1], np.float32))
        return np.asarray(self.exposure * np.exp(sharpness * (normals @ halfway.T - 1)) @ self.strengths, np.float32)


def compute_smoothstep(values: NDArray[np.floating] | float, start: float, end: float) -> Floats:
    fractions = np.clip((values - start) / (end - start), 0, 1)
    return np.asarray(fractions * fractions * (3 - 2 * fractions), np.float32)


def sample_lighting(rng: Generator, is_infrared: bool) -> Lighting:
    if is_infrared:  # Emitters beside the lens, often too weak.
        directions = rng.normal((0, -0.15, 1), (0.25, 0.25, 0), (rng.choice([1, 1, 2, 2, 4]), 3))
        ambient, exposure = rng.uniform(0.05, 0.5), sample_log_uniform(rng, 0.2, 1.3)
    else:
        directions = rng.normal((0, 0.35, 0.8), (0.7, 0.5, 0.4), (rng.integers(1, 4), 3))
        ambient, exposure = rng.uniform(0.12, 1) ** 0.7, rng.uniform(0.8, 1.2)
    strengths = rng.dirichlet(np.ones(len(directions))) * (1 - ambient) * 1.4
    return Lighting(normalise_vectors(directions.astype("f")), strengths.astype("f"), ambient, exposure, is_infrared)
