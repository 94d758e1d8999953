"""Renders of held-out people, whose head pose is exact."""

from pathlib import Path

import cv2
import numpy as np

from streamer.nodes.datasets.catalog import get_split
from streamer.nodes.datasets.faces.labels import get_eye_pair, parse_human_label, parse_teacher_label
from streamer.nodes.datasets.faces.photos import Photo
from streamer.nodes.datasets.renders.head_model import FEATURE_LANDMARKS, load_head_model
from streamer.nodes.datasets.renders.textures import EYE_DISTANCE_CM, create_textures
from streamer.nodes.datasets.renders.views import ViewRenderer

from .data import get_data_path, read_labels
from .measurement_scores import Label

IMAGE_COUNT = 600
EYE_HEIGHT_CM = 3.35
"""Of the mean head's eye corners."""


def load_portraits(split: str) -> list[Photo]:
    """The features, which the set does not label, are the mean head's, aligned on the eyes."""
    with np.load(get_data_path("eyes/ict-face-model/model.npz")) as model:
        x, y, _ = model["vertices"][model["landmarks"][FEATURE_LANDMARKS]].T
    directory, photos = get_data_path("eyes/london"), []
    for row in read_labels(directory):
        if "eyes" in row and get_split("london", row["subject"]) == split:
            label = parse_human_label(row["eyes"], parse_teacher_label(np.zeros((2, 23, 2))))
            eyes = get_eye_pair(label)
            features = eyes.midpoint + (x - 1j * (y - EYE_HEIGHT_CM)) * eyes.axis / EYE_DISTANCE_CM
            image = cv2.imread(str(directory / row["image"]))
            photos.append(Photo(row["subject"], image, label, features, np.zeros(2), human_labelled=True, precise=True))
    return photos


def write_rendered_heads(split: str, directory: Path) -> list[Label]:
    """`split` is "held_out" or "development"."""
    model = load_head_model(get_data_path("eyes/ict-face-model/model.npz"))
    renderer, rng = ViewRenderer(model, create_textures(load_portraits(split))), np.random.default_rng(14)
    directory.mkdir(parents=True, exist_ok=True)
    labels = []
    for index in range(IMAGE_COUNT):
        view = renderer.render_face(rng)
        grey, opacity = view.pixels
        image = np.where(opacity > 127, grey, rng.integers(40, 220, dtype=np.uint8))
        cv2.imwrite(str(directory / f"{index}.png"), cv2.resize(image, None, fx=2, fy=2))
        labels.append({"image": f"{index}.png", "yaw": view.pose.real, "pitch": view.pose.imag})
    return labels
