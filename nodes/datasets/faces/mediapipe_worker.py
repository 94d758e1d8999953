"""Reads a JSON list of image paths from standard input, and prints a line of MediaPipe's points for each.

MediaPipe needs an older NumPy than streamer does, so this script runs in another interpreter and
imports nothing from streamer. Each line is a JSON list: the points of [right eye, left eye] predicted from the
image, the same predicted from its mirror image (both in the image's pixels), the head's [yaw, pitch], and
the FEATURE_POINTS. If either prediction finds no face, the line is [null, null].
"""

import json
import sys
from typing import Any

import cv2
import mediapipe
import numpy as np

# Nine points along each lid from the outer corner to the inner, then the iris's centre and rim.
UPPER_LIDS = [[33, 246, 161, 160, 159, 158, 157, 173, 133], [263, 466, 388, 387, 386, 385, 384, 398, 362]]
LOWER_LIDS = [[33, 7, 163, 144, 145, 153, 154, 155, 133], [263, 249, 390, 373, 374, 380, 381, 382, 362]]
IRISES = [[468, 469, 470, 471, 472], [473, 476, 475, 474, 477]]
EYE_POINTS = np.hstack([UPPER_LIDS, LOWER_LIDS, IRISES])
# Pairs of points that mirror each other: the eyes' corners, the cheeks and the mouth's corners.
RIGHT_SIDE, LEFT_SIDE = [33, 133, 234, 61], [263, 362, 454, 291]
FOREHEAD, CHIN = 10, 152
# The jaw, brows, nose and outer lips, in the order of the usual 68 facial landmarks.
FEATURE_POINTS = [
    *(127, 234, 93, 132, 58, 136, 150, 176, 152, 400, 379, 365, 288, 361, 323, 454, 356),
    *(70, 63, 105, 66, 107, 336, 296, 334, 293, 300),
    *(168, 197, 5, 4, 75, 97, 2, 326, 305),
    *(61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181),
]


def detect_mesh(mesh: Any, image: Any) -> Any:
    """Return every mesh point as x, y and depth in pixels, or None if there is no face."""
    margin = max(image.shape) // 8  # The detector misses faces that fill the image.
    padded = np.pad(image[..., ::-1], ((margin, margin), (margin, margin), (0, 0)))
    faces = mesh.process(np.ascontiguousarray(padded)).multi_face_landmarks
    if not faces:
        return None
    height, width = padded.shape[:2]
    normalised = np.array([(point.x, point.y, point.z) for point in faces[0].landmark])
    return normalised * (width, height, width) - (margin + 0.5, margin + 0.5, 0)


def compute_head_pose(points: Any) -> Any:
    """Return yaw and pitch in degrees. The pitch axis passes through the eyes, so roll affects neither."""
    x_axis = (points[LEFT_SIDE] - points[RIGHT_SIDE]).sum(axis=0)
    x_axis /= np.linalg.norm(x_axis)
    level_y_axis, y_axis = np.array([-x_axis[1], x_axis[0], 0]), points[CHIN] - points[FOREHEAD]
    pitch = np.arctan2(y_axis @ np.cross(level_y_axis, x_axis), y_axis @ level_y_axis)
    return np.degrees([np.arcsin(x_axis[2]), pitch])


def predict_labels(mesh: Any, image: Any) -> list[Any]:
    if image is None:
        return [None, None]
    points, mirrored = detect_mesh(mesh, image), detect_mesh(mesh, image[:, ::-1])
    if points is None or mirrored is None:
        return [None, None]
    unmirrored = mirrored[EYE_POINTS[::-1], :2] * (-1, 1) + (image.shape[1] - 1, 0)
    pose = (compute_head_pose(points) + compute_head_pose(mirrored) * (-1, 1)) / 2
    arrays = points[EYE_POINTS, :2], unmirrored, pose, points[FEATURE_POINTS, :2]
    return [values.round(2).tolist() for values in arrays]


def read_image(path: str) -> Any:
    try:
        return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    except (OSError, cv2.error):
        return None


def main() -> None:
    mesh = mediapipe.solutions.face_mesh.FaceMesh(static_image_mode=True, refine_landmarks=True)
    for path in json.load(sys.stdin):
        print(json.dumps(predict_labels(mesh, read_image(path))), flush=True)


if __name__ == "__main__":
    main()
