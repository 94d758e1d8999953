"""Shades a head: textured skin, hair, and an eyeball behind each membrane."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from streamer.core.arrays import Floats, Image

from ...common.geometry import as_xy, normalise_vectors
from ...common.images import rescale_image
from .accessories import draw_lashes, draw_spectacles
from .eyeball import sample_eye_material, trace_eyeball
from .head_model import HeadModel
from .heads import Eyeball, Head
from .lighting import Lighting, compute_smoothstep
from .rasteriser import Camera, compute_normals, rasterise_triangles
from .textures import FaceTexture

SPECTACLES_PROBABILITY = 0.3
_SKULL_CENTRE = np.array([0, 4, 1], np.float32)


@dataclass(frozen=True)
class Render:
    image: Floats
    coverage: Floats
    """1 on the head, and 0 on the background."""
    maps: Floats
    """(4, height, width) for the right eye: its outline, the visible eyeball, the whole iris and the whole pupil."""
    is_eye_visible: bool


def add_hair(model: HeadModel, head: Head, rng: Generator) -> tuple[Head, Floats]:
    """Inflate the scalp. Also return each vertex's coverage by hair."""
    x, y, z = model.vertices.T
    waves = np.sin(x * rng.uniform(0.3, 1.5) + rng.uniform(0, 6)) * rng.uniform(0, 1)
    length = rng.uniform(0, 12) * (rng.random() < 0.4)
    hairline = np.interp(z, [-6, -1.5, 0.5, 4, 7, 9], [-4 - length, -1 - length, 5.5 - length, 5.5 - length, 8, 10])
    hair = compute_smoothstep(y - hairline + waves + rng.uniform(-1, 3) * (z > 6), 0, 0.8) * (rng.random() > 0.08)
    outwards = normalise_vectors(model.vertices - _SKULL_CENTRE)
    tufts = 1 + 0.25 * np.sin(outwards @ rng.normal(0, 5, (3, 3)) + 1).sum(axis=1)
    thickness = compute_smoothstep(y - hairline, -0.5, 3) * hair * tufts * rng.uniform(0.3, 2.8)
    vertices = head.vertices - ((x - x.clip(-7.5, 7.5)) * hair)[:, None] * (1, 0, 0)  # Hair covers the ears.
    return replace(head, vertices=(vertices + outwards * thickness[:, None]).astype(np.float32)), hair


