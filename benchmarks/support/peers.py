"""The MediaPipe peers, each in its own environment, which `make benchmarks` builds."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .commands import run_command
from .data import PROJECT_DIRECTORY, get_environment_path


@dataclass(frozen=True)
class Peer:
    name: str
    environment: str
    needs_model: bool = False

    def is_installed(self) -> bool:
        return (PROJECT_DIRECTORY / self.environment / "installed").exists()

    def get_interpreter(self) -> Path:
        if not self.is_installed():
            sys.exit(f"{self.name} is not installed. Run: make {self.environment}/installed")
        return PROJECT_DIRECTORY / self.environment / "bin" / "python"

    def build_command(self, source: Path, max_faces: int = 1) -> tuple[object, ...]:
        model_arguments = [get_model_path()] if self.needs_model else []
        script = Path(__file__).with_name("mediapipe_peer.py")
        return self.get_interpreter(), script, source, max_faces, *model_arguments

    def process_source(self, source: Path, max_faces: int = 1) -> dict[str, Any]:
        """Return the `seconds` for a video or a directory of JPEGs, and each frame's `irises`."""
        return dict(json.loads(run_command(*self.build_command(source, max_faces))))


LANDMARKER = Peer("Face Landmarker", ".venv-landmarker", needs_model=True)
FACE_MESH = Peer("Face Mesh", ".venv-face-mesh")


def get_model_path() -> Path:
    return get_environment_path("STREAMER_LANDMARKER_MODEL", "the path of MediaPipe's face_landmarker.task")


def list_peers() -> list[Peer]:
    """Face Mesh is optional, since it needs Python 3.12 or older."""
    return [LANDMARKER, FACE_MESH] if FACE_MESH.is_installed() else [LANDMARKER]


def export_landmarker_stills(image_directory: Path, output_directory: Path) -> None:
    """Write eyes.csv and masks/, as `streamer run eyes --export` does."""
    script = Path(__file__).with_name("mediapipe_export.py")
    run_command(LANDMARKER.get_interpreter(), script, image_directory, output_directory, get_model_path())


def export_landmarker_measure(measure: str, input_directory: Path, output_directory: Path) -> None:
    """Write eyes.csv for the measure "pose", or each clip's blinks.csv for "blinks"."""
    script = Path(__file__).with_name("mediapipe_measurements.py")
    run_command(LANDMARKER.get_interpreter(), script, measure, input_directory, output_directory, get_model_path())
