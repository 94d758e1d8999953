"""Samples the geometry of a head: identity, expression, lids, gaze and pose."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from streamer.core.arrays import Floats

from .head_model import HeadModel
from .textures import FaceTexture

SIDE_SUFFIXES = "RL"
NASAL_SIGNS = (1, -1)
"""The direction of the nose along x, from each eye."""
EPICANTHUS_PROBABILITY = 0.35
LIMBUS_DEPTH_CM = 0.17
"""From the middle of the lids' margins back to the iris's rim."""


@dataclass(frozen=True)
class Eyeball:
    limbus_centre: Floats
    axes: Floats
    """(3, 3): columns x, y and the optical axis."""
    iris_radius_cm: float


@dataclass(frozen=True)
class Head:
    """In the model's coordinates."""

    vertices: Floats
    eyeballs: tuple[Eyeball, Eyeball]
    gaze: Floats
    """A unit vector along the visual axes."""
    closures: Floats
    """From 0, open as usual for this gaze, to 1."""
    epicanthus: float
    """From 0 to 1, how far a fold of the upper lid covers the inner corner."""


def compute_rotation(yaw: float, pitch: float) -> Floats:
    """Return the rotation that turns +z to `yaw` and `pitch` degrees. The x axis stays horizontal."""
    a, b = math.radians(yaw), math.radians(pitch)
    turn = [[math.cos(a), 0, math.sin(a)], [0, 1, 0], [-math.sin(a), 0, math.cos(a)]]
    nod = [[1, 0, 0], [0, math.cos(b), math.sin(b)], [0, -math.sin(b), math.cos(b)]]
    return np.asarray(np.array(turn) @ nod, np.float32)


def compute_angles(direction: Floats) -> tuple[float, float]:
    """Return the yaw and pitch of a unit vector, in degrees."""
    x, y, z = direction.tolist()
    return math.degrees(math.atan2(x, z)), math.degrees(math.atan2(y, math.hypot(x, z)))


def sample_gaze(rng: Generator, rotation: Floats) -> tuple[float, float]:
    """Return yaw and pitch relative to a head with `rotation`. People often look near the camera."""
    mode = rng.random()
    if mode < 0.3:
        angles = np.array(compute_angles(rotation[2])) + rng.normal(0, (10, 8))
    else:
        angles = rng.normal(0, (13, 11)) if mode < 0.75 else rng.uniform((-40, -35), (40, 30))
    limits = rng.uniform(0.7, 1) * np.array([42, 35])
    yaw, pitch = angles.clip(-limits, limits).tolist()
    return yaw, pitch


def sample_closures(rng: Generator, blink_probability: float) -> Floats:
    if rng.random() > blink_probability:
        return np.zeros(2, np.float32)
    closures = np.full(2, min(rng.uniform(0.1, 1.6), 1), np.float32)
    closures[1] *= rng.random() > 0.1  # A wink.
    return closures


