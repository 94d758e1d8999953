"""Segments a close-up: one network locates the eye iteratively, and another measures it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain
from pathlib import Path

import cv2
import numpy as np

from streamer.core.arrays import Floats, Image, as_image

from ...common.geometry import Crop, Pyramid, is_inside
from ...common.images import as_bgr, as_grey, check_image
from ...common.onnx_model import OnnxModel
from .. import weight_paths
from ..pupil import PupilFinder
from ..results import Eye
from ..shape import ESTIMATE_COUNT, EyeEstimate, fit_eye, load_kernels
from .crops import CROP_PIXELS, CROP_SIZE, EyeEllipse, get_search_windows

__all__ = ["CloseupSegmenter"]

MAP_COUNT = 4
"""Each pixel's coverage by the eye's ellipse, the lids' outline, the visible eyeball, and the iris."""

BATCH_SIZE = 16
MAX_ITERATIONS = 4
CONVERGENCE_TOLERANCE = 0.06
"""In eye widths. The search ends when an iteration moves the ellipse by less."""
MIN_CONFIDENCE = 0.7
CLEAR_VISIBILITY, MIN_CONFIDENCE_IF_UNCLEAR = 0.985, 0.81
"""An ear gives a fair ellipse and a high visibility, but an eye gives a better value of at least one."""
STILL_VIEWS = ((0.04j, 1.05), (-0.04j, 0.95))
"""Shifts in eye widths, and zooms. A still's gaze is also averaged over these crops."""
MAX_DARK_LEVEL = 32
"""An image with a mean grey level up to this is retried with enhanced contrast."""
MIN_CORRELATION = 0.7
"""Between an eye's surroundings in two frames, for the eye to count as still present."""
MIN_EYE_WIDTH_PX, MIN_EYE_FRACTION = 10, 0.17
"""The fraction is of the image's shorter side. Anything smaller is more often a nostril or a mole."""
OUTLINE_WEIGHT = 0.4
"""Where the mask's edge lies between the visible eyeball and the outline, which includes the caruncle and the rims."""

_MIRROR_SIGNS = np.array([-1, 1, -1, 1, 1], np.float32)


