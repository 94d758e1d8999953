"""The whole procedure, from the data sets to the students' files."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch

from streamer.core.arrays import Image

from ...datasets.faces.photos import Photo
from ...datasets.renders.head_model import HeadModel
from ...datasets.renders.textures import create_textures
from ...datasets.renders.views import ViewRenderer
from . import stages
from .jobs import Job, run_jobs
from .rendering import RenderQueue

TEACHER_TIME_FRACTIONS = (0.1, 0.15)
"""The teachers train on renders and human labels, and then also on their own labels of the photographs."""


def distil_students(
    head_model: HeadModel,
    photos: Sequence[Photo],
    scenes: Sequence[Image],
    backbone_path: Path | None,
    output_directory: Path,
    *,
    view_count: int,
    seconds: float,
    batch_size: int,
    seed: int,
    process_count: int,
) -> Iterator[str]:
    """Write each student to `output_directory`, and yield a line of progress after each stage."""
    torch.manual_seed(seed)
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    teachers = stages.Teachers.from_backbone(backbone_path)
    sources = ViewRenderer(head_model, create_textures(photos)), [photo for photo in photos if photo.label], scenes
    banks = human_labelled = stages.create_photo_banks(photos, device)
    with closing(RenderQueue(sources, seed, process_count)) as queue:
        queue.request_views(view_count // 3)
        for fraction in TEACHER_TIME_FRACTIONS:
            renders = queue.collect_banks(device)
            queue.request_views(view_count // 3)
            jobs = stages.create_teacher_jobs(
                teachers, renders, replace(banks, studio=human_labelled.studio), batch_size
            )
            run_jobs(jobs, fraction * seconds, device)
            banks = stages.label_photos(teachers, photos, human_labelled.studio)
            yield f"The teachers took {jobs[0].step_count} steps, and labelled {len(banks.faces['pixels'])} faces."
        students = stages.create_students(queue.collect_banks(device), banks, batch_size)
    jobs = [Job(student.network, student.task) for student in students.values()]
    run_jobs(jobs, (1 - sum(TEACHER_TIME_FRACTIONS)) * seconds, device)
    for (name, student), job in zip(students.items(), jobs, strict=True):
        student.save_model(output_directory / f"{name}.onnx")
        yield f"{name}.onnx: {job.step_count} steps, to a loss of {job.loss:.3f}."
