"""The astronaut as a labelled photograph, from which a texture can be made."""

import numpy as np

from streamer.nodes.datasets.faces.labels import parse_teacher_label
from streamer.nodes.datasets.faces.photos import Photo
from streamer.nodes.datasets.renders.head_model import FEATURE_LANDMARKS


def create_teacher_points(iris, towards_nose, scale=1.0):
    """Return an eye's points in the teacher's layout."""
    x = np.linspace(-1, 1, 9)
    lids = [14 * towards_nose * x + height * 1j * (1 - x**2) for height in (-5, 4)]
    points = iris + scale * np.concatenate([*lids, 6 * np.array([0, 1, -1j, -1, 1j])])
    return np.c_[points.real, points.imag].tolist()


def create_portrait(data_directory, face_scene):
    """Its features are those of the mean head, aligned on the eyes."""
    right, left = face_scene.IRIS_CENTRES
    label = parse_teacher_label([create_teacher_points(right, 1, 0.7), create_teacher_points(left, -1, 0.7)])
    with np.load(data_directory / "eyes/ict-face-model/model.npz") as model:
        x, y, _ = model["vertices"][model["landmarks"][FEATURE_LANDMARKS]].T
    features = (right + left) / 2 + (x - 1j * (y - 3.5)) * (left - right) / 6.3
    return Photo("astronaut", face_scene.photo, label, features, np.zeros(2), human_labelled=True, precise=True)