class CloseupSegmenter:
    """Segments one eye that fills much of the image, in a still (`segment`) or a sequence (`track`).

    Args:
        weights: An .onnx file from `streamer train closeup`. None selects the bundled network.

    Raises:
        StreamerError: `weights` is missing or invalid.
    """

    def __init__(self, weights: Path | str | None = None) -> None:
        load_kernels()
        width, height = CROP_SIZE
        shapes = [(MAP_COUNT, height, width)]
        path, input_shape = weights or weight_paths.CLOSEUP, (height, width, 3)
        self._model = self._search_model = OnnxModel(path, "closeup", input_shape, shapes, [(), (ESTIMATE_COUNT,)])
        if not weights:
            self._search_model = OnnxModel(weight_paths.CLOSEUP_SEARCH, "distil", input_shape, [(1, height, width)])
        self._pupil_finder = PupilFinder()
        self._last_detection: tuple[EyeEllipse, Image] | None = None

    def segment(self, image: Image) -> Eye | None:
        """Segment the eye in a still.

        Args:
            image: uint8, (height, width) grey or (height, width, 3) BGR.

        Returns:
            The eye, with `side` None, or None if there is no eye. Of several, the largest and most distinct.

        Raises:
            ValueError: `image` has another type or shape, or is too large.
        """
        check_image(image)
        pyramid = Pyramid(image)
        for variant in chain([pyramid], map(Pyramid, _enhance_dark_image(image))):
            if (ellipse := self._locate_eye(variant)) and (
                eye := self._segment_ellipse(ellipse, variant, pyramid, STILL_VIEWS)
            ):
                return eye
        return None

    def track(self, image: Image) -> Eye | None:
        """Segment the eye in the next frame of a sequence, using the previous position to keep a blinking eye.

        Args:
            image: uint8, (height, width) grey or (height, width, 3) BGR.

        Returns:
            The eye, with `side` None, or None if there is no eye.

        Raises:
            ValueError: `image` has another type or shape, or is too large.
        """
        check_image(image)
        pyramid = Pyramid(image)
        for start in (self._last_detection[0], None) if self._last_detection else (None,):
            ellipse = self._locate_eye(pyramid, start)
            if ellipse and (eye := self._segment_ellipse(ellipse, pyramid, pyramid, is_tracked=start is not None)):
                self._last_detection = ellipse, _extract_surroundings(ellipse, pyramid)
                return eye
        if self._last_detection is None:
            return None
        # A closed eye resembles a brow. If its surroundings are unchanged, the eye is still there.
        ellipse, previous = self._last_detection
        correlation = cv2.matchTemplate(_extract_surroundings(ellipse, pyramid), previous, cv2.TM_CCOEFF_NORMED).item()
        if correlation < MIN_CORRELATION:
            self._last_detection = None
            return None
        eye = self._segment_ellipse(ellipse, pyramid, pyramid)
        return eye or Eye.without_iris(None, ellipse.get_box(), "closed", 0.0, correlation)

    def _segment_ellipse(
        self,
        ellipse: EyeEllipse,
        pyramid: Pyramid,
        original: Pyramid,
        views: Sequence[tuple[complex, float]] = (),
        *,
        is_tracked: bool = False,
    ) -> Eye | None:
        min_width = max(MIN_EYE_WIDTH_PX, MIN_EYE_FRACTION * min(pyramid.image.shape[:2]))
        if ellipse.width < min_width or not is_inside(ellipse.centre, pyramid.image):
            return None
        crop = ellipse.get_crop()
        others = (
            replace(crop, centre=crop.centre + shift * ellipse.axis, step=crop.step / zoom) for shift, zoom in views
        )
        crops = [as_bgr(pyramid.extract_crop(view)) for view in (crop, *others)]
        # The mirrored crop has different errors, so the mean is more accurate.
        maps, *outputs = self._model.run_inference([side for pixels in crops for side in (pixels, pixels[:, ::-1])])
        estimate, min_confidence = None, MIN_CONFIDENCE
        if outputs:
            visibility, values = outputs[0][:2].mean(), (outputs[1][::2] + outputs[1][1::2] * _MIRROR_SIGNS) / 2
            estimate = replace(EyeEstimate.from_values(values[0]), line_of_sight=complex(*values[:, :2].mean(axis=0)))
            if visibility < CLEAR_VISIBILITY and not is_tracked:
                min_confidence = MIN_CONFIDENCE_IF_UNCLEAR
        eye = _measure_eye((maps[0] + maps[1, ..., ::-1]) / 2, estimate, crop, pyramid.image, min_confidence)
        return eye and self._pupil_finder.add_pupil(original, eye, thorough=True)

    def _locate_eye(self, pyramid: Pyramid, start: EyeEllipse | None = None) -> EyeEllipse | None:
        ellipse = start or self._run_inference(pyramid, get_search_windows(pyramid.image))
        for _ in range(MAX_ITERATIONS):
            if ellipse is None:
                break
            previous, ellipse = ellipse, self._run_inference(pyramid, [ellipse.get_crop()])
            if ellipse and ellipse.compute_displacement(previous) < CONVERGENCE_TOLERANCE:
                break
        return ellipse

    def _run_inference(self, pyramid: Pyramid, crops: list[Crop]) -> EyeEllipse | None:
        batches = batched((as_bgr(pyramid.extract_crop(crop)) for crop in crops), BATCH_SIZE, strict=False)
        ellipse_maps = np.concatenate([self._search_model.run_inference(batch)[0][:, 0] for batch in batches])
        best = int((ellipse_maps**2).sum(axis=(1, 2)).argmax())
        return EyeEllipse.from_map(ellipse_maps[best], crops[best])


def _enhance_dark_image(image: Image) -> Iterator[Image]:
    """Yield versions that reveal an eye in deep shadow. In a bright image they would only add false detections."""
    if image[::8, ::8].mean() > MAX_DARK_LEVEL:
        return
    lightness, *colour = cv2.split(cv2.cvtColor(as_bgr(image), cv2.COLOR_BGR2LAB))
    equalised = cv2.createCLAHE(3.0, (3, 3)).apply(lightness)
    yield as_image(cv2.cvtColor(cv2.merge([equalised, *colour]), cv2.COLOR_LAB2BGR))
    radius_px = min(image.shape[1] // 100, image.shape[0])
    yield as_image(cv2.blur(image, (1 + 2 * radius_px,) * 2))


def _extract_surroundings(ellipse: EyeEllipse, pyramid: Pyramid) -> Image:
    """Return a region two eye widths wide, too coarse to resolve the lids."""
    return as_grey(pyramid.extract_crop(Crop(ellipse.centre, ellipse.axis / 8, (16, 12))))


def _measure_eye(
    maps: Floats, estimate: EyeEstimate | None, crop: Crop, image: Image, min_confidence: float
) -> Eye | None:
    if (ellipse := EyeEllipse.from_map(maps[0], crop)) is None:
        return None
    # On anything but an eye, the predicted ellipse is faint or irregular.
    ideal = EyeEllipse(crop.from_frame(ellipse.centre), ellipse.axis / crop.step).render_map(CROP_PIXELS)
    confidence = float(np.minimum(maps[0], ideal).sum() / np.maximum(maps[0], ideal).sum())
    if confidence < min_confidence:
        return None
    box, width = ellipse.get_box(), ellipse.width / abs(crop.step)
    maps[1] = maps[2] + OUTLINE_WEIGHT * (maps[1] - maps[2])
    eye = fit_eye(maps[1:], crop, image, None, box, eye_width_px=width, confidence=confidence, estimate=estimate)
    return replace(eye, box=box)  # Galleries store regions that are aligned on the ellipse's box.