def sample_head(
    model: HeadModel, texture: FaceTexture, gaze: tuple[float, float], closures: Floats, rng: Generator
) -> Head:
    identity = rng.normal(0, 0.9, len(model.identity_modes)).astype(np.float32)
    vertices = model.vertices + np.tensordot(identity, model.identity_modes, 1)
    lids = model.get_lids(vertices)
    centres = lids[:, 0, [0, -1]].mean(axis=1)
    scale = rng.normal(1, 0.025)
    # A model-labelled outline is too close to the mean shape, so the identity adds its own variation.
    variation = lids - centres[:, None, None] - _centre_lids(model.get_lids(model.vertices))
    lids[..., :2] = centres[:, None, None, :2] + np.stack([texture.lids.real, texture.lids.imag], -1) * scale
    lids[..., :2] += variation[..., :2] * (0.2 if texture.human_labelled else 0.45)
    epicanthus = rng.random() * (rng.random() < EPICANTHUS_PROBABILITY)
    inwards = np.linspace(0, 1, lids.shape[2])
    lids[..., 0] -= 0.4 * epicanthus * np.multiply.outer(NASAL_SIGNS, inwards**4)[:, None]
    lids[:, 0, :, 1] -= rng.uniform(0, 0.15) * epicanthus * np.sin(np.pi * inwards)
    vertices = model.move_lids(vertices, lids)

    iris_radius = float(np.clip(texture.iris_radius_cm * rng.normal(1, 0.03), 0.5, 0.66)) * scale
    lever, kappa = rng.normal(1.05, 0.05), rng.normal((4, 0), (1.5, 1.2))
    eyeballs = []
    for side, sign in enumerate(NASAL_SIGNS):
        iris = texture.irises[side] * scale + complex(*rng.normal(0, 0.015 if texture.human_labelled else 0.03, 2))
        depth = lids[side, :, 7:10, 2].mean() - LIMBUS_DEPTH_CM + rng.normal(0, 0.03)
        rest = np.array([centres[side, 0] + iris.real, centres[side, 1] + iris.imag, depth], np.float32)
        rest_axes = compute_rotation(-sign * kappa[0], kappa[1])
        axes = compute_rotation(*gaze) @ rest_axes
        eyeballs.append(Eyeball((rest + lever * (axes[:, 2] - rest_axes[:, 2])).astype("f"), axes, iris_radius))

    for name, weight in _sample_expression(gaze, rng).items():
        if weight > 0:
            vertices += np.float32(weight) * model.expression_modes[name]
    vertices = _close_lids(model, vertices, closures)
    return Head(vertices, (eyeballs[0], eyeballs[1]), compute_rotation(*gaze)[:, 2], closures, epicanthus)


def _centre_lids(lids: Floats) -> Floats:
    return np.asarray(lids - lids[:, :1, [0, -1]].mean(axis=2, keepdims=True))


def _sample_expression(gaze: tuple[float, float], rng: Generator) -> dict[str, float]:
    yaw, pitch = gaze
    following = rng.uniform(0.7, 1.25)
    both = {"eyeLookDown": -pitch / 36 * following, "eyeLookUp": pitch / 22 * following}
    both["eyeWide"] = rng.normal(0, 0.12) + (rng.random() < 0.06) * rng.uniform(0, 0.9)
    both["eyeBlink"] = -0.4 * both["eyeWide"]
    for name, probability in (("eyeSquint", 0.12), ("browDown", 0.15), ("browInnerUp", 0.15), ("browOuterUp", 0.15)):
        both[name] = (rng.random() < probability) * rng.uniform(0, 0.9)
    smile = (rng.random() < 0.2) * rng.random()
    both |= {"mouthSmile": smile, "cheekRaiser": smile * rng.uniform(0, 0.8)}
    weights = {f"{name}_{suffix}": weight for name, weight in both.items() for suffix in SIDE_SUFFIXES}
    for suffix, sign in zip(SIDE_SUFFIXES, NASAL_SIGNS, strict=True):
        weights |= {f"eyeLookIn_{suffix}": sign * yaw / 35, f"eyeLookOut_{suffix}": -sign * yaw / 35}
    return weights | {"jawOpen": (rng.random() < 0.15) * rng.uniform(0, 0.5)}


def _close_lids(model: HeadModel, vertices: Floats, closures: Floats) -> Floats:
    """The blink shape unfolds the skin, but closes only the mean head exactly, so the gap is then corrected."""
    lids = model.get_lids(vertices)
    gaps = lids[:, 0] - lids[:, 1]
    gaps[..., 1] = gaps[..., 1].clip(min=0)
    for suffix, closure, gap in zip(SIDE_SUFFIXES, closures, gaps, strict=True):
        vertices = vertices + closure * min(gap[:, 1].max() / 0.9, 1.1) * model.expression_modes[f"eyeBlink_{suffix}"]
    lids = model.get_lids(vertices)
    lids[:, 0] = lids[:, 1] + gaps * (1 - closures[:, None, None])
    return model.move_lids(vertices, lids)
