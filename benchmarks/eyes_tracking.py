"""Face detection and tracking by `streamer run eyes` compared with Face Landmarker, on held-out data."""

import argparse
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from rich.console import Console
from rich.table import Table

from streamer.nodes.datasets.catalog import get_split
from streamer.nodes.eyes.tracker import EyeTracker
from streamer.nodes.face.detector import FaceDetector

from support.commands import run_graph
from support.data import get_data_path, read_csv_rows, read_labels
from support.id_trials import load_takes, run_trials
from support.peers import LANDMARKER, export_landmarker_stills

PERSON_COUNTS = {"two_people_roll": 2, "three_people_dim": 3}
"""The other clips show one person."""
LAST_FRAME_WITH_FACE = {"face_then_none": 71}
ROLLED_IMAGE_COUNT = 300
FACELESS_SCENES = ("Aloe", "Books", "Bowling2", "Flowerpots", "Lampshade1", "Laundry", "Moebius", "Monopoly")
FACELESS_SCENES += ("Motorcycle", "Piano", "Playtable", "Venus", "Wood1")
"""The Middlebury scenes with no doll, mask, bust or toy that has a face."""


def export_eye_rows(source: Path, options: list[str]) -> list[dict[str, str]]:
    with TemporaryDirectory() as temporary:
        run_graph("eyes", source, "--export", Path(temporary, "export"), "--only", "tables", *options)
        return read_csv_rows(Path(temporary, "export", "eyes.csv"))


def list_held_out_images(dataset: str) -> list[tuple[Path, dict]]:
    directory = get_data_path(f"eyes/{dataset}")
    labels = (label for label in read_labels(directory) if get_split(dataset, label["subject"]) == "held_out")
    return [(directory / label["image"], label) for label in labels]


def compare_clips(options: list[str]) -> Table:
    table = Table("clip", "frames", "people", "with a face: streamer", LANDMARKER.name, "ids", "false faces")
    table.caption = "A false face is one more in a frame than the people in it. Target: as many frames, none false."
    for clip in sorted(get_data_path("eyes/videos").glob("*.mp4")):
        person_count, last_frame = PERSON_COUNTS.get(clip.stem, 1), LAST_FRAME_WITH_FACE.get(clip.stem, np.inf)
        detections = {(int(row["frame"]), row["face"]) for row in export_eye_rows(clip, options)}
        face_counts, id_count = Counter(frame for frame, _ in detections), len({face for _, face in detections})
        false_count = sum(max(count - person_count * (frame <= last_frame), 0) for frame, count in face_counts.items())
        peer_irises = LANDMARKER.process_source(clip, person_count)["irises"]
        cells = len(peer_irises), person_count, len(face_counts), sum(map(bool, peer_irises)), id_count, false_count
        table.add_row(clip.stem, *map(str, cells))
    return table


def compare_stills(options: list[str]) -> Table:
    paths_by_race = defaultdict(list)
    for path, label in list_held_out_images("fairface"):
        paths_by_race[label["race"].replace("_", " ")].append(path)
    groups = {
        **dict(sorted(paths_by_race.items())),
        "all of FairFace": [path for paths in paths_by_race.values() for path in paths],
        "no face (Middlebury)": [get_data_path(f"stereo/middlebury/{name}/left.png") for name in FACELESS_SCENES],
    }
    results = find_images_with_faces({path for paths in groups.values() for path in paths}, options)
    table = Table("held-out stills", "images", "with a face: streamer", LANDMARKER.name)
    table.caption = "FairFace's race groups, as its annotators judged them, are only a proxy for skin tone."
    for name, paths in groups.items():
        rates = (f"{len(detected.intersection(paths)) / len(paths):.1%}" for detected in results)
        table.add_row(name, str(len(paths)), *rates)
    return table


def find_images_with_faces(paths: set[Path], options: list[str]) -> list[set[Path]]:
    """Return the paths in which streamer detects a face, and those in which Face Landmarker does."""
    paths_by_name = {f"{index:05}{path.suffix}": path for index, path in enumerate(sorted(paths))}
    with TemporaryDirectory() as temporary:
        image_directory, peer_directory = Path(temporary, "images"), Path(temporary, "peer")
        image_directory.mkdir()
        for name, path in paths_by_name.items():
            (image_directory / name).symlink_to(path)
        export_landmarker_stills(image_directory, peer_directory)
        exports = export_eye_rows(image_directory, options), read_csv_rows(peer_directory / "eyes.csv")
    return [{paths_by_name[Path(row["source"]).name] for row in rows} for rows in exports]


def compare_ids() -> Table:
    results = {name: run_trials(takes) for name, takes in load_takes("reported").items()}
    table = Table("failures", *results)
    table.caption = "The eyes are at the same pixels across each cut. The GRID clips were watched during tuning."
    for scenario in next(iter(results.values())):
        table.add_row(scenario, *("{} of {}".format(*result[scenario]) for result in results.values()))
    return table


def compare_rolls() -> Table:
    tracker, labels = EyeTracker(), list_held_out_images("fairface")[:ROLLED_IMAGE_COUNT]
    images = [cv2.imread(str(path)) for path, _ in labels]
    table = Table("FairFace, turned clockwise", "images", "with a face at that roll", "only at another roll")
    table.caption = "A face is at that roll if it is within 90 degrees of it."
    for turn_count in range(4):
        results = (tracker.find(np.ascontiguousarray(np.rot90(image, -turn_count))) for image in images)
        cosines = [[np.cos(np.radians(face.pose.roll - 90 * turn_count)) for face in faces] for faces in results]
        best_cosines = np.array([max(values, default=0) for values in cosines])
        rates = (f"{rate:.1%}" for rate in ((best_cosines > 0).mean(), (best_cosines < 0).mean()))
        table.add_row(f"{90 * turn_count} degrees", str(len(images)), *rates)
    return table


def compare_costs() -> Table:
    cv2.setNumThreads(1)
    face_frames, empty_frames = read_frames("webcam_expressions"), read_frames("face_then_none")[72:]
    table = Table("detector", "one search", "a frame with a face", "a frame with none")
    table.caption = "CPU milliseconds at 640x480, for the tracker alone."
    for model in ("network", "hog"):
        detector, tracker = FaceDetector(model), EyeTracker(detector_weights=model)
        times_ms = [measure_cpu_ms(lambda frame, _, detect=detector.detect_faces: detect(frame), face_frames[:30])]
        times_ms += [measure_cpu_ms(tracker.track, frames) for frames in (face_frames, empty_frames)]
        table.add_row(model, *(f"{ms:.2f}" for ms in times_ms))
    return table


def read_frames(clip: str) -> list[np.ndarray]:
    video = cv2.VideoCapture(str(get_data_path(f"eyes/videos/{clip}.mp4")))
    return [cv2.resize(frame, (640, 480)) for _ in range(360) if (frame := video.read()[1]) is not None]


def measure_cpu_ms(function: Callable[[np.ndarray, int], object], frames: list[np.ndarray]) -> float:
    start_time = time.process_time()
    for index, frame in enumerate(frames):
        function(frame, index)
    return 1000 * (time.process_time() - start_time) / len(frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--detector", default="network", help="network, hog, or a file")
    options = ["--set", f"tracker.detector={parser.parse_args().detector}"]
    console = Console(width=110)
    console.print(compare_clips(options))
    console.print(compare_stills(options))
    console.print(compare_rolls())
    console.print(compare_ids())
    console.print(compare_costs())


if __name__ == "__main__":
    main()