def render_head(
    model: HeadModel,
    head: Head,
    texture: FaceTexture,
    camera: Camera,
    lighting: Lighting,
    rng: Generator,
    hair: Floats | None = None,
) -> Render:
    lids = model.get_lids(head.vertices)
    photo, positions = _prepare_photo(model, texture, camera)
    skin_level = rng.uniform(130, 200) if lighting.is_infrared else float(texture.skin_colour.mean())
    gains, colours, sheen = _shade_vertices(model, head, texture, camera, lighting, rng, hair)
    attributes = np.column_stack([positions, gains, colours, sheen, _get_membrane_attributes(model, lids)])
    buffer = np.zeros((attributes.shape[1], *camera.size[::-1]), np.float32)
    rasterise_triangles(camera.project_points(head.vertices), model.triangles, attributes.astype("f"), buffer)
    texels = cv2.remap(photo, buffer[0], buffer[1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    image = np.asarray(texels * cv2.merge([buffer[2]] * 3) + cv2.merge(list(buffer[3:6])), np.float32)
    if lighting.is_infrared:  # Pigment is transparent, so the skin is pale and has less contrast.
        red = (image[..., 2].clip(min=1) / (texture.skin_colour[2] * lighting.exposure)) ** rng.uniform(0.45, 1)
        image = np.asarray(cv2.merge([red * np.float32(skin_level * lighting.exposure)] * 3))
    image += buffer[6][..., None]

    maps = _draw_eyes(image, buffer[7:], head, texture, skin_level, camera, lighting, rng)
    seed = rng.integers(1 << 32)
    for side in (0, 1):
        is_behind_nose = camera.rotation[2, 0] * (1, -1)[side] > 0.75
        if not is_behind_nose and camera.project_points(lids[side, 0, -1])[0] < camera.size[0]:
            draw_lashes(image, camera, lids[side], float(head.closures[side]), np.random.default_rng(seed))
    # Otherwise the eyes would be sharper than the photograph's skin, which is a cue that no camera gives.
    blur_cm = rng.uniform(0.005, 0.03 if texture.human_labelled else 0.045)
    image = np.asarray(cv2.GaussianBlur(image, (0, 0), blur_cm * camera.pixels_per_cm), np.float32)
    centres = lids[:, 0, [0, -1]].mean(axis=1)
    is_visible = rng.random() > SPECTACLES_PROBABILITY or draw_spectacles(image, camera, centres, lighting, rng)
    return Render(image, (buffer[7] > 0).astype(np.float32), maps, is_visible)


def _prepare_photo(model: HeadModel, texture: FaceTexture, camera: Camera) -> tuple[Image, Floats]:
    """Reduce a photograph that would alias. Also return each vertex's position in it."""
    positions, scale = (
        model.texture_weights @ as_xy(texture.controls),
        camera.pixels_per_cm * 8 / texture.eye_distance_px,
    )
    if scale > 0.7:
        return texture.image, positions
    return rescale_image(texture.image, scale), np.asarray((positions + 0.5) * scale - 0.5, np.float32)


def _shade_vertices(
    model: HeadModel,
    head: Head,
    texture: FaceTexture,
    camera: Camera,
    lighting: Lighting,
    rng: Generator,
    hair: Floats | None,
) -> tuple[Floats, Floats, Floats]:
    """Return each vertex's gain for the photograph, the colour that replaces the rest of it, and the highlight."""
    x, y, z = model.vertices.T
    # A frontal photograph shows the sides and the underside of the head too obliquely.
    weights = compute_smoothstep(z - 0.35 * (-y - 1).clip(0, 7), 4, 6.5)
    colours = np.tile(texture.skin_colour * np.float32(rng.uniform(0.75, 1)), (len(x), 1))
    lid_weights = model.lid_weights.reshape(len(x), 2, 2, -1)[:, :, 0].sum(axis=2).clip(0, 1)
    # Unfolding would stretch the photograph's lashes over the whole lid.
    unfolded = compute_smoothstep(lid_weights @ head.closures, 0.1, 0.8) * np.float32(rng.uniform(0.6, 1))
    colours[unfolded > 0] = texture.lid_colour * rng.uniform(0.9, 1.15)
    weights *= 1 - unfolded
    if hair is not None:
        hair_colour = texture.hair_colour if rng.random() < 0.4 else np.full(3, rng.uniform(10, 80))
        colours += (hair_colour * rng.lognormal(0, 0.3 * rng.random(), (len(x), 1)) - colours) * hair[:, None]
        colours[y + 0.2 * z < rng.uniform(-14, -10)] = rng.uniform(10, 240)
        weights *= 1 - hair

    normals = compute_normals(head.vertices, model.triangles) @ camera.rotation.T
    socket = np.exp(-((abs(x) - 2.9) ** 2 / 6 + (y - 3.9) ** 2 / 2.5)) * np.float32(rng.uniform(0, 0.75) ** 2)
    diffuse = lighting.compute_diffuse(normals) * (1 - socket)
    sheen = lighting.compute_specular(normals, rng.uniform(10, 60)) * np.float32(70 * rng.random() ** 2)
    return diffuse * weights, colours * (diffuse * (1 - weights))[:, None], sheen


def _get_membrane_attributes(model: HeadModel, lids: Floats) -> Floats:
    """Return 1 for the skin or 2 plus the eye's index, the fraction along the lids, and the distance to each lid."""
    eye, fraction, is_lower = model.membrane.T
    gaps = np.zeros_like(eye)
    for side, (upper, lower) in enumerate(lids):
        selected = eye == side + 1
        gaps[selected] = np.interp(fraction[selected], np.linspace(0, 1, len(upper)), (upper - lower)[:, 1])
    return np.column_stack([eye + 1, fraction, gaps * is_lower, gaps * (1 - is_lower)])


def _draw_eyes(
    image: Floats,
    membrane: Floats,
    head: Head,
    texture: FaceTexture,
    skin_level: float,
    camera: Camera,
    lighting: Lighting,
    rng: Generator,
) -> Floats:
    if lighting.is_infrared:
        sclera_level = skin_level * rng.uniform(0.6, 1.15)
    else:
        sclera_level = float(np.clip(texture.sclera_level * rng.uniform(0.8, 1.3), 0.55 * skin_level, 240))
    material = sample_eye_material(rng, sclera_level, texture.skin_colour, lighting)
    redness = 1 + rng.random((2, 1)) * np.array([0, -0.15, 0.03]) * (not lighting.is_infrared)
    rim_gain, caruncle_gain = (redness * rng.uniform((0.85, 0.65), (1.3, 1.15))[:, None]).astype(np.float32)
    upper_rim_cm, lower_rim_cm, caruncle_start = rng.uniform((0, 0.01, 0.84), (0.04, 0.085, 0.94)).tolist()
    caruncle_start += 0.35 * head.epicanthus
    shadow_depth, shadow_cm, corner_shadow, pinkness = rng.uniform((0.2, 0.08, 0, 0), (0.8, 0.35, 0.45, 1)).tolist()

    maps = np.zeros((4, *image.shape[:2]), np.float32)
    for side, eyeball in enumerate(head.eyeballs):
        outline = abs(membrane[0] - 2 - side) < 0.5
        disc = _draw_iris_disc(eyeball, camera) if side == 0 else np.zeros(outline.shape, np.uint8)
        x, y, width, height = cv2.boundingRect(outline.view(np.uint8) | disc)
        if not width:
            continue
        region = np.s_[y : y + height, x : x + width]
        colours, reflections, pupil = trace_eyeball(eyeball, material, lighting, camera, region)
        fraction, below_upper, above_lower = membrane[1:, *region]
        caruncle = compute_smoothstep(fraction + 0.3 * (above_lower - below_upper) ** 2 - caruncle_start, -0.03, 0.03)
        rim = 1 - compute_smoothstep(np.minimum(above_lower - lower_rim_cm, below_upper - upper_rim_cm), -0.02, 0.02)
        colours *= (1 - 0.25 * np.exp((lower_rim_cm - above_lower).clip(max=0) / 0.05))[..., None]
        tissue = image[region][[0, -1]].mean(axis=(0, 1))
        conjunctiva = np.maximum(caruncle, pinkness * (1 - head.epicanthus) * (2 * fraction - 1) ** 4)
        colours += (tissue * caruncle_gain - colours) * conjunctiva[..., None]
        colours += (tissue * rim_gain - colours) * rim[..., None]
        exposure = (1 - shadow_depth * np.exp(-below_upper / shadow_cm)) * (1 - corner_shadow * (2 * fraction - 1) ** 4)
        aperture = (1 - rim) * (1 - caruncle) * outline[region]
        colours = colours * exposure[..., None] + (reflections * aperture * exposure**2)[..., None]
        np.copyto(image[region], colours, where=outline[region][..., None])
        if side == 0:
            maps[0], maps[2], maps[1][region], maps[3][region] = outline, disc / 255, aperture > 0.5, pupil
    return maps


def _draw_iris_disc(eyeball: Eyeball, camera: Camera) -> Image:
    """Return the coverage of the projected limbus, from 0 to 255."""
    radii = eyeball.axes[:, :2].T * eyeball.iris_radius_cm
    centre, *ends = camera.project_points(eyeball.limbus_centre + np.vstack([np.zeros(3), radii]))[:, :2]
    to_unit = np.linalg.pinv(np.array(ends - centre)).astype(np.float32)
    x, y = np.arange(camera.size[0], dtype="f") - centre[0], np.arange(camera.size[1], dtype="f")[:, None] - centre[1]
    distances = cv2.magnitude(x * to_unit[0, 0] + y * to_unit[1, 0], x * to_unit[0, 1] + y * to_unit[1, 1])
    radius_px = eyeball.iris_radius_cm * camera.pixels_per_cm
    return np.asarray(((1 - distances) * (255 * radius_px) + 128).clip(0, 255), np.uint8)
