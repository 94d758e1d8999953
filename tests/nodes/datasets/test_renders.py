"""The renderer's labels, against geometry and against what it draws."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamer.core.errors import StreamerError
from streamer.nodes.datasets.renders.eyeball import sample_eye_material, trace_eyeball
from streamer.nodes.datasets.renders.head_model import load_head_model
from streamer.nodes.datasets.renders.heads import Eyeball, compute_angles, compute_rotation, sample_head
from streamer.nodes.datasets.renders.lighting import sample_lighting
from streamer.nodes.datasets.renders.rasteriser import Camera, compute_normals, rasterise_triangles
from streamer.nodes.datasets.renders.renderer import render_head
from streamer.nodes.datasets.renders.textures import create_textures
from streamer.nodes.datasets.renders.views import ViewRenderer
from streamer.nodes.datasets.views import EYE_VIEW_CENTRE, MEDIUM_PX
from streamer.nodes.eyes.shape import fit_disc

from support.portraits import create_portrait

FRONTAL_CAMERA = Camera(np.eye(3, dtype=np.float32), np.zeros(3, np.float32), 100, 80, (79.5, 79.5), (160, 160))


@pytest.fixture(scope="module")
def model(data_directory):
    return load_head_model(data_directory / "eyes/ict-face-model/model.npz")


@pytest.fixture(scope="module")
def textures(data_directory, face_scene):
    return create_textures([create_portrait(data_directory, face_scene)])


@given(st.integers(0, 1000))
def test_the_rasteriser_equals_plain_numpy(seed):
    rng = np.random.default_rng(seed)
    points, values = rng.uniform(-5, 30, (12, 3)).astype("f"), rng.uniform(1, 2, (12, 1)).astype("f")
    triangles, actual = np.arange(12).reshape(4, 3), np.zeros((1, 20, 24), np.float32)
    rasterise_triangles(points, triangles, values, actual)
    pixels = np.stack([*np.meshgrid(np.arange(24), np.arange(20)), np.ones((20, 24))], axis=-1)
    expected, depths = np.zeros((20, 24)), np.full((20, 24), -np.inf)
    for triangle in triangles:
        weights = pixels @ np.linalg.inv(np.c_[points[triangle, :2], np.ones(3)])
        is_nearest = (weights >= 0).all(axis=-1) & (weights @ points[triangle, 2] > depths)
        expected[is_nearest] = (weights @ values[triangle, 0])[is_nearest]
        depths[is_nearest] = (weights @ points[triangle, 2])[is_nearest]
    assert (abs(actual[0] - expected) > 1e-3).sum() <= 1  # A pixel may lie on an edge.


def test_the_normals_equal_plain_numpy():
    vertices, triangles = np.random.default_rng(0).normal(size=(4, 3)).astype("f"), np.array([[0, 1, 2], [0, 2, 3]])
    first, second = (np.cross(vertices[b] - vertices[a], vertices[c] - vertices[a]) for a, b, c in triangles)
    expected = np.array([first + second, first, first + second, second])
    assert compute_normals(vertices, triangles) == pytest.approx(expected / np.linalg.norm(expected, axis=1)[:, None])


@given(st.floats(-80, 80), st.floats(-60, 60))
def test_angles_survive_a_rotation(yaw, pitch):
    rotation = compute_rotation(yaw, pitch)
    assert compute_angles(rotation[:, 2]) == pytest.approx((yaw, pitch), abs=1e-3)
    assert rotation[1, 0] == 0


@pytest.mark.parametrize("yaw", [0, 40])
def test_the_cornea_magnifies_the_pupil_as_in_a_real_eye(yaw):
    """The entrance pupil is about 1.13 times the real one, and an oblique view narrows it less than a cosine."""
    rng = np.random.default_rng(0)
    lighting = sample_lighting(rng, is_infrared=True)
    material = sample_eye_material(rng, 150, np.float32([100, 120, 160]), lighting)
    material = replace(material, pupil_radius_cm=0.2, pupil_aspect=1.0, pupil_offset=np.zeros(2, np.float32))
    eyeball = Eyeball(np.zeros(3, np.float32), compute_rotation(yaw, 0), 0.585)
    pupil = fit_disc(trace_eyeball(eyeball, material, lighting, FRONTAL_CAMERA, np.s_[0:160, 0:160])[2])
    assert pupil.radius / (0.2 * 80) == pytest.approx(1.13, abs=0.04)
    aspect = (1 - abs(pupil.elongation)) / (1 + abs(pupil.elongation))
    assert math.cos(math.radians(yaw)) - 0.01 < aspect < math.cos(math.radians(yaw / 1.3)) + 0.01


def render_maps(model, texture, gaze=(0, 0), closure=0.0):
    head = sample_head(model, texture, gaze, np.float32([closure, closure]), np.random.default_rng(1))
    camera = replace(FRONTAL_CAMERA, target=np.float32([-3.15, 3.4, 9]), pixels_per_cm=40)
    rng = np.random.default_rng(1)
    return render_head(model, head, texture, camera, sample_lighting(rng, is_infrared=False), rng).maps


def test_the_iris_and_the_upper_lid_follow_the_gaze(model, textures):
    ahead, down, aside = (render_maps(model, textures[0], gaze) for gaze in ((0, 0), (0, -20), (20, 0)))
    shift_px = 1.05 * math.sin(math.radians(20)) * 40
    assert fit_disc(down[2]).centre - fit_disc(ahead[2]).centre == pytest.approx(1j * shift_px, abs=2)
    assert fit_disc(aside[2]).centre - fit_disc(ahead[2]).centre == pytest.approx(shift_px, abs=2)
    assert down[1].nonzero()[0].min() - ahead[1].nonzero()[0].min() > shift_px / 2


def test_a_closed_eye_shows_no_eyeball(model, textures):
    areas = [render_maps(model, textures[0], closure=closure)[1].sum() for closure in (0, 0.5, 1)]
    assert areas[1] == pytest.approx(0.45 * areas[0], rel=0.25)
    assert areas[2] == 0


def test_eye_views_are_repeatable_and_centred(model, textures):
    renderer = ViewRenderer(model, textures)
    views, repeats = ([renderer.render_eye(np.random.default_rng(n), MEDIUM_PX) for n in range(12)] for _ in range(2))
    assert all(np.array_equal(view.pixels, repeat.pixels) for view, repeat in zip(views, repeats, strict=True))
    boxes = [cv2.boundingRect(view.pixels[3]) for view in views if view.pixels[4].any()]
    assert np.median([x + width / 2 for x, _, width, _ in boxes]) == pytest.approx(EYE_VIEW_CENTRE.real, abs=2)


def test_a_file_that_is_no_head_model_is_named(tmp_path):
    np.savez(tmp_path / "other.npz", values=[1])
    with pytest.raises(StreamerError, match=r"other\.npz"):
        load_head_model(tmp_path / "other.npz")
