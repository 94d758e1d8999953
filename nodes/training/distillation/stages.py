"""What each teacher and student trains on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx
import torch
from torch import nn

from ...common.geometry import CELL_PX
from ...datasets.faces.labels import get_eye_pair
from ...datasets.faces.photos import Photo
from ...datasets.faces.views import cut_eye_views, cut_face_view, cut_labelled_views
from ...datasets.views import MEDIUM_PX, WIDE_PX
from ...eyes import pupil
from ...eyes.closeup import crops as closeup
from ...eyes.closeup import segmenter as closeup_segmenter
from ...eyes.geometry import EYE_WIDTH
from ...eyes.segmenter import CROP_SIZE, MAP_COUNT
from ...face.backends import CNN_MAP_COUNT
from ..layers import DetectorNetwork, Network
from ..onnx_export import convert_filters_to_float16, export_onnx
from . import eye_tasks, face_tasks
from .banks import Bank, Mixture, create_bank, select_views
from .jobs import Job, Task
from .labelling import MAX_MEDIAPIPE_YAW_DEGREES, FacePrediction, label_eyes, label_faces
from .networks import EyeNetwork, EyeTeacher, FaceNetwork, FaceTeacher, MapNetwork, PupilNetwork

MAX_TRUSTED_POSE_DEGREES = (30, 25)
"""Beyond this yaw or pitch, MediaPipe's eye pair does not train the teacher."""
MAX_LABELLED_FAR_EYE_DEGREES = 45
GAZE_GAIN = 1.2
"""The segmenter reads the line of sight in London's views at 45 degrees as 32, and its head as 41."""
POSE_GAIN = 1.1
"""A network that learnt from renders reads London's views at 45 and 90 degrees as 38 and 80."""


@dataclass(frozen=True)
class Teachers:
    eye: nn.Module
    eye_framing: eye_tasks.EyeFraming
    face: nn.Module
    face_framing: face_tasks.FaceFraming
    is_pretrained: bool

    @classmethod
    def from_backbone(cls, path: Path | None) -> Teachers:
        """Without a backbone they are as small as the students, which a CPU can train."""
        if path is None:
            eye_framing, face_framing = eye_tasks.SEGMENTER_FRAMING, face_tasks.LOCATOR_FRAMING
            small_eye = EyeNetwork(eye_framing.size, (24, 48), (1, 2, 4), eye_tasks.GAZE)
            return cls(small_eye, eye_framing, FaceNetwork(face_framing.size), face_framing, is_pretrained=False)
        eye, face = EyeTeacher(eye_tasks.TEACHER_FRAMING.size), FaceTeacher(face_tasks.TEACHER_FRAMING.size)
        eye.trunk.load_weights(path)
        face.trunk.load_weights(path)
        return cls(eye, eye_tasks.TEACHER_FRAMING, face, face_tasks.TEACHER_FRAMING, is_pretrained=True)


@dataclass(frozen=True)
class PhotoBanks:
    studio: Bank
    """The human-labelled eyes."""
    faces: Bank
    eyes: Bank | None = None
    """The other eyes, once the teacher has labelled them."""


@dataclass(frozen=True)
class Student:
    network: Network
    task: Task
    input_shape: tuple[int, ...]
    output_names: list[str]

    def save_model(self, path: Path) -> None:
        example = torch.zeros(2, *self.input_shape, dtype=torch.uint8)
        is_detector = isinstance(self.network, DetectorNetwork)
        model = export_onnx(self.network.cpu(), example, self.output_names, dynamic_size=is_detector)
        convert_filters_to_float16(model)
        onnx.save(model, path)


def create_photo_banks(photos: Sequence[Photo], device: torch.device) -> PhotoBanks:
    studio = [
        view
        for photo in photos
        if photo.human_labelled
        for width in (WIDE_PX, MEDIUM_PX)
        for view in cut_labelled_views(photo, width)
    ]
    faces = [cut_face_view(face.photo.image, face.eyes) for face in _list_mediapipe_faces(photos)]
    return PhotoBanks(create_bank(studio, device), create_bank(faces, device))


def _list_mediapipe_faces(photos: Sequence[Photo]) -> list[FacePrediction]:
    """MediaPipe underestimates a turn, so its pose gets no weight."""
    return [
        FacePrediction(photo, get_eye_pair(photo.label), complex(*photo.pose), 0.0)
        for photo in photos
        if photo.label and photo.pose is not None and (abs(photo.pose) < MAX_TRUSTED_POSE_DEGREES).all()
    ]


