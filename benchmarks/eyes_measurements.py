"""Blinks, head pose, gaze and pupil size against ground truth, and the error at each level of confidence.

Each data set is split by person. Tune only on the split `development`.
"""

import argparse
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from streamer.nodes.datasets.catalog import load_subject_splits

from support import measurement_scores as scores
from support.commands import STREAMER, print_table, run_command, run_graph
from support.data import get_data_path, read_labels
from support.measurement_scores import Label, Scores
from support.peers import LANDMARKER, export_landmarker_measure
from support.rendered_heads import write_rendered_heads

CONFIDENCE_GROUP_COUNT = 5


@dataclass(frozen=True)
class Measure:
    dataset: str
    graph: str
    score_export: Callable[[Sequence[Label], Path], Scores]
    targets: dict[str, str]
    has_peer: bool = False


MEASURES = {
    "blinks": Measure("zju-blinks", "eyes", scores.score_blinks, {"F1": "≥ 0.975"}, has_peer=True),
    "pose": Measure(
        "pointing04",
        "eyes",
        scores.score_pose,
        {"yaw error, degrees": "≤ 6.5", "pitch error, degrees": "≤ 8.5", "found at 60 to 90 degrees": "≥ 0.90"},
        has_peer=True,
    ),
    "renders": Measure("renders", "eyes", scores.score_pose, {}, has_peer=True),
    "gaze": Measure(
        "columbia-gaze", "closeup", scores.score_gaze, {"error, degrees": "≤ 5.0", "calibrated error, degrees": "≤ 2.2"}
    ),
    "pupils": Measure(
        "infrared-pupils",
        "closeup",
        scores.score_pupils,
        {"diameter within 10%": "≥ 0.92", "off by over 25%": "≤ 0.02"},
    ),
}


def select_labels(dataset: str, split: str) -> list[Label]:
    """The test split is the held-out subjects of a training set, and every second subject of any other."""
    labels = read_labels(get_data_path(f"eyes/{dataset}"))
    test_subjects = load_subject_splits()["held_out"][dataset]
    if test_subjects == ["*"]:
        test_subjects = sorted({label["subject"] for label in labels})[1::2]
    return [label for label in labels if (label["subject"] in test_subjects) == (split == "test")]


def export_dataset(dataset: str, graph: str, labels: Sequence[Label], directory: Path) -> Path:
    """Link the labelled files into `directory`/inputs, and return their export. An existing export is reused."""
    input_directory, export_directory = directory / "inputs", directory / "streamer"
    if export_directory.exists():
        return export_directory
    if not input_directory.exists():
        input_directory.mkdir(parents=True)
        for label in labels:
            path = get_data_path(f"eyes/{dataset}") / (label.get("clip") or label["image"])
            (input_directory / path.name).symlink_to(path)
    options = ("--export", export_directory, "--only", "tables")
    if "clip" in labels[0]:
        run_command(*STREAMER, "batch", graph, *sorted(input_directory.iterdir()), "--workers", 1, *options)
    else:
        run_graph(graph, input_directory, *options)
    return export_directory


def format_score(name: str, value: float) -> str:
    return "" if math.isnan(value) else f"{value:.{2 if 'error' in name else 3}f}"


def build_rows(name: str, split: str, root_directory: Path, *, includes_peer: bool) -> Iterator[list[str]]:
    measure = MEASURES[name]
    directory = root_directory / measure.dataset
    if name == "renders":
        labels = write_rendered_heads("held_out" if split == "test" else split, directory / "inputs")
        title = f"pose: {len(labels)} renders"
    else:
        labels = select_labels(measure.dataset, split)
        subject_count = len({label["subject"] for label in labels})
        title = f"{name}: `{measure.dataset}`, {subject_count} people, {len(labels)} files"
    actual = measure.score_export(labels, export_dataset(measure.dataset, measure.graph, labels, directory))
    peer: Scores = {}
    if includes_peer and measure.has_peer:
        export_landmarker_measure("blinks" if name == "blinks" else "pose", directory / "inputs", directory / "peer")
        peer = measure.score_export(labels, directory / "peer")
    for index, score in enumerate(actual):
        cells = (format_score(score, values.get(score, math.nan)) for values in (actual, peer))
        yield ["" if index else title, score, *cells, measure.targets.get(score, "")]


def report_confidence(split: str, root_directory: Path) -> None:
    columns = []
    for dataset, graph, list_errors, digit_count in (
        ("bioid", "eyes", scores.list_iris_errors, 4),
        ("columbia-gaze", "closeup", scores.list_gaze_errors, 2),
    ):
        labels = select_labels(dataset, split)
        errors = list_errors(labels, export_dataset(dataset, graph, labels, root_directory / dataset))
        groups = scores.average_by_confidence(errors, CONFIDENCE_GROUP_COUNT)
        columns += [[f"{group[0]:.3f}" for group in groups], [f"{group[1]:.{digit_count}f}" for group in groups]]
    header = ["quintile", "`bioid`: confidence", "iris error, eye distances", "`columbia-gaze`: confidence"]
    print_table([*header, "gaze error, degrees"], zip(range(1, CONFIDENCE_GROUP_COUNT + 1), *columns, strict=True))


def main() -> None:
    names = [*MEASURES, "confidence"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", choices=names, help="the default is all")
    parser.add_argument("--split", choices=("development", "test"), default="test")
    parser.add_argument("--no-peer", action="store_true", help=f"skip {LANDMARKER.name}")
    parser.add_argument("--exports", type=Path, help="keep the exports in this directory, and reuse those in it")
    arguments = parser.parse_args()
    selected = arguments.measures or names
    with TemporaryDirectory() as temporary:
        directory = (arguments.exports or Path(temporary)) / arguments.split
        rows = [
            row
            for name in MEASURES
            if name in selected
            for row in build_rows(name, arguments.split, directory, includes_peer=not arguments.no_peer)
        ]
        if rows:
            print_table(["measure", "score", "streamer", LANDMARKER.name, "target"], rows)
        if "confidence" in selected:
            report_confidence(arguments.split, directory)


if __name__ == "__main__":
    main()
