"""Creates and reads the label file of `streamer train label`.

MediaPipe is the teacher model, so that training is not limited to the few human-labelled images.
"""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import track

from streamer.core.arrays import Floats
from streamer.core.errors import StreamerError

from ...common.geometry import Points, as_points
from ..catalog import ImageRecord, list_image_records
from .labels import FaceLabel, LabelBias, parse_human_label, parse_teacher_label

MAX_DISAGREEMENT = 0.08
"""In eye distances, between the predictions for an image and its mirror image. Labels above it are discarded."""
MAX_PRECISE_DISAGREEMENT = 0.035
"""Labels within it are accurate enough for lids and irises, and not only for eye positions."""


@dataclass(frozen=True)
class TeacherPrediction:
    label: FaceLabel
    disagreement: float
    pose: Floats | None
    """Yaw and pitch, in degrees."""
    features: Points | None
    """The jaw, brows, nose and outer lips: the usual 68 landmarks without the eyes and the inner lips."""


@dataclass(frozen=True)
class LabelledRecord:
    record: ImageRecord
    prediction: TeacherPrediction
    label: FaceLabel
    """The human label if there is one, otherwise the bias-corrected teacher label."""
    human_labelled: bool

    @property
    def precise(self) -> bool:
        return self.human_labelled or self.prediction.disagreement <= MAX_PRECISE_DISAGREEMENT


def label_datasets(data_directory: Path, interpreter: Path) -> dict[str, Any]:
    """Label the training and development images of every data set."""
    records = list_image_records(data_directory, "training") + list_image_records(data_directory, "development")
    return label_images(records, interpreter)


def label_images(records: list[ImageRecord], interpreter: Path) -> dict[str, Any]:
    """Return a row of the label file, by record name, for each image in which the teacher finds a face."""
    outputs = zip(records, track(_run_teacher(records, interpreter), "Labelling", total=len(records)), strict=True)
    return {record.name: _create_row(*output) for record, output in outputs if None not in output}


def _create_row(points: Any, mirrored_points: Any, pose: Any = None, features: Any = None) -> dict[str, Any]:
    """`disagreement` is the larger of the two eyes' mean differences, in eye distances."""
    right_eye, left_eye = np.mean(points, axis=1)
    differences = np.linalg.norm(np.subtract(points, mirrored_points), axis=2).mean(axis=1)
    return {
        "points": np.mean([points, mirrored_points], axis=0).round(2).tolist(),
        "disagreement": float(differences.max() / np.linalg.norm(left_eye - right_eye)),
        "pose": pose,
        "features": features,
    }


def _run_teacher(records: list[ImageRecord], interpreter: Path) -> Iterator[Any]:
    command = [str(interpreter), "-I", str(Path(__file__).with_name("mediapipe_worker.py"))]
    remedy = "Set --mediapipe to the Python of an environment with mediapipe==0.10.21."
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stderr:
        stdin.write(json.dumps([str(record.path) for record in records]).encode())
        stdin.seek(0)
        try:
            worker = subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr)
        except OSError as error:
            raise StreamerError(f"Cannot run {interpreter}: {error.strerror}. {remedy}") from error
        with worker:
            yield from map(json.loads, worker.stdout or ())
        if worker.returncode:
            stderr.seek(0)
            last_line = stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise StreamerError(f"{interpreter} exited with status {worker.returncode}: {last_line}. {remedy}")


def read_label_file(data_directory: Path, labels_path: Path) -> tuple[list[LabelledRecord], list[LabelledRecord]]:
    """Return the training and the development records whose disagreement is within MAX_DISAGREEMENT."""
    predictions = _read_predictions(labels_path)
    training, development = (
        [record for record in list_image_records(data_directory, split) if record.name in predictions]
        for split in ("training", "development")
    )
    if not training:
        raise StreamerError(
            f"{labels_path} labels no training image of {data_directory}. Run `streamer train label` on that directory."
        )
    human_labels = {
        record.name: parse_human_label(eyes, predictions[record.name].label)
        for record in training + development
        if (eyes := record.human_labels) and all({"upper", "lower", "iris"} <= eye.keys() for eye in eyes.values())
    }
    names = [record.name for record in training if record.name in human_labels]
    bias = LabelBias([(predictions[name].label, human_labels[name]) for name in names])

    def attach_label(record: ImageRecord) -> LabelledRecord:
        prediction, human_label = predictions[record.name], human_labels.get(record.name)
        label = human_label or bias.correct_label(prediction.label)
        return LabelledRecord(record, prediction, label, human_labelled=bool(human_label))

    return list(map(attach_label, training)), list(map(attach_label, development))


def _read_predictions(path: Path) -> dict[str, TeacherPrediction]:
    try:
        rows: dict[str, Any] = json.loads(path.read_bytes())
        return {name: _parse_row(row) for name, row in rows.items() if row["disagreement"] <= MAX_DISAGREEMENT}
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise StreamerError(
            f"Cannot read labels from {path} ({error}). Set --labels to a file from `streamer train label`."
        ) from error


def _parse_row(row: dict[str, Any]) -> TeacherPrediction:
    pose = np.array(row["pose"], np.float32).reshape(2) if row.get("pose") else None
    features = as_points(np.array(row["features"])) if row.get("features") else None
    return TeacherPrediction(parse_teacher_label(row["points"]), row["disagreement"], pose, features)
