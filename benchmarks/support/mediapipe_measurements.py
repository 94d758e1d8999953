"""Exports Face Landmarker's head poses or blinks, in an interpreter that has MediaPipe.

usage: mediapipe_measurements.py pose|blinks INPUT_DIRECTORY OUTPUT_DIRECTORY MODEL
`pose` writes eyes.csv for images, and `blinks` writes STEM/blinks.csv for each video.
"""

import csv
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import mediapipe
import numpy as np
from mediapipe_peer import FRAME_INTERVAL_MS, IRIS_CENTRES, read_images

CLIP_FPS = 30
BLINK_START, BLINK_END = 0.2, 0.1
"""The rise of the mean eyeBlink blendshape over the clip's median."""

vision = mediapipe.tasks.vision


def open_landmarker(model_path: str, mode: Any, **outputs: bool) -> Any:
    options = vision.FaceLandmarkerOptions(mediapipe.tasks.BaseOptions(model_path), running_mode=mode, **outputs)
    return vision.FaceLandmarker.create_from_options(options)


def convert_image(image: np.ndarray) -> Any:
    return mediapipe.Image(mediapipe.ImageFormat.SRGB, cv2.cvtColor(image, cv2.COLOR_BGR2RGB))


def write_csv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def export_poses(image_directory: Path, output_directory: Path, model_path: str) -> None:
    rows = [["source", "face", "eye", "iris_x", "iris_y", "head_yaw", "head_pitch"]]
    with open_landmarker(model_path, vision.RunningMode.IMAGE, output_facial_transformation_matrixes=True) as model:
        for path in sorted(image_directory.iterdir()):
            image = cv2.imread(str(path))
            result = model.detect(convert_image(image))
            for face, matrix in zip(result.face_landmarks, result.facial_transformation_matrixes, strict=True):
                x, y, z = matrix[:3, 2] / np.linalg.norm(matrix[:3, 2])
                for side, index in zip(("right", "left"), IRIS_CENTRES, strict=True):
                    centre = np.array([face[index].x, face[index].y]) * image.shape[1::-1] - 0.5
                    rows.append([path.name, 0, side, *centre, *np.degrees([np.arctan2(x, z), np.arcsin(y)])])
    write_csv(output_directory / "eyes.csv", rows)


def measure_closures(path: Path, model_path: str) -> Iterator[float]:
    with open_landmarker(model_path, vision.RunningMode.VIDEO, output_face_blendshapes=True) as model:
        for index, image in enumerate(read_images(path)):
            faces = model.detect_for_video(convert_image(image), index * FRAME_INTERVAL_MS).face_blendshapes
            scores = [shape.score for face in faces for shape in face if shape.category_name.startswith("eyeBlink")]
            yield np.mean(scores) if scores else np.nan


def export_blinks(clip_directory: Path, output_directory: Path, model_path: str) -> None:
    for path in sorted(clip_directory.iterdir()):
        closures = np.array(list(measure_closures(path, model_path)))
        rows, start_index = [["start", "duration"]], None
        for index, rise in enumerate([*(closures - np.nanmedian(closures)), 0]):
            if start_index is None and rise > BLINK_START:
                start_index = index
            elif start_index is not None and not rise > BLINK_END:
                rows.append([start_index / CLIP_FPS, (index - start_index) / CLIP_FPS])
                start_index = None
        write_csv(output_directory / path.stem / "blinks.csv", rows)


if __name__ == "__main__":
    {"pose": export_poses, "blinks": export_blinks}[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4])
