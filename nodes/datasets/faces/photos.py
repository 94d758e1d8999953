"""Every training photograph of the data sets, with whichever labels it has."""

from dataclasses import dataclass
from pathlib import Path

from rich.progress import track

from streamer.core.arrays import Floats, Image

from ...common.geometry import Points
from ..catalog import ImageRecord, list_image_records
from .labels import FaceLabel
from .teacher import LabelledRecord, read_label_file


@dataclass(frozen=True)
class Photo:
    """A photograph of one face. It has no labels where MediaPipe found no face, as in most profiles."""

    name: str
    image: Image
    label: FaceLabel | None = None
    features: Points | None = None
    pose: Floats | None = None
    """MediaPipe's yaw and pitch, in degrees."""
    human_labelled: bool = False
    precise: bool = False


def load_photos(data_directory: Path, labels_path: Path) -> list[Photo]:
    labelled = {row.record.name: row for row in read_label_file(data_directory, labels_path)[0]}
    records = list_image_records(data_directory, "training")
    return [_load_photo(record, labelled.get(record.name)) for record in track(records, "Loading")]


def _load_photo(record: ImageRecord, row: LabelledRecord | None) -> Photo:
    if row is None:
        return Photo(record.name, record.read_image())
    features, pose = row.prediction.features, row.prediction.pose
    return Photo(record.name, record.read_image(), row.label, features, pose, row.human_labelled, row.precise)