def label_photos(teachers: Teachers, photos: Sequence[Photo], studio: Bank) -> PhotoBanks:
    """`studio` has only its human labels."""
    device, faces, eyes, turns = studio["pixels"].device, [], [], []
    # The faces that only MediaPipe finds are kept, because they are the hardest.
    predictions = [*_list_mediapipe_faces(photos), *label_faces(teachers.face, teachers.face_framing, photos, device)]
    for prediction in {prediction.photo.name: prediction for prediction in predictions}.values():
        photo, pair, yaw = prediction.photo, prediction.eyes, prediction.pose.real
        # A small teacher draws lids no better than MediaPipe does.
        keeps_outline = photo.precise and not teachers.is_pretrained and abs(yaw) < MAX_MEDIAPIPE_YAW_DEGREES
        faces.append(cut_face_view(photo.image, pair, prediction.pose * POSE_GAIN, prediction.pose_weight))
        for width in (WIDE_PX, MEDIUM_PX) if pair.distance * EYE_WIDTH > 1.2 * WIDE_PX else (WIDE_PX,):
            eyes += cut_labelled_views(photo, width) if keeps_outline else cut_eye_views(photo.image, pair, width)
            turns += [-yaw, yaw]
    is_near = torch.tensor(turns, device=device) < MAX_LABELLED_FAR_EYE_DEGREES
    labelled_eyes = select_views(label_eyes(teachers.eye, teachers.eye_framing, create_bank(eyes, device)), is_near)
    return PhotoBanks(label_eyes(teachers.eye, teachers.eye_framing, studio), create_bank(faces, device), labelled_eyes)


def create_teacher_jobs(teachers: Teachers, renders: dict[str, Bank], photos: PhotoBanks, batch_size: int) -> list[Job]:
    eyes: Mixture = [
        *((renders["medium"], 0.68), (renders["wide"], 0.16), (photos.studio, 0.12), (renders["clutter"], 0.04)),
        *([(photos.eyes, 0.3)] if photos.eyes else []),
    ]
    eye_task = partial(eye_tasks.draw_eye_batch, mixture=eyes, batch_size=batch_size, framing=teachers.eye_framing)
    face_task = partial(
        face_tasks.draw_face_batch,
        mixture=[(renders["faces"], 0.75), (photos.faces, 0.25)],
        clutter=renders["clutter"],
        batch_size=batch_size,
        framing=teachers.face_framing,
    )
    pairs = (teachers.eye, eye_task), (teachers.face, face_task)
    return [
        Job(network, task, network.get_submodule("trunk") if teachers.is_pretrained else None)
        for network, task in pairs
    ]


def create_students(renders: dict[str, Bank], photos: PhotoBanks, batch_size: int) -> dict[str, Student]:
    """Return the students by the stems of their files."""
    assert photos.eyes is not None
    medium, wide, close, clutter = (renders[kind] for kind in ("medium", "wide", "close", "clutter"))
    on_faces = [(medium, 0.38), (wide, 0.1), (photos.eyes, 0.38), (photos.studio, 0.1), (clutter, 0.04)]
    in_closeups = [(medium, 0.53), (close, 0.1), (photos.eyes, 0.28), (photos.studio, 0.04), (clutter, 0.05)]
    in_search = [(wide, 0.26), (medium, 0.15), (close, 0.14), (photos.eyes, 0.3), (clutter, 0.15)]
    draw_eyes = partial(eye_tasks.draw_eye_batch, batch_size=batch_size)
    segmenter_task = partial(draw_eyes, mixture=on_faces, framing=eye_tasks.SEGMENTER_FRAMING)
    faces = [(renders["faces"], 0.45), (photos.faces, 0.55)]
    locator_framing, eye_outputs = face_tasks.LOCATOR_FRAMING, ["maps", "in_view", "estimates"]
    segmenter_shape, closeup_shape = (*CROP_SIZE[::-1], 3), (*closeup.CROP_SIZE[::-1], 3)
    return {
        "detector": Student(
            DetectorNetwork(CNN_MAP_COUNT),
            partial(face_tasks.draw_detector_batch, mixture=faces, clutter=clutter, batch_size=batch_size),
            (8 * CELL_PX, 6 * CELL_PX),
            ["maps"],
        ),
        "locator": Student(
            FaceNetwork(locator_framing.size),
            partial(
                face_tasks.draw_face_batch,
                mixture=faces,
                clutter=clutter,
                batch_size=2 * batch_size,
                framing=locator_framing,
            ),
            locator_framing.size[::-1],
            ["centres", "is_face", "pose"],
        ),
        "segmenter": Student(
            EyeNetwork(CROP_SIZE, (16, 32), (1, 2, 4), MAP_COUNT, GAZE_GAIN),
            segmenter_task,
            segmenter_shape,
            eye_outputs,
        ),
        "closeup": Student(
            EyeNetwork(closeup.CROP_SIZE, (16, 32, 48), (1, 2, 1), closeup_segmenter.MAP_COUNT),
            partial(draw_eyes, mixture=in_closeups, framing=eye_tasks.CLOSEUP_FRAMING),
            closeup_shape,
            eye_outputs,
        ),
        "closeup_search": Student(
            MapNetwork((16, 32, 48), (1, 2, 1), 1),
            partial(eye_tasks.draw_search_batch, mixture=in_search, batch_size=batch_size // 2),
            closeup_shape,
            ["maps"],
        ),
        "pupil": Student(
            PupilNetwork(pupil.CROP_SIZE),
            partial(eye_tasks.draw_pupil_batch, mixture=[(close, 0.8), (medium, 0.2)], batch_size=batch_size // 2),
            (*pupil.CROP_SIZE[::-1], 3),
            ["maps", "error"],
        ),
    }
