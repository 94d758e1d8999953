"""`streamer train distil`. The trainers are imported lazily, so that `--help` is fast."""

import os
from pathlib import Path
from typing import Annotated

import typer

from streamer.core.errors import StreamerError, wrap_file_errors

from ..options import DatasetDirectory, RequiredLabels, Seed, require_train_extra

app = typer.Typer()


@app.command()
def distil(
    data: DatasetDirectory,
    labels: RequiredLabels,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The directory for the models. It must be new or empty.")],
    backbone: Annotated[
        Path | None, typer.Option(metavar="FILE", help="timm/resnet18.a1_in1k's safetensors file, for large teachers.")
    ] = None,
    scenes: Annotated[Path | None, typer.Option(metavar="DIR", help="Photographs without faces, as clutter.")] = None,
    views: Annotated[int, typer.Option(min=15, help="The number of views to render, at 0.12 MB each.")] = 200_000,
    minutes: Annotated[float, typer.Option(min=0.001, help="The time to train for. The default suits a GPU.")] = 15,
    batch_size: Annotated[int, typer.Option(min=4, help="The number of crops in a step.")] = 256,
    seed: Seed = 0,
) -> None:
    """Train the detector, the locator and the eye networks on renders, and on photographs that teachers label."""
    require_train_extra()
    from ...capture.image_files import load_bgr
    from ...capture.image_source import find_images
    from ...datasets.faces.photos import load_photos
    from ...datasets.renders.head_model import load_head_model
    from .pipeline import distil_students

    with wrap_file_errors("write", out):
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            raise StreamerError(f"{out} is not empty. Set --out to another directory.")
    for line in distil_students(
        load_head_model(data / "ict-face-model" / "model.npz"),
        load_photos(data, labels),
        [load_bgr(path) for path in (find_images(scenes) if scenes else [])],
        backbone,
        out,
        view_count=views,
        seconds=60 * minutes,
        batch_size=batch_size,
        seed=seed,
        process_count=os.process_cpu_count() or 1,
    ):
        typer.echo(line)
