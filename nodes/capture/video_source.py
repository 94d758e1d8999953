"""Video files and network streams as sources.

They are read through PyAV, because OpenCV's reader does not distinguish a decoding error from the end of a file.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from pathlib import Path

import av
import av.logging
from av.container import InputContainer
from av.video.stream import VideoStream

from streamer.core.errors import StreamerError
from streamer.core.source import Capture, LazyImage, Source

from .frame_count_check import find_transport_padding
from .reconnect import read_with_reconnect
from .settings import CaptureSettings, is_url, strip_credentials
from .video_decoder import VideoDecoder, find_video_stream

_NETWORK_TIMEOUTS_SECONDS = (10.0, 5.0)
"""For opening, and for each read."""
_FALLBACK_FPS = 25.0
_SEGMENTED_FORMATS = ("hls", "dash")
"""These deliver several seconds of frames at once, so reading is paced."""
_RTSP_OPTIONS = {"rtsp_flags": "prefer_tcp"}
"""Firewalls and NAT often block RTP over UDP."""
_DATE_TAGS = ("com.apple.quicktime.creationdate", "creation_time")
"""In order of preference: exporting a clip from an iPhone rewrites only `creation_time`."""
_MIN_DATE = datetime(1981, 1, 1, tzinfo=UTC)
"""An unset clock counts from 1904, 1970 or 1980."""
_PLACEHOLDER_DATES = (datetime(2000, 1, 1, tzinfo=UTC), datetime(2001, 1, 1, tzinfo=UTC))
_MAX_CLOCK_ERROR = timedelta(days=366)


class VideoSource(Source):
    """A URL that has neither a duration nor a size is a live stream. Anything else is a file."""

    def __init__(self, location: str, settings: CaptureSettings) -> None:
        self._location, self._settings, self._name = location, settings, strip_credentials(location)
        path = Path(location.removeprefix("file://"))
        self._path = path if (location.startswith("file://") or not is_url(location)) and path.is_file() else None
        container, stream = self._open_container()
        self._fps = settings.fps or float(stream.average_rate or stream.guessed_rate or _FALLBACK_FPS)
        self._is_segmented = container.format.name in _SEGMENTED_FORMATS
        seconds = (container.duration or 0) / av.time_base
        self.live = is_url(location) and not seconds and (self._is_segmented or (container.size or 0) <= 0)
        self.length = stream.frames or round(seconds * float(stream.average_rate or 0)) or None
        self.details = {
            "kind": "stream" if self.live else "video",
            "path": self._name,
            "size": f"{stream.codec_context.width}x{stream.codec_context.height}",
            "fps": self._fps,
        }
        self._first_unix_time: float | None = None
        decoder = self._create_decoder(container, stream)
        views: Iterator[tuple[LazyImage, float]] = iter(decoder)
        if not self.live:
            views = chain(list(islice(views, 1)), views)  # the offset is that of the first decodable frame
            self.details["start_offset"] = decoder.start_offset
            if creation_time := parse_creation_time(container.metadata, stream.metadata):
                self.details["creation_time"] = creation_time.isoformat()
                self._first_unix_time = creation_time.timestamp() + decoder.start_offset
        self._first_connection = self._read_container(container, decoder, views)

    def read_captures(self) -> Iterator[Capture]:
        if not self.live:
            return self._first_connection
        return read_with_reconnect(
            self._name, self._first_connection, self._reconnect, self._settings.reconnect_seconds
        )

    def _reconnect(self) -> Iterator[Capture]:
        container, stream = self._open_container()
        decoder = self._create_decoder(container, stream)
        return self._read_container(container, decoder, decoder)

    def _create_decoder(self, container: InputContainer, stream: VideoStream) -> VideoDecoder:
        return VideoDecoder(container, stream, 1 / self._fps, self._path, deinterlace=self._settings.deinterlace)

    def _open_container(self) -> tuple[InputContainer, VideoStream]:
        is_remote, is_rtsp = is_url(self._location), self._location.startswith(("rtsp://", "rtsps://"))
        try:
            with av.logging.Capture():
                container = av.open(
                    self._location if is_remote else f"file:{self._location}",
                    timeout=_NETWORK_TIMEOUTS_SECONDS if is_remote else None,
                    container_options=dict(_RTSP_OPTIONS) if is_rtsp else None,
                )
                is_transport_stream = container.format.name == "mpegts"
                if is_transport_stream and self._path and (end := find_transport_padding(self._path)):
                    container.close()  # FFmpeg would report the padding as lost synchronisation
                    container = av.open(f"subfile,,start,0,end,{end},,:file:{self._path}")
        except av.FFmpegError as error:
            reasons = {
                av.InvalidDataError: "it is damaged, or not a video or an image",
                av.ExitError: "the connection timed out",
            }
            raise StreamerError(f"Cannot read {self._name}: {reasons.get(type(error), error.strerror)}.") from None
        if (stream := find_video_stream(container)) is None:
            container.close()
            raise StreamerError(f"Cannot read {self._name}: it has no video stream that can be decoded.")
        return container, stream

    def _read_container(
        self, container: InputContainer, decoder: VideoDecoder, views: Iterable[tuple[LazyImage, float]]
    ) -> Iterator[Capture]:
        frame_count, origin = 0, 0.0
        with container:
            for frame_count, (view, seconds) in enumerate(views, 1):
                if not self.live:
                    capture_time = (frame_count - 1) / self._fps if self._settings.fps else seconds
                elif self._is_segmented:
                    origin = max(origin, time.monotonic() - seconds - 0.1)  # after a stall, resume from now
                    time.sleep(max((capture_time := origin + seconds) - time.monotonic(), 0))
                else:
                    capture_time = time.monotonic()
                unix_time = None if self._first_unix_time is None else self._first_unix_time + capture_time
                yield Capture(views=(view,), time=capture_time, source=self._name, unix_time=unix_time)
        if decoder.first_error or not frame_count:
            cause = decoder.first_error or "no frames"
            raise StreamerError(f"{self._name} is damaged or cut off ({cause}). {frame_count} frames could be read.")


def parse_creation_time(*metadata: Mapping[str, str]) -> datetime | None:
    """Return the first plausible date, in UTC. One without a time zone is taken as local time."""
    for tags in metadata:
        for tag in _DATE_TAGS:
            with suppress(KeyError, ValueError, OverflowError, OSError):
                date = datetime.fromisoformat(tags[tag].strip()).astimezone(UTC)
                if _MIN_DATE <= date <= datetime.now(UTC) + _MAX_CLOCK_ERROR and date not in _PLACEHOLDER_DATES:
                    return date
    return None
