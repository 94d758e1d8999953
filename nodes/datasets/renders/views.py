"""Renders random views of eyes and faces."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from streamer.core.arrays import Floats, Image

from ...common.geometry import as_points
from ...eyes.geometry import EYE_WIDTH, MIN_FORESHORTENING
from ..augmentation import sample_log_uniform
from ..views import (
    CLOSE_PX,
    EYE_VIEW_CENTRE,
    EYE_VIEW_SIZE,
    FACE_VIEW_CENTRE,
    FACE_VIEW_EYE_DISTANCE_PX,
    FACE_VIEW_SIZE,
    EyeView,
    FaceView,
)
from .head_model import HeadModel
from .heads import compute_angles, compute_rotation, sample_closures, sample_gaze, sample_head
from .lighting import compute_smoothstep, sample_lighting
from .rasteriser import Camera
from .renderer import add_hair, render_head
from .textures import FaceTexture


class ViewRenderer:
    def __init__(self, model: HeadModel, textures: Sequence[FaceTexture]) -> None:
        x, y, z = model.vertices.T
        self._model = model
        self._eye_model = model.select_vertices((x < 5.5) & (y > -2) & (y < 9) & (z > 1.5))
        self._textures = textures
        self._studio_textures = [texture for texture in textures if texture.human_labelled]

    def render_eye(self, rng: Generator, nominal_width: int) -> EyeView:
        is_close = nominal_width == CLOSE_PX
        textures = self._studio_textures if rng.random() < (0.7 if is_close else 0.45) else self._textures
        texture, model = textures[int(rng.integers(len(textures)))], self._eye_model
        is_turned = rng.random() < (0.25 if is_close else 0.45)
        yaw, pitch = (rng.normal(0, (30, 18)) if is_turned else rng.normal(0, (8, 6.5))).tolist()
        rotation = _compute_level_rotation(yaw if yaw > -52 else -yaw * 1.2, pitch)
        closures = sample_closures(rng, 0.12 if is_close else 0.2)
        head = sample_head(model, texture, sample_gaze(rng, rotation), closures, rng)
        corners = model.get_lids(head.vertices)[:, 0, [0, -1]]
        centres, oversampling = corners.mean(axis=1), 1 if is_close else 2
        scale = nominal_width * oversampling / EYE_WIDTH / _compute_pair_length(centres, rotation)
        principal_point = (EYE_VIEW_CENTRE + 0.5 + 0.5j) * oversampling - (0.5 + 0.5j)
        size = EYE_VIEW_SIZE[0] * oversampling, EYE_VIEW_SIZE[1] * oversampling
        distance_cm = sample_log_uniform(rng, 12 if is_close else 30, 200)
        camera = Camera(rotation, centres[0], distance_cm, scale, (principal_point.real, principal_point.imag), size)
        lighting = sample_lighting(rng, is_infrared=rng.random() < (0.55 if is_close else 0.12))
        render = render_head(model, head, texture, camera, lighting, rng)
        background = (1 - render.coverage) * (255 * rng.random() ** 2 * lighting.exposure)
        colours = [np.asarray(plane + background, np.float32) for plane in cv2.split(render.image)]
        planes = [
            *([_add_stray_glints(colours[1], rng)] * 3 if lighting.is_infrared else colours),
            *(render.maps * 255),
        ]
        pixels = np.array([_quantise_plane(plane, EYE_VIEW_SIZE) for plane in planes])
        outer, inner = as_points(camera.project_points(corners[0])[:, :2]) / oversampling
        x, y, _ = (rotation @ head.gaze).tolist()
        visibility = float(render.is_eye_visible)
        return EyeView(pixels, nominal_width, complex(inner - outer), complex(x, -y), visibility, (1, 1, 1, 1, 1))

    def render_face(self, rng: Generator) -> FaceView:
        texture, model = self._textures[int(rng.integers(len(self._textures)))], self._model
        yaw = rng.normal(0, 24) if rng.random() < 0.5 else rng.uniform(-95, 95)
        pitch = rng.normal(0, 15) if rng.random() < 0.65 else rng.uniform(-55, 55)
        rotation = _compute_level_rotation(yaw, pitch)
        head = sample_head(model, texture, sample_gaze(rng, rotation), sample_closures(rng, 0.15), rng)
        head, hair = add_hair(model, head, rng)
        # The shoulders follow only a part of the head's turn.
        body = rotation.T @ compute_rotation(yaw * rng.random(), pitch * rng.random() ** 2)
        is_body = compute_smoothstep(model.vertices[:, 1] + 0.6 * model.vertices[:, 2], -3.5, -10)[:, None]
        offsets = head.vertices - np.array([0, -5, 0], np.float32)
        head = replace(head, vertices=(head.vertices + is_body * (offsets @ body.T - offsets)).astype("f"))

        centres = model.get_lids(head.vertices)[:, 0, [0, -1]].mean(axis=1)
        length, near = _compute_pair_length(centres, rotation), int(rotation[2, 0] > 0)
        target = centres[near] + rotation[0] * length * (0.5 - near)
        principal_point = FACE_VIEW_CENTRE.real, FACE_VIEW_CENTRE.imag
        scale, distance_cm = FACE_VIEW_EYE_DISTANCE_PX / length, sample_log_uniform(rng, 35, 250)
        camera = Camera(rotation, target.astype(np.float32), distance_cm, scale, principal_point, FACE_VIEW_SIZE)
        camera = _align_pair(camera, centres, near)
        render = render_head(model, head, texture, camera, sample_lighting(rng, rng.random() < 0.05), rng, hair)
        grey = np.asarray(cv2.cvtColor(render.image, cv2.COLOR_BGR2GRAY), np.float32)
        pixels = np.array([_quantise_plane(plane, FACE_VIEW_SIZE) for plane in (grey, render.coverage * 255)])
        return FaceView(pixels, complex(*compute_angles(rotation[:, 2])), 1.0)


def _compute_level_rotation(yaw: float, pitch: float) -> Floats:
    """In a profile the eyes' axis points at the camera, so the head's vertical axis defines what is level."""
    rotation = compute_rotation(min(max(yaw, -95), 95), min(max(pitch, -55), 55))
    weight = float(compute_smoothstep(abs(yaw), 45, 80))
    across, upwards = complex(max(rotation[0, 0], 0), 0), complex(rotation[1, 1], -rotation[0, 1])
    angle = cmath.phase(across + weight * upwards)
    cosine, sine = math.cos(angle), math.sin(angle)
    return np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]], np.float32) @ rotation


def _compute_pair_length(centres: Floats, rotation: Floats) -> float:
    axis = centres[1] - centres[0]
    return float(max(rotation[0] @ axis, MIN_FORESHORTENING * np.linalg.norm(axis)))


def _align_pair(camera: Camera, centres: Floats, near: int) -> Camera:
    """Correct the scale and the position for perspective, so that the eyes lie exactly on the view's pair."""
    points = camera.project_points(centres)
    min_length = MIN_FORESHORTENING * np.linalg.norm(centres[1] - centres[0]) * camera.pixels_per_cm
    scale = FACE_VIEW_EYE_DISTANCE_PX / max(points[1, 0] - points[0, 0], min_length)
    camera = replace(camera, pixels_per_cm=camera.pixels_per_cm * float(scale))
    x, y, _ = camera.project_points(centres[near]).tolist()
    shift = FACE_VIEW_CENTRE + (near - 0.5) * FACE_VIEW_EYE_DISTANCE_PX - complex(x, y)
    x, y = camera.principal_point
    return replace(camera, principal_point=(x + shift.real, y + shift.imag))


def _add_stray_glints(grey: Floats, rng: Generator) -> Floats:
    """Add an emitter's reflections on tears and lenses, and the halo around every saturated spot."""
    for _ in range(rng.choice([0, 0, 1, 2, 5])):
        centre = (rng.normal(0.5, 0.22, 2) * grey.shape[::-1]).astype(int).tolist()
        radii = (sample_log_uniform(rng, 1, 7) * rng.uniform(0.6, 1.4, 2)).astype(int).tolist()
        cv2.ellipse(grey, centre, radii, rng.uniform(0, 180), 0, 360, (sample_log_uniform(rng, 150, 900),), cv2.FILLED)
    halo = cv2.GaussianBlur((grey - 200).clip(min=0), (0, 0), rng.uniform(1.5, 5))
    return np.asarray(grey + halo * np.float32(rng.uniform(0, 0.6)))


def _quantise_plane(plane: Floats, size: tuple[int, int]) -> Image:
    return np.asarray(cv2.convertScaleAbs(cv2.resize(plane.clip(min=0), size, interpolation=cv2.INTER_AREA)))
