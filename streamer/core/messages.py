"""The messages that travel through a graph, and the stamp of their frame."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, is_dataclass
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from .arrays import Floats, Image
from .protocols import Canvas, FrameExport

STALL_SECONDS = 0.5
"""An image that does not change for this long is a stall. Frame rate conversion repeats one for less."""

_SCALARS = frozenset((float, int, bool, str, type(None)))
_SEQUENCES = (tuple, list)


@cache
def _has_fields(value_type: type) -> bool:
    return is_dataclass(value_type) or issubclass(value_type, BaseModel)


@dataclass(frozen=True, kw_only=True)
class Stamp:
    """Identifies the frame that a message belongs to.

    Attributes:
        number: Counts captured frames from 0, dropped ones included.
        time: Seconds since the first frame.
        unix_time: Seconds since 1970.
        captured: The time of capture, by `time.monotonic()`.
        source: The file or device that the frame first came from.
        stem: The file stem of an independent still; None for a frame of a sequence.
        skew: Seconds by which a rig's right view was captured after its left.
        duplicate_seconds: For a frame that repeats the previous image, the seconds since that image was new.
            Otherwise 0. From 0.5 on, the source has stalled.
    """

    number: int
    time: float
    unix_time: float
    captured: float
    source: str
    stem: str | None = None
    skew: float | None = None
    duplicate_seconds: float = 0.0

    def __post_init__(self) -> None:
        # A stamp may come from somebody else's recording, and an export must stay inside its directory.
        if os.sep in self.name or "/" in self.name or os.path.splitdrive(self.name)[0]:
            raise ValueError(f"a stem cannot be a path: {self.name!r}")

    @property
    def still(self) -> bool:
        """Whether the frame is independent of all others."""
        return self.stem is not None

    @property
    def name(self) -> str:
        """The stem of this frame's exported files."""
        return f"{self.number:06d}" if self.stem is None else self.stem


@dataclass(frozen=True, kw_only=True)
class Marker:
    """A labelled point in time, for aligning a session with its stimuli."""

    frame: int
    time: float
    unix_time: float
    label: str


class Message(BaseModel):
    """A node's result for one frame.

    Fields may be numbers, strings, None, NumPy arrays, and tuples, lists, dicts and dataclasses of those.
    """

    # Nested dataclasses are validated too, so a value is the same whether or not it crossed a socket.
    model_config = ConfigDict(
        frozen=True, arbitrary_types_allowed=True, revalidate_instances="always", defer_build=True
    )

    type_name: ClassVar[str] = "Message"
    """The name in recordings and on the network. It defaults to the class's name, and is not inherited."""
    extras: ClassVar[tuple[str, ...]] = ()
    """What `export` writes only on request: the names that `--with` takes."""
    identifies_people: ClassVar[bool] = False
    """Set it if the message links a face to a name. Only their owner can then read a run's outputs."""
    detection_label: ClassVar[str | None] = None
    """What the message lists, such as "face". A run reports the fraction of frames that `has_detections`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.type_name = vars(cls).get("type_name", cls.__name__)

    def has_detections(self) -> bool:
        """Return whether the message lists anything. Override it together with `detection_label`."""
        return False

    def draw(self, canvas: Canvas) -> None:
        """Draw this result over its frame.

        Args:
            canvas: Takes the frame's pixel coordinates.
        """

    def get_point_cloud(self) -> tuple[Floats, Image] | None:
        """Return points for the web console to show.

        Returns:
            (N, 3) metres with x right, y down and z forward, and their (N, 3) RGB colours; or None.
        """
        return None

    def export(self, out: FrameExport) -> None:
        """Write this result's rows and images.

        Args:
            out: This frame's part of the export directory.
        """

    def to_stored(self) -> dict[str, Any]:
        """Return the fields for a recording. Override it with `from_stored` for a more compact form."""
        return self.model_dump()

    @classmethod
    def from_stored(cls, fields: dict[str, Any]) -> Self:
        """Return the message whose `to_stored` gave `fields`."""
        return cls.model_validate(fields)

    def list_arrays(self) -> list[NDArray[Any]]:
        """Return every array in the message, however deeply nested."""
        arrays: list[NDArray[Any]] = []
        pending: list[Iterable[object]] = [vars(self).values()]
        while pending:
            for value in pending.pop():
                value_type: type = type(value)
                if value_type in _SCALARS:  # nearly everything, and this runs on every frame
                    continue
                if isinstance(value, _SEQUENCES):
                    pending.append(value)
                elif _has_fields(value_type):
                    pending.append(getattr(value, "__dict__", {}).values())
                elif isinstance(value, np.ndarray):
                    arrays.append(value)
                elif isinstance(value, dict):
                    pending.append(value.values())
        return arrays


def find_detector_topic(topics: Mapping[str, type[Message]]) -> str | None:
    """Return the first of `topics` whose message type has a `detection_label`."""
    return next((topic for topic, message_type in topics.items() if message_type.detection_label), None)


class Frame(Message):
    """One image from a source.

    Attributes:
        image: uint8, (height, width) grey or (height, width, 3) BGR.
    """

    type_name = "Frame"
    image: Image


class Pair(Frame):
    """Two views taken together. `image` is the left one, so a pair serves wherever a frame does.

    Attributes:
        right: The right view, of the same size.
    """

    type_name = "Pair"
    right: Image
