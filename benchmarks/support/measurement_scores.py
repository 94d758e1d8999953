"""Scores exported blinks, head pose, gaze and pupil size against ground truth."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .data import read_csv_rows

Label = dict[str, Any]
Scores = dict[str, float]

CLIP_FPS = 30
BLINK_TOLERANCE_FRAMES = 2
MAX_FRONTAL_YAW, MAX_LEVEL_PITCH = 45, 30
MIN_CALIBRATION_TARGETS = 9


def read_first_faces(export_directory: Path) -> dict[str, list[dict[str, str]]]:
    """Return the rows of each image's largest face, by file name."""
    rows = defaultdict(list)
    for row in read_csv_rows(export_directory / "eyes.csv"):
        if row["face"] == "0":
            rows[Path(row["source"]).name].append(row)
    return rows


def read_columns(labels: Sequence[Label], export_directory: Path, columns: Sequence[str]) -> np.ndarray:
    """Return each image's mean of `columns` over its eyes, with NaN where the export has no value."""
    rows, means = read_first_faces(export_directory), np.full((len(labels), len(columns)), np.nan)
    for index, label in enumerate(labels):
        cells = [[row[column] for column in columns] for row in rows[Path(label["image"]).name]]
        if complete := list(filter(all, cells)):
            means[index] = np.array(complete, float).mean(axis=0)
    return means


def get_angles(labels: Sequence[Label]) -> np.ndarray:
    return np.array([[label["yaw"], label["pitch"]] for label in labels], float)


def count_blink_matches(label: Label, blinks: Iterable[tuple[float, float]]) -> int:
    """Count the (start, duration) pairs that overlap a labelled blink which no earlier pair has matched."""
    unmatched = list(label["blinks"])
    for start, duration in blinks:
        first, last = start * CLIP_FPS - BLINK_TOLERANCE_FRAMES, (start + duration) * CLIP_FPS + BLINK_TOLERANCE_FRAMES
        if overlapping := [blink for blink in unmatched if first <= blink[1] and blink[0] <= last]:
            unmatched.remove(overlapping[0])
    return len(label["blinks"]) - len(unmatched)


def score_blinks(labels: Sequence[Label], export_directory: Path) -> Scores:
    """`export_directory` has a subdirectory for each clip. Every labelled blink is of both eyes."""
    matched_count, sides = 0, []
    for label in labels:
        rows = read_csv_rows(export_directory / Path(label["clip"]).stem / "blinks.csv")
        matched_count += count_blink_matches(label, [(float(row["start"]), float(row["duration"])) for row in rows])
        sides += [row.get("eye") for row in rows]
    labelled_count = sum(len(label["blinks"]) for label in labels)
    return {
        "F1": 2 * matched_count / (len(sides) + labelled_count),
        "recall": matched_count / labelled_count,
        "precision": matched_count / max(len(sides), 1),
        "reported as `both`": sides.count("both") / len(sides) if any(sides) else np.nan,
    }


def score_pose(labels: Sequence[Label], export_directory: Path) -> Scores:
    """Errors are of frontal faces. A face counts as found only if its near eye has a position."""
    expected, actual = get_angles(labels), read_columns(labels, export_directory, ["head_yaw", "head_pitch"])
    is_level, is_frontal = abs(expected[:, 1]) <= MAX_LEVEL_PITCH, abs(expected[:, 0]) <= MAX_FRONTAL_YAW
    rows = read_first_faces(export_directory)
    is_found = np.array([_has_near_eye(label, rows[Path(label["image"]).name]) for label in labels])
    yaw_error, pitch_error = np.nanmean(abs(actual - expected)[is_level & is_frontal], axis=0)
    return {
        "yaw error, degrees": yaw_error,
        "pitch error, degrees": pitch_error,
        "found within 45 degrees": is_found[is_level & is_frontal].mean(),
        "found at 60 to 90 degrees": is_found[is_level & ~is_frontal].mean(),
    }


def _has_near_eye(label: Label, rows: Iterable[dict[str, str]]) -> bool:
    near_side = "right" if label["yaw"] > 0 else "left"
    return any(row["iris_x"] or row.get("eye_x") for row in rows if row["eye"] == near_side or not label["yaw"])


def score_gaze(labels: Sequence[Label], export_directory: Path) -> Scores:
    """The calibration is affine, for each eye, and leaves the scored target out. A gain is a regression's slope."""
    expected, actual = get_angles(labels), read_columns(labels, export_directory, ["gaze_yaw", "gaze_pitch"])
    is_found = ~np.isnan(actual[:, 0])
    eyes = np.array([label["subject"] + Path(label["image"]).stem[-1] for label in labels])
    calibrated_errors = []
    for eye in np.unique(eyes):
        if (selected := is_found & (eyes == eye)).sum() >= MIN_CALIBRATION_TARGETS:
            design = np.c_[actual[selected], np.ones(selected.sum())]
            hat = design @ np.linalg.pinv(design)
            residuals = (expected[selected] - hat @ expected[selected]) / (1 - np.diag(hat))[:, None]
            calibrated_errors.extend(np.linalg.norm(residuals, axis=1))
    yaw_gain, pitch_gain = (np.polyfit(expected[is_found, axis], actual[is_found, axis], 1)[0] for axis in (0, 1))
    return {
        "error, degrees": np.linalg.norm(actual - expected, axis=1)[is_found].mean(),
        "calibrated error, degrees": np.mean(calibrated_errors),
        "yaw gain": yaw_gain,
        "pitch gain": pitch_gain,
        "found": is_found.mean(),
    }


def score_pupils(labels: Sequence[Label], export_directory: Path) -> Scores:
    """The fractions are of all images, including those without a result."""
    actual = read_columns(labels, export_directory, ["pupil_diameter"])[:, 0]
    errors = abs(actual / [label["diameter"] for label in labels] - 1)
    return {
        "diameter within 10%": (errors <= 0.1).mean(),
        "off by over 25%": (errors > 0.25).mean(),
        "found": (~np.isnan(errors)).mean(),
    }


def list_iris_errors(labels: Sequence[Label], export_directory: Path) -> np.ndarray:
    """Return a row of confidence and centre error, in eye distances, for each iris."""
    rows, errors = read_first_faces(export_directory), []
    for label in labels:
        right, left = (np.array(label["eyes"][side]["pupil"]) for side in ("img_left", "img_right"))
        for row in rows[Path(label["image"]).name]:
            if row["iris_x"]:
                offset = np.array([row["iris_x"], row["iris_y"]], float) - (right if row["eye"] == "right" else left)
                errors.append((float(row["confidence"]), np.linalg.norm(offset) / np.linalg.norm(left - right)))
    return np.array(errors)


def list_gaze_errors(labels: Sequence[Label], export_directory: Path) -> np.ndarray:
    """Return a row of confidence and angular error, in degrees, for each image with a gaze."""
    values = read_columns(labels, export_directory, ["confidence", "gaze_yaw", "gaze_pitch"])
    errors = np.c_[values[:, 0], np.linalg.norm(values[:, 1:] - get_angles(labels), axis=1)]
    return errors[~np.isnan(errors[:, 0])]


def average_by_confidence(errors: np.ndarray, group_count: int) -> list[np.ndarray]:
    """Return the mean confidence and error of equally large groups, the least confident first."""
    ordered = errors[np.argsort(errors[:, 0], kind="stable")]
    return [group.mean(axis=0) for group in np.array_split(ordered, group_count)]
