"""Writes a recording from a thread of its own, behind a bounded queue."""

import json
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from mcap.writer import CompressionType, Writer
from mcap_protobuf.schema import register_schema

from ..core.errors import StreamerError, describe_error, wrap_file_errors
from ..core.messages import Marker, Message, Stamp
from ..core.source import Capture
from ..core.status import FrameCounts
from . import format
from .chunks import ChunkFile
from .disk import check_free_space
from .run_info import RunInfo

FLUSH_SECONDS = 0.5
LIVE_QUEUE_BYTES = 256_000_000
FILE_QUEUE_BYTES = 16_000_000
_ENTRY_BYTES = 1000
_CHUNK_BYTES = 1_000_000


class Recorder:
    """When the queue is full a file waits, and a live source's frames become a recorded gap."""

    def __init__(self, path: Path, info: RunInfo, *, live: bool, lossless: bool = False) -> None:
        self.path = path
        self.seconds_left: float | None = None
        """How long the disk will last at the rate so far."""
        self.topics = info.stored_topics
        self.written_counts = FrameCounts()
        self._capture_count = self._result_count = self._committed_bytes = 0
        self._uncommitted_log_time = math.inf
        self._live, self._lossless = live, lossless
        self._queue: deque[tuple[int, Callable[[], None]]] = deque()
        self._queued_bytes = self._unflushed_bytes = 0
        self._condition = threading.Condition()
        self._is_closing = False
        self._failure: StreamerError | None = None
        self._gap: tuple[Stamp, Stamp] | None = None
        self._has_gaps = False
        with wrap_file_errors("write", path):
            path.parent.mkdir(parents=True, exist_ok=True)
            check_free_space(path.parent)
            self._file = path.open("xb")
            self._writer = Writer(self._file, compression=CompressionType.NONE)
            self._writer.start(library=f"streamer {info.version}")
            metadata = {"format_version": str(format.VERSION), "run": json.dumps(info.model_dump())}
            self._writer.add_metadata(format.METADATA, metadata)
            self._writer.flush()
        self._channels = self._declare_channels()
        self._start_time = self._flush_time = time.monotonic()
        self._thread = threading.Thread(target=self._write_queue, name="recorder", daemon=True)
        self._thread.start()

    def add_capture(self, stamp: Stamp, capture: Capture) -> None:
        size = sum(view.get_pixels().nbytes if view.encoded is None else len(view.encoded) for view in capture.views)
        self._submit_write(stamp, size, partial(self._write_capture, stamp, capture))

    def add_results(self, stamp: Stamp, results: dict[str, Message], latency: float) -> None:
        results = {topic: results[topic] for topic in self.topics}
        size = sum(array.nbytes for message in results.values() for array in message.list_arrays())
        self._submit_write(stamp, size, partial(self._write_results, stamp, results, latency))

    def add_marker(self, marker: Marker) -> None:
        data = format.encode_value(asdict(marker))
        self._enqueue_write(
            len(data), partial(self._write_message, format.MARKERS, marker.frame, marker.unix_time, data)
        )

    def raise_failure(self) -> None:
        """Raise the error that stopped the writing, if any."""
        if self._failure:
            raise self._failure

    def close(self) -> None:
        """Write what is queued and finish the file. Raises unless the recording is whole."""
        with self._condition:
            self._end_gap()
            self._is_closing = True
            self._condition.notify_all()
        self._thread.join()
        self.raise_failure()
        if self._has_gaps:
            raise StreamerError(
                f"{self.path} has gaps, because writing could not keep up; `streamer info` lists them. "
                "Use a faster disk or a smaller camera mode."
            )

    def _declare_channels(self) -> dict[str, int]:
        """All in the first chunk, so that a reader can start anywhere after it."""
        image_schema, register_channel = register_schema(self._writer, CompressedImage), self._writer.register_channel
        return {
            topic: register_channel(topic, "protobuf", image_schema)
            if topic in format.VIEWS
            else register_channel(topic, "msgpack", 0)
            for topic in format.list_channels(self.topics)
        }

    def _submit_write(self, stamp: Stamp, size: int, write: Callable[[], None]) -> None:
        with self._condition:
            if not self._live:
                self._condition.wait_for(lambda: self._queued_bytes < FILE_QUEUE_BYTES or self._failure)
            elif self._queued_bytes >= LIVE_QUEUE_BYTES:
                stamps = sorted([stamp, *(self._gap or ())], key=lambda end_stamp: end_stamp.number)
                self._gap = stamps[0], stamps[-1]
                return
            self._end_gap()
            self._enqueue_write(size, write)

    def _end_gap(self) -> None:
        if self._gap:
            (first, last), self._gap, self._has_gaps = self._gap, None, True
            data = format.encode_value({"first": first.number, "last": last.number})
            self._enqueue_write(0, partial(self._write_message, format.GAPS, first.number, first.unix_time, data))

    def _enqueue_write(self, size: int, write: Callable[[], None]) -> None:
        with self._condition:
            self._queue.append((size + _ENTRY_BYTES, write))
            self._queued_bytes += size + _ENTRY_BYTES
            self._condition.notify_all()

    def _write_queue(self) -> None:
        try:
            with wrap_file_errors("write", self.path):
                try:
                    while self._write_next():
                        overdue = time.monotonic() - self._flush_time >= FLUSH_SECONDS
                        if overdue or self._unflushed_bytes >= _CHUNK_BYTES:
                            self._flush_chunk()
                except StreamerError as error:  # the floor leaves room to finish the file
                    self._store_failure(error)
                self._writer.finish()
                self._file.flush()
                self._commit_counts()
                self._file.close()
        except Exception as error:
            self._store_failure(StreamerError(describe_error(error)))
            with suppress(OSError):
                self._file.close()
            with suppress(StreamerError):
                self._count_partial_chunk()

    def _write_next(self) -> bool:
        with self._condition:
            self._condition.wait_for(lambda: self._queue or self._is_closing, FLUSH_SECONDS / 2)
            if not self._queue:
                return not self._is_closing
            size, write = self._queue.popleft()
        write()
        with self._condition:
            self._queued_bytes -= size
            self._condition.notify_all()
        return True

    def _flush_chunk(self) -> None:
        self._writer.flush()
        self._commit_counts()
        self._flush_time, self._unflushed_bytes = time.monotonic(), 0
        self.seconds_left = (
            check_free_space(self.path.parent) / self._file.tell() * (self._flush_time - self._start_time)
        )

    def _commit_counts(self) -> None:
        self.written_counts = FrameCounts(self._capture_count, min(self._result_count, self._capture_count))
        self._committed_bytes, self._uncommitted_log_time = self._file.tell(), math.inf

    def _count_partial_chunk(self) -> None:
        """After a failed write, the start of the last chunk is still readable."""
        if self._uncommitted_log_time < math.inf:
            records = ChunkFile(self.path).read_records(int(self._uncommitted_log_time))
            counts = Counter(record.topic for record in records if record.position[0] >= self._committed_bytes)
            total, processed = self.written_counts
            self.written_counts = FrameCounts(total + counts[format.STAMPS], processed + counts[format.PROCESSED])

    def _store_failure(self, failure: StreamerError) -> None:
        with self._condition:
            self._failure = self._failure or failure
            self._condition.notify_all()

    def _write_capture(self, stamp: Stamp, capture: Capture) -> None:
        check_free_space(self.path.parent, self._unflushed_bytes)
        for topic, view in zip(format.VIEWS, capture.views, strict=False):
            data = format.encode_view(view, stamp.unix_time, topic, lossless=self._lossless)
            self._write_message(topic, stamp.number, stamp.unix_time, data)
        # The stamp follows the views, and `PROCESSED` the results: wherever a file is cut, each confirms
        # that what precedes it is complete.
        self._write_message(format.STAMPS, stamp.number, stamp.unix_time, format.encode_stamp(stamp))
        self._capture_count += 1

    def _write_results(self, stamp: Stamp, results: dict[str, Message], latency: float) -> None:
        values = {format.RESULTS + topic: message.to_stored() for topic, message in results.items()}
        values[format.PROCESSED] = {"latency": latency, "duplicate_seconds": stamp.duplicate_seconds}
        for topic, value in values.items():
            self._write_message(topic, stamp.number, stamp.unix_time, format.encode_value(value))
        self._result_count += 1

    def _write_message(self, topic: str, number: int, unix_time: float, data: bytes) -> None:
        self._unflushed_bytes += len(data)
        log_time = format.to_nanoseconds(unix_time)
        self._uncommitted_log_time = min(self._uncommitted_log_time, log_time)
        self._writer.add_message(self._channels[topic], log_time, data, log_time, number)
