"""Turns frontal photographs into textures, each with its person's lid shape and resting iris position."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from sklearn.linear_model import Ridge

from streamer.core.arrays import Floats, Image
from streamer.core.errors import StreamerError

from ...common.geometry import Points, as_xy
from ..faces.labels import get_eye_pair
from ..faces.photos import Photo
from .head_model import select_control_points

EYE_DISTANCE_CM = 6.3
MAX_YAW_DEGREES, MAX_PITCH_DEGREES = 12, 14
MAX_IRIS_OFFSET_CM = 0.3
MIN_GAP_CM, MIN_SKIN_LEVEL = 0.72, 45
_MIRRORED_FEATURES = np.r_[16:-1:-1, 26:16:-1, 27:31, 35:30:-1, 42:35:-1, 47:42:-1]


@dataclass(frozen=True)
class FaceTexture:
    image: Image
    controls: Points
    """The features and lid points in `image`, for `HeadModel.texture_weights`."""
    eye_distance_px: float
    lids: Points
    """(eye, lid, POINTS_PER_LID) in centimetres from each eye's centre, with y up."""
    irises: Points
    """Each iris's centre at zero gaze, as `lids`."""
    iris_radius_cm: float
    skin_colour: Floats
    lid_colour: Floats
    hair_colour: Floats
    sclera_level: float
    human_labelled: bool


def create_textures(photos: Sequence[Photo]) -> list[FaceTexture]:
    """Return two mirrored textures for each photograph of a frontal face with open eyes."""
    candidates = (_create_texture(photo, mirrored) for photo in filter(_is_frontal, photos) for mirrored in (0, 1))
    textures = [
        texture
        for texture in candidates
        if texture.human_labelled
        or ((_get_lid_heights(texture) @ (1, -1)).min() > MIN_GAP_CM and texture.skin_colour.mean() > MIN_SKIN_LEVEL)
    ]
    if not (references := [texture for texture in textures if texture.human_labelled]):
        raise StreamerError("The data has no frontal photograph with human-labelled lids and irises.")
    # Only the studio portraits are known to look into the lens. They predict the others' irises from the lids.
    heights = np.concatenate([_get_lid_heights(texture) for texture in references])
    regression = Ridge(0.01).fit(heights, np.concatenate([texture.irises.imag for texture in references]))

    def infer_irises(texture: FaceTexture) -> FaceTexture:
        # A glance moves both irises the same way, so the difference of their offsets does not depend on it.
        x = (texture.irises.real - texture.irises.real.mean()).clip(-MAX_IRIS_OFFSET_CM, MAX_IRIS_OFFSET_CM)
        return replace(texture, irises=x + 1j * regression.predict(_get_lid_heights(texture)))

    return [texture if texture.human_labelled else infer_irises(texture) for texture in textures]


def _is_frontal(photo: Photo) -> bool:
    if photo.pose is None or photo.features is None or not photo.precise:
        return False
    return photo.human_labelled or bool((abs(photo.pose) < (MAX_YAW_DEGREES, MAX_PITCH_DEGREES)).all())


def _get_lid_heights(texture: FaceTexture) -> Floats:
    return np.asarray(texture.lids.imag[..., 6:11].mean(axis=2), np.float32)


def _create_texture(photo: Photo, mirrored: int) -> FaceTexture:
    assert photo.label is not None and photo.features is not None
    eyes, image = get_eye_pair(photo.label), photo.image
    outlines = np.array([eye.outline for eye in photo.label])
    centres = np.array([eyes.right, eyes.left])
    lids = ((outlines - centres[:, None, None]) / eyes.axis * EYE_DISTANCE_CM).conj()
    irises = ((np.array([eye.iris_centre for eye in photo.label]) - centres) / eyes.axis * EYE_DISTANCE_CM).conj()
    features = photo.features
    if mirrored:  # The image stays as it is; the mesh's left side reads the photograph's right.
        features, outlines = features[_MIRRORED_FEATURES], outlines[::-1]
        lids, irises = -lids[::-1].conj(), -irises[::-1].conj()

    def sample_colours(points: Points) -> Floats:
        positions = as_xy(points.reshape(1, -1))
        return np.asarray(cv2.remap(image, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[0], "f")

    cheeks = centres[:, None] + eyes.axis * (np.linspace(-0.15, 0.15, 9) + 0.42j)
    crown = eyes.midpoint + eyes.axis * (np.linspace(-0.7, 0.7, 15) - 1.45j)
    openings = outlines[:, 0] * 0.4 + outlines[:, 1] * 0.6
    return FaceTexture(
        image=image,
        controls=np.concatenate([features, select_control_points(outlines)]),
        eye_distance_px=eyes.distance,
        lids=lids,
        irises=irises,
        iris_radius_cm=float(np.mean([eye.iris_radius for eye in photo.label])) / eyes.distance * EYE_DISTANCE_CM,
        skin_colour=np.median(sample_colours(cheeks), axis=0),
        lid_colour=np.quantile(sample_colours(outlines[:, 0, 3:-3] - 0.08j * eyes.axis), 0.65, axis=0).astype("f"),
        hair_colour=np.median(sample_colours(crown), axis=0),
        sclera_level=float(np.quantile(sample_colours(openings).mean(axis=1), 0.85)),
        human_labelled=photo.human_labelled,
    )
