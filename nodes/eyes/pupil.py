"""Measures the pupil with a small network, in a crop around the iris."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..common.geometry import Crop, Pyramid
from ..common.images import as_bgr
from ..common.onnx_model import OnnxModel
from . import weight_paths
from .results import Eye
from .shape import fit_disc

CROP_SIZE = (64, 64)
IRIS_RADIUS_PX = 27
"""In the crop."""
MIN_IRIS_RADIUS_PX = 12
"""In the frame. In a smaller iris, the pupil's edge is mostly blur."""
MAX_EXPECTED_ERROR = 0.17
"""The network's estimate of the diameter's relative error. It is high where a dark iris hides the pupil's edge."""
GLINT_QUANTILE, GLINT_RATIO = 0.8, 2.5
"""Pixels are clipped at this multiple of that quantile, or a glint would take all of a dim eye's contrast."""


class PupilFinder:
    @cached_property
    def _model(self) -> OnnxModel:
        """Lazy, because most faces are too small to show a pupil."""
        return OnnxModel(weight_paths.PUPIL, "distil", (*CROP_SIZE[::-1], 3), [(1, *CROP_SIZE[::-1]), ()])

    def add_pupil(self, pyramid: Pyramid, eye: Eye, *, thorough: bool) -> Eye:
        """Return `eye` with its pupil, if that is distinct. `thorough` averages with the mirror image."""
        if not (eye.iris_centre and eye.iris_radius and eye.corners) or eye.iris_radius < MIN_IRIS_RADIUS_PX:
            return eye
        axis = complex(*eye.corners[1]) - complex(*eye.corners[0])
        crop = Crop(complex(*eye.iris_centre), axis / abs(axis) * eye.iris_radius / IRIS_RADIUS_PX, CROP_SIZE)
        pixels = as_bgr(pyramid.extract_crop(crop))
        level = np.sort(pixels[::4, ::4], axis=None)[int(GLINT_QUANTILE * pixels[::4, ::4].size)]
        pixels = np.minimum(pixels, min(int(GLINT_RATIO * level) + 5, 255))
        maps, errors = self._model.run_inference([pixels, pixels[:, ::-1]] if thorough else [pixels])
        disc = fit_disc((maps[0, 0] + maps[1, 0, :, ::-1]) / 2 if thorough else maps[0, 0])
        if disc is None or errors.mean() > MAX_EXPECTED_ERROR:
            return eye
        pupil = disc.to_ellipse(crop)
        return replace(eye, pupil=pupil, pupil_diameter=2 * math.sqrt(math.prod(pupil.radii)))
