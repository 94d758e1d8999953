import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.nodes.common.box import Box
from streamer.nodes.common.geometry import Crop
from streamer.nodes.eyes import shape
from streamer.nodes.eyes.masks import measure_mask
from streamer.nodes.eyes.shape import Iris, fit_disc, fit_lids, rasterize_eye

OVERSAMPLING = 8
X, Y = ((np.arange(side * OVERSAMPLING) + 0.5) / OVERSAMPLING - 0.5 for side in (64, 32))
IDENTITY_CROP = Crop(31.5 + 15.5j, 1, (64, 32))


def compute_coverage(inside):
    return cv2.resize(inside.astype(np.float32), (64, 32), interpolation=cv2.INTER_AREA)


def render_opening(centre):
    arch = 1 - ((X - centre) / 18) ** 2
    return (16 - 8 * arch < Y[:, None]) & (Y[:, None] < 16 + 5 * arch)


def render_disc(centre):
    return abs(X + 1j * Y[:, None] - centre) < 8


@given(st.floats(28, 36), st.floats(12, 17))
def test_the_fit_has_subpixel_accuracy(x, y):
    upper, lower = fit_lids(compute_coverage(render_opening(x)))
    assert ((upper[0] + upper[-1]) / 2, upper.imag.min(), lower.imag.max()) == pytest.approx((x + 16j, 8, 21), abs=0.15)
    iris = fit_disc(compute_coverage(render_disc(complex(x, y))))
    assert (iris.centre, iris.radius) == pytest.approx((complex(x, y), 8), abs=0.05)


def test_a_soft_edge_does_not_shrink_the_eye():
    sharp = compute_coverage(render_opening(32))
    gaps = [np.diff(fit_lids(m).imag, axis=0).max() for m in (sharp, cv2.GaussianBlur(sharp, (1, 9), 1.5))]
    assert gaps[1] == pytest.approx(gaps[0], abs=0.05)


def test_a_hole_and_an_outlier_leave_one_solid_region():
    opening = compute_coverage(render_opening(32))
    opening[14:16, 30], opening[3, 40] = 0, 1
    mask, (x, y) = rasterize_eye(fit_lids(opening), Iris(32 + 14j, 8), IDENTITY_CROP, (32, 64))
    expected = compute_coverage(render_opening(32))[y : y + len(mask), x : x + mask.shape[1]] > 0.5
    assert ((mask > 0) == expected).mean() > 0.96
    assert len(cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]) == 1


def test_nothing_is_fitted_to_an_empty_map():
    assert fit_lids(np.zeros((32, 64), np.float32)) is None
    assert fit_disc(np.zeros((32, 64), np.float32)) is None


@pytest.mark.parametrize("centre", [0j, 99 + 5j, 500 + 500j])
def test_the_rasterized_mask_stays_inside_the_frame(centre):
    mask, (x, y) = rasterize_eye(
        fit_lids(compute_coverage(render_opening(32))), Iris(32 + 14j, 8), Crop(centre, 1, (64, 32)), (50, 100)
    )
    assert not mask.size or (x >= 0 and y >= 0 and x + mask.shape[1] <= 100 and y + mask.shape[0] <= 50)


def test_a_mask_gives_the_centre_of_a_half_occluded_iris():
    mask = (render_opening(32) * (1 + render_disc(30 + 10j))).astype(np.uint8)
    eye = measure_mask(mask, (100, 0), None, Box(0, 0, 1, 1), 1.0)
    assert eye.iris_centre == pytest.approx((100 + 30.5 * OVERSAMPLING - 0.5, 10.5 * OVERSAMPLING - 0.5), abs=0.5)
    assert (eye.iris_radius, eye.openness) == pytest.approx((8 * OVERSAMPLING, 13 / 36), rel=0.03)


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 70))
def test_the_lid_kernel_equals_plain_numpy(seed, rows, columns):
    opening = np.random.default_rng(seed).uniform(0.2, 1, (rows, columns)).astype(np.float32)
    weights = np.interp(opening, [shape.NOISE_FLOOR, 1 - shape.NOISE_FLOOR], [0, 1])
    heights = weights.sum(0)
    if heights.max() < 1:
        assert fit_lids(opening) is None
        return
    peak, present = heights.argmax(), np.minimum(heights, 1)
    x = peak - 0.5 + np.linspace(-present[:peak].sum(), present[peak:].sum(), shape.POINTS_PER_LID)
    centre, height = (np.interp(x, np.arange(columns), v) for v in (np.arange(rows) @ weights / heights, heights))
    y = shape._LID_PROJECTION @ np.r_[centre - height / 2, centre + height / 2]
    assert fit_lids(opening) == pytest.approx(x + 1j * y.reshape(2, -1), abs=1e-4)


@given(st.floats(0.3, 3), st.floats(-3, 3), st.booleans())
def test_the_rasterization_kernel_equals_plain_numpy(scale, roll, mirrored):
    lids, iris = fit_lids(compute_coverage(render_opening(30.3))), Iris(33.1 + 14.2j, 7.7)
    crop = Crop(50.3 + 30.1j, scale * np.exp(1j * roll), (64, 32), mirrored)
    positions = crop.from_frame(np.arange(90) + 1j * np.arange(70)[:, None])
    upper, lower = (np.interp(positions.real, lid.real, lid.imag, np.nan, np.nan) for lid in lids)
    expected = ((upper < positions.imag) & (positions.imag < lower)) * (
        1 + (abs(positions - iris.centre) <= iris.radius)
    )
    mask, (x, y) = rasterize_eye(lids, iris, crop, (70, 90))
    assert np.array_equal(mask, expected[y : y + len(mask), x : x + mask.shape[1]])
    assert mask.sum() == expected.sum()


@given(st.floats(0.5, 0.9), st.floats(-80, 80), st.booleans())
def test_an_ellipse_is_fitted_and_drawn(aspect, angle, mirrored):
    aligned = (X + 1j * Y[:, None] - (32 + 16j)) * np.exp(-1j * np.radians(angle))
    coverage = compute_coverage(np.hypot(aligned.real, aligned.imag / aspect) < 10)
    iris, crop = fit_disc(coverage), Crop(IDENTITY_CROP.centre, 1, (64, 32), mirrored)
    ellipse = iris.to_ellipse(crop)
    assert ellipse.radii == pytest.approx((10, 10 * aspect), abs=0.1)
    assert ellipse.angle == pytest.approx(-angle if mirrored else angle, abs=1.5)
    lids = np.linspace(-0.5, 63.5, shape.POINTS_PER_LID) + np.array([[-0.5j], [31.5j]])
    mask, _ = rasterize_eye(lids, iris, IDENTITY_CROP, (32, 64))
    assert ((mask == 2) != (coverage > 0.5)).sum() <= 6
