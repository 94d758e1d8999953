"""Decodes an FFmpeg video stream to upright, progressive frames with square pixels, and detects corruption."""

import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import av
import av.logging
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from streamer.core import jpeg
from streamer.core.arrays import Image, as_image
from streamer.core.image_decoding import is_corrupt_jpeg
from streamer.core.source import LazyImage

from .deinterlacing import deinterlace_frames
from .frame_count_check import FrameCountCheck

_SPLICEABLE_FORMATS = ("mpegts", "h264", "hevc")
"""These may be cut and joined at any byte, so undecodable leading packets and counter gaps are valid."""
_PROGRESSIVE_CODECS = ("png", "apng", "gif")
"""Their interlacing is only an order of storage."""
_ASPECT_TOLERANCE = 0.02
"""Rescaled videos have slightly non-square pixels. Within this tolerance they are not resampled."""


def find_video_stream(container: InputContainer) -> VideoStream | None:
    """Return the first stream that has a decoder and is not cover art."""
    if container.format.name == "tty":  # FFmpeg would play a text file as ANSI art
        return None
    cover_art = av.stream.Disposition.attached_pic
    return next(
        (stream for stream in container.streams.video if stream.codec_context and not stream.disposition & cover_art),
        None,
    )


class VideoDecoder:
    """Iterates over every decodable frame, with its time in seconds since the first."""

    def __init__(
        self,
        container: InputContainer,
        stream: VideoStream,
        frame_period: float,
        path: Path | None,
        *,
        deinterlace: bool | None = False,
    ) -> None:
        """`path` is the container's local file, if it has one. `deinterlace=None` follows the frames' flags."""
        self.first_error: str | None = None
        """Describes the first missing or corrupt data, if there is any."""
        self.start_offset = 0.0
        """Seconds from the start of the earliest stream to the first frame, once that has been yielded."""
        self._container, self._stream, self._frame_period, self._path = container, stream, frame_period, path
        self._is_mjpeg = stream.codec_context.name == "mjpeg"
        self._format = container.format.name
        self._deinterlace = False if stream.codec_context.name in _PROGRESSIVE_CODECS else deinterlace
        self._converter, self._converter_lock = VideoReformatter(), threading.Lock()
        # Errors are then logged on this thread, separately from those of other videos.
        stream.codec_context.thread_count = 1
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)

    def __iter__(self) -> Iterator[tuple[LazyImage, float]]:
        orientation = None
        time, offset = -self._frame_period, None
        pixel_aspect = float(self._stream.sample_aspect_ratio or 1)
        frames = self._decode_frames()
        if self._deinterlace is not False:
            frames = deinterlace_frames(frames, ignores_flags=bool(self._deinterlace))
        for frame, (ticks, corrupt_jpeg) in frames:
            orientation = orientation or _read_orientation(frame)
            width = round(frame.width * pixel_aspect) if abs(pixel_aspect - 1) > _ASPECT_TOLERANCE else frame.width
            if ticks is None or self._stream.time_base is None:
                time += self._frame_period
            else:
                stream_time = float(ticks * self._stream.time_base)
                if offset is None:
                    self.start_offset = self._compute_start_offset(stream_time)
                if offset is None or stream_time + offset < time:  # the first timestamp, or a discontinuity
                    offset = time + self._frame_period - stream_time
                time = stream_time + offset
            # A view of a corrupt JPEG raises on use, so the frame counts as dropped and gives no result.
            yield LazyImage(corrupt_jpeg or partial(self._convert_frame, frame, width, orientation)), time

    def _compute_start_offset(self, first_frame_seconds: float) -> float:
        if self._container.start_time is None:
            return 0.0
        if self._format == "avi":  # a frame's DTS includes the decoder's reordering delay
            first_frame_seconds = float((self._stream.start_time or 0) * (self._stream.time_base or 0))
        return max(round(first_frame_seconds - self._container.start_time / av.time_base, 5), 0.0)

    def _convert_frame(self, frame: av.VideoFrame, width: int, orientation: tuple[bool, int, int]) -> Image:
        with self._converter_lock:
            pixels = self._converter.reformat(frame, width, format="bgr24", threads=1).to_ndarray()
        return _apply_orientation(as_image(pixels), orientation)

    def _decode_frames(self) -> Iterator[tuple[av.VideoFrame, tuple[int | None, bytes | None]]]:
        """Yield each frame, with its timestamp, and its packet's bytes if they are a corrupt JPEG."""
        frame_count_check = FrameCountCheck(self._container, self._stream, self._path)
        is_spliceable = self._format in _SPLICEABLE_FORMATS
        packets, has_started = self._container.demux(self._stream), not is_spliceable
        while True:
            packet, frames = None, []
            with av.logging.Capture() as errors:
                try:
                    if (packet := next(packets, None)) is not None:
                        frames = packet.decode()
                except av.FFmpegError as error:
                    errors.append((0, "", error.strerror or "unreadable data"))
            corrupt_jpeg = None
            data = bytes(packet) if self._is_mjpeg and packet and frames else b""
            if data.startswith(jpeg.SIGNATURE) and jpeg.is_8_bit_dct(data):
                # FFmpeg conceals most corruption in a JPEG, and logs errors for cameras' harmless headers.
                errors = [error for error in errors if error[1] != "mjpeg"]
                if is_corrupt_jpeg(data):
                    corrupt_jpeg = data
                    self._record_error("a frame is corrupt")
            if errors and has_started:
                self._record_error(errors[0][2].strip().rstrip("."))
            if packet is None:
                break
            if (packet.is_corrupt and not is_spliceable) or any(frame.is_corrupt for frame in frames):
                self._record_error("a frame is corrupt")
            frame_count_check.add_packet(packet)
            has_started = has_started or bool(frames)
            for frame in frames:
                ticks = frame.dts if self._format == "avi" else frame.pts  # AVI stores no presentation time
                yield frame, (ticks, corrupt_jpeg)
        if frame_count_check.is_truncated():
            self._record_error("frames are missing")

    def _record_error(self, message: str) -> None:
        self.first_error = self.first_error or message


def _read_orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Return (transpose, row step, column step) from the display matrix."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
    is_transposed = abs(b) > abs(a)
    y_step, x_step = (b, c) if is_transposed else (d, a)
    return is_transposed, -1 if y_step < 0 else 1, -1 if x_step < 0 else 1


def _apply_orientation(image: Image, orientation: tuple[bool, int, int]) -> Image:
    is_transposed, y_step, x_step = orientation
    return np.ascontiguousarray((image.swapaxes(0, 1) if is_transposed else image)[::y_step, ::x_step])
