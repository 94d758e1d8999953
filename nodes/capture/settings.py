"""The settings of the source nodes, and the classification of source names."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, field_validator

from streamer.core.node import PlainText, Settings

from ..calibration.setting import CalibrationSetting


class CaptureSettings(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    sources: tuple[str, ...] = ()
    """The values of --source. Empty for the first camera."""
    fps: float | None = Field(None, gt=0, le=10_000)
    """A camera's rate. It replaces a video's own timing, and makes a directory a sequence."""
    size: Annotated[str | None, PlainText()] = None
    """A camera's mode, such as "1280x720"."""
    exposure: float | None = Field(None, allow_inf_nan=False)
    """A fixed exposure, in the driver's units (Linux: 0.1 ms; Windows: log2 of seconds). Else automatic."""
    gain: float | None = Field(None, allow_inf_nan=False)
    """A fixed gain, in the driver's units."""
    focus: float | None = Field(None, allow_inf_nan=False)
    """A fixed focus, in the driver's units. Automatic unless set."""
    white_balance: float | None = Field(None, allow_inf_nan=False)
    """A fixed colour temperature, in kelvin. Automatic unless set."""
    calibration: CalibrationSetting = None
    """The value of --calibration. Cameras use its size and focus, unless those are set."""
    mirrored: bool = Field(False, frozen=True)
    """Whether the source shows a mirror image. Its frames are then flipped back, before anything else."""
    deinterlace: bool | None = Field(None, frozen=True)
    """Whether to deinterlace a video or stream. Unless set, each frame's own flag decides."""
    reconnect_seconds: float = Field(10, ge=0, frozen=True)
    """How long to wait for a lost camera or stream before the run ends."""

    @field_validator("sources", mode="before")
    @classmethod
    def _wrap_single_source(cls, sources: object) -> object:
        return [sources] if isinstance(sources, str | int) else sources

    @field_validator("size")
    @classmethod
    def _validate_size(cls, size: str | None) -> str | None:
        if size is not None and not re.fullmatch(r"[1-9]\d{0,4}x[1-9]\d{0,4}", size):
            raise ValueError(f'expected width x height, such as "1280x720", got "{size}"')
        return size

    def resolve_for_camera(self, source_index: int) -> Self:
        """Return the settings of the source at `source_index`, with defaults from the calibration."""
        if (calibration := self.calibration) is None:
            return self
        camera = calibration.cameras[:: -1 if calibration.swapped else 1][source_index % len(calibration.cameras)]
        view_count = len(calibration.cameras) if len(self.sources) < 2 else 1
        size = calibration.size and f"{calibration.size[0] * view_count}x{calibration.size[1]}"
        focus = camera.focus if self.focus is None else self.focus
        return self.model_copy(update={"size": self.size or size, "focus": focus})

    def dump_public_settings(self) -> dict[str, Any]:
        return super().dump_public_settings() | {"sources": list(map(strip_credentials, self.sources))}


def is_url(source: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", source))


def is_file(source: str) -> bool:
    """Whether `source` names a file or directory. A bare number is always a camera; write ./0 for a file."""
    if source.isdecimal() or not os.path.exists(source):  # noqa: PTH110 - Path's raises on a very long name
        return False
    return (path := Path(source)).is_file() or path.is_dir() or path.is_fifo()  # a camera's path exists too


def strip_credentials(source: str) -> str:
    """Remove a URL's user, password and query, which often holds a token."""
    if not is_url(source):
        return source
    parts = urlsplit(re.sub(r"://.*@", "://", source))
    return f"{parts.scheme}://{parts.netloc}{parts.path}"
