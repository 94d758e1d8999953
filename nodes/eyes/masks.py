"""An eye's measures from a label mask or probability maps alone, for the methods that give no shape."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from streamer.core.arrays import Floats, Image, as_image

from ..common.box import Box
from ..common.geometry import Crop, Points
from .results import IRIS, MIN_OPENNESS, SCLERA, Eye, Point, Side
from .shape import Iris, fit_circle

_MIN_PIXEL_COUNT = 8


def measure_mask(mask: Image, origin: tuple[int, int], side: Side | None, box: Box, confidence: float) -> Eye:
    """`mask` contains one eye, and lies inside the frame with its first pixel at `origin`."""
    pixels = _get_nonzero_points(mask > 0)
    if len(pixels) < _MIN_PIXEL_COUNT:
        return Eye.without_iris(side, box, "closed", 0.0, confidence)
    centroid = pixels.mean()
    direction = np.exp(0.5j * np.angle(((pixels - centroid) ** 2).sum()))  # The principal axis.
    aligned = (pixels - centroid) / direction
    width = float(np.ptp(aligned.real)) + 1
    openness = 1.5 * len(pixels) / width**2  # Two parabolas enclose two thirds of their box.
    if openness < MIN_OPENNESS:
        return Eye.without_iris(side, box, "closed", openness, confidence)
    shift, iris = complex(*origin), fit_visible_iris(mask)
    ends = (centroid + direction * end + shift for end in (aligned.real.min() - 0.5, aligned.real.max() + 0.5))
    first, last = ((float(end.real), float(end.imag)) for end in ends)
    centre = iris.centre + shift if iris else None
    return Eye(
        side=side,
        box=box,
        state="open",
        mask=mask,
        mask_origin=origin,
        centre=((first[0] + last[0]) / 2, (first[1] + last[1]) / 2),
        corners=(first, last),
        iris_centre=None if centre is None else (centre.real, centre.imag),
        iris_radius=iris.radius if iris else None,
        openness=openness,
        confidence=confidence,
    )


def fit_visible_iris(mask: Image) -> Iris | None:
    """Fit a circle to the iris's border with the sclera. Its border with a lid is not part of the circle."""
    iris, sclera = mask == IRIS, mask == SCLERA
    pixels = _get_nonzero_points(iris)
    if len(pixels) < _MIN_PIXEL_COUNT:
        return None
    vertical_edges = _get_nonzero_points(iris[:, 1:] & sclera[:, :-1] | iris[:, :-1] & sclera[:, 1:]) + 0.5
    horizontal_edges = _get_nonzero_points(iris[1:] & sclera[:-1] | iris[:-1] & sclera[1:]) + 0.5j
    estimate = Iris(complex(pixels.mean()), (max(float(np.ptp(pixels.real)), float(np.ptp(pixels.imag))) + 1) / 2)
    if len(border := np.concatenate([vertical_edges, horizontal_edges])) < _MIN_PIXEL_COUNT:
        return estimate
    fitted = fit_circle(border)
    # A single short arc fits circles of any size.
    radius_ratio, offset = fitted.radius / estimate.radius, abs(fitted.centre - estimate.centre)
    return fitted if 0.7 < radius_ratio < 1.4 and offset < estimate.radius else estimate


def keep_largest_component(mask: Image) -> Image:
    label_count, components, stats, _ = cv2.connectedComponentsWithStats(mask)
    return as_image(components == 1 + stats[1:, cv2.CC_STAT_AREA].argmax()) if label_count > 1 else mask


def _get_nonzero_points(selection: NDArray[np.bool_]) -> Points:
    rows, columns = selection.nonzero()
    return np.asarray(columns + 1j * rows)


def measure_maps(sclera: Floats, iris: Floats, crop: Crop, image: Image) -> Eye | None:
    """The maps are probabilities in `crop`, which is level and contains all of `image`."""
    opening = sclera + iris
    labels = _compute_labels(opening, iris)
    if not labels.any():
        return None
    box, confidence = get_bounding_box(labels), float(opening[labels > 0].clip(max=1).mean())
    # The sclera alone would underestimate the openness.
    eye = measure_mask(labels if IRIS in labels else fill_convex_hull(labels), (0, 0), None, box, confidence)

    if (corners := eye.corners) is None:  # An empty mask does not distinguish a closed eye from no eye.
        return None

    def to_frame(point: Point) -> Point:
        position = crop.to_frame(complex(*point))
        return position.real, position.imag

    scale = abs(crop.step)
    eye = replace(eye, box=Box.from_centre(*to_frame(box.centre), box.width * scale, box.height * scale))
    # Enlarging the maps instead of the labels gives smooth edges.
    padded_crop = Crop(complex(*eye.box.centre), scale, (round(box.width) + 2, round(box.height) + 2))
    left, top, right, bottom = padded_crop.get_bounds(image)
    if right <= left or bottom <= top:
        return None
    enlarged = (crop.warp_to_frame(values, (left, top), (right - left, bottom - top)) for values in (opening, iris))
    masked = replace(eye, mask=_compute_labels(*enlarged), mask_origin=(left, top), centre=eye.box.centre)
    if not (eye.iris_centre and eye.iris_radius):  # Regions of sclera do not locate the lids.
        return replace(masked, corners=None, openness=None)
    return replace(
        masked,
        corners=(to_frame(corners[0]), to_frame(corners[1])),
        iris_centre=to_frame(eye.iris_centre),
        iris_radius=eye.iris_radius * scale,
    )


def get_bounding_box(mask: Image) -> Box:
    x, y, width, height = cv2.boundingRect(mask)
    return Box(x - 0.5, y - 0.5, width, height)


def fill_convex_hull(mask: Image) -> Image:
    hull = np.zeros_like(mask)
    if mask.any():
        cv2.fillConvexPoly(hull, cv2.convexHull(cv2.findNonZero(mask)), (1,))
    return hull


def _compute_labels(opening: Floats, iris: Floats) -> Image:
    inside = opening > 0.5
    return np.asarray(inside.view(np.uint8) + (inside & (2 * iris > opening)))
