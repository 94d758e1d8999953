"""A frame's path through a run or a batch: stamp, decode, execute, write."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..core.duplicates import DuplicateDetector
from ..core.errors import StreamerError
from ..core.image_decoding import BadFrameError
from ..core.messages import Marker, Stamp
from ..core.source import FramePacket
from ..core.status import RunStatistics, RunSummary
from .executors import Executor, FrameTask
from .frame_input import FrameInput
from .outputs import OutputWriters
from .source_reader import Stamper

log = logging.getLogger(__name__)

FLUSH_INTERVAL_SECONDS = 0.2


class FlowController:
    """Limits the frames in flight to `capacity`, and releases all frames in their order of capture."""

    def __init__(self, capacity: int) -> None:
        self.in_flight: dict[int, FramePacket] = {}
        """By frame number. A frame that is removed without results counts as dropped."""
        self._capacity = capacity
        self._queue: deque[FramePacket] = deque()

    @property
    def is_empty(self) -> bool:
        return not self._queue

    def has_capacity(self, unconsumed_count: int) -> bool:
        """`unconsumed_count` completed frames still wait for the caller or another machine."""
        return len(self.in_flight) + unconsumed_count < self._capacity

    def enqueue_packet(self, packet: FramePacket) -> None:
        self._queue.append(packet)

    def pop_completed(self) -> Iterator[FramePacket]:
        while self._queue and self._queue[0].stamp.number not in self.in_flight:
            yield self._queue.popleft()


class FrameLoop:
    """The coordinator drives it step by step, and a batch calls `process_file`. A replay has no executor."""

    def __init__(
        self, frame_input: FrameInput, outputs: OutputWriters, executor: Executor | None, capacity: int = 1
    ) -> None:
        self.flow = FlowController(capacity)
        self.statistics = RunStatistics(frame_input.detection_label)
        self.bad_frame_count = 0
        self.has_written_results = False
        self._input, self._outputs, self._executor = frame_input, outputs, executor
        self._first_bad_frame = ""
        self._duplicates = DuplicateDetector()

    def process_file(self, on_frame: Callable[[Stamp], None], on_flush: Callable[[], None]) -> None:
        """Read and process every frame on the calling thread. The callbacks may raise to stop it."""
        stamper, flush_time = Stamper(live=False), 0.0
        for item in self._input.read_items(None):
            if isinstance(item, Marker):
                self.skip_item(item)
                continue
            packet = stamper.create_packet(item)
            on_frame(packet.stamp)
            self.submit_frame(packet, self._outputs.requested_topics, {})
            self.write_completed()
            if time.monotonic() >= flush_time:
                flush_time = time.monotonic() + FLUSH_INTERVAL_SECONDS
                self._outputs.flush()
                on_flush()

    def skip_item(self, item: FramePacket | Marker) -> None:
        """Pass a marker or a dropped frame on to the outputs."""
        if isinstance(item, Marker):
            self._outputs.add_marker(item)
        else:
            self.flow.enqueue_packet(item)

    def submit_frame(
        self, packet: FramePacket, requested_topics: list[str], setting_changes: dict[str, dict[str, Any]]
    ) -> None:
        self.flow.enqueue_packet(packet)
        if not (self._executor and packet.capture):
            packet.has_detections = self._input.has_detections(packet.results)
            return
        try:
            frame = packet.capture.decode_frame(self._input.frame_type)
        except BadFrameError as error:
            self._report_bad_frame(packet.stamp, error)
            return
        if not (packet.stamp.still or packet.is_repeat):
            seconds = self._duplicates.add_frame(frame.image, packet.stamp.time)
            # A recording or another machine may have found more, before its own lossy coding.
            if seconds > packet.stamp.duplicate_seconds:
                packet.stamp = replace(packet.stamp, duplicate_seconds=seconds)
        self.flow.in_flight[packet.stamp.number] = packet
        task = FrameTask(packet.stamp, requested_topics, setting_changes, messages={**packet.capture.results})
        if completed_task := self._executor.submit_frame(task, frame):
            self.complete_frame(completed_task)

    def complete_frame(self, task: FrameTask) -> None:
        packet = self.flow.in_flight.pop(task.stamp.number)
        packet.results = {topic: message for topic in task.requested_topics if (message := task.messages[topic])}
        packet.has_detections = task.has_detections
        packet.latency = time.monotonic() - packet.stamp.captured
        self.statistics.add_node_times(task.node_seconds)

    def write_completed(self, on_written: Callable[[FramePacket], None] = lambda _: None) -> None:
        for packet in self.flow.pop_completed():
            if not packet.is_repeat:
                self.statistics.add_packet(packet)
                self._outputs.add_packet(packet)
                self.has_written_results |= packet.latency is not None
            on_written(packet)

    def close(self) -> RunSummary:
        """Count the frames in flight as dropped, and close the outputs."""
        self.flow.in_flight.clear()
        with suppress(StreamerError):  # an output that fails here has failed before, or will on closing
            self.write_completed()
        self._outputs.close()
        summary = self.statistics.create_summary()
        self._outputs.limit_counts(summary)
        summary.failures = list(self._outputs.failures)
        if self.bad_frame_count and not self._input.tolerates_bad_frames:
            summary.failures.append(self._first_bad_frame)
        elif self.bad_frame_count and not self.statistics.processed:
            summary.failures.append("No frame could be decoded.")
        return summary

    def _report_bad_frame(self, stamp: Stamp, error: BadFrameError) -> None:
        """A camera corrupts a JPEG now and then, which is only a drop. In a file, it is a failure."""
        self.bad_frame_count += 1
        if self.bad_frame_count == 1:
            self._first_bad_frame = (
                f"Frame {stamp.number} of {stamp.source} was dropped, as any like it will be: {error}."
            )
            if self._input.tolerates_bad_frames:
                log.warning("%s", self._first_bad_frame)
        elif stamp.still:  # each is a separate file, which the user needs to find
            log.warning("%s was dropped: %s.", stamp.source, error)
