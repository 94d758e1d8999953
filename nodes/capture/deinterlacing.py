"""Deinterlaces the frames that a decoder flags as interlaced."""

from collections import deque
from collections.abc import Iterable, Iterator

import av
import av.filter

_FILTER_OPTIONS = "mode=send_frame:parity=auto"
"""One output for each input, at the time of its first field."""
_MIN_SIDE_PX = 8
"""The filter rejects a plane of under 4 rows, and chroma may be subsampled."""


def deinterlace_frames[Tag](
    frames: Iterable[tuple[av.VideoFrame, Tag]], *, ignores_flags: bool = False
) -> Iterator[tuple[av.VideoFrame, Tag]]:
    """Yield each frame in order, with its tag. The filter alters timestamps, so the tag must carry them.

    Frames bypass the filter until the first interlaced one. It then delays each by one frame.
    """
    active: _Deinterlacer[Tag] | None = None
    for frame, tag in frames:
        if active and active.frame_format != _get_frame_format(frame):
            yield from active.flush()
            active = None
        if (
            active is None
            and (ignores_flags or frame.interlaced_frame)
            and min(frame.width, frame.height) >= _MIN_SIDE_PX
        ):
            active = _Deinterlacer(frame, "all" if ignores_flags else "interlaced")
        if active:
            yield from active.add_frame(frame, tag)
        else:
            yield frame, tag
    if active:
        yield from active.flush()


class _Deinterlacer[Tag]:
    """FFmpeg's bwdif filter, for frames of one size and pixel format."""

    def __init__(self, frame: av.VideoFrame, selection: str) -> None:
        self.frame_format = _get_frame_format(frame)
        self._tags: deque[Tag] = deque()
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        options = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"
        source = graph.add("buffer", f"{options}:colorspace={int(frame.colorspace)}:range={int(frame.color_range)}")
        bwdif = graph.add("bwdif", f"{_FILTER_OPTIONS}:deint={selection}")
        graph.link_nodes(source, bwdif, graph.add("buffersink")).configure()

    def add_frame(self, frame: av.VideoFrame, tag: Tag) -> Iterator[tuple[av.VideoFrame, Tag]]:
        self._tags.append(tag)
        self._graph.vpush(frame)
        return self._pull_frames()

    def flush(self) -> Iterator[tuple[av.VideoFrame, Tag]]:
        self._graph.vpush(None)
        return self._pull_frames()

    def _pull_frames(self) -> Iterator[tuple[av.VideoFrame, Tag]]:
        while True:
            try:
                frame = self._graph.vpull()
            except av.BlockingIOError, av.EOFError:
                return
            yield frame, self._tags.popleft()


def _get_frame_format(frame: av.VideoFrame) -> tuple[int, int, str]:
    return frame.width, frame.height, frame.format.name
