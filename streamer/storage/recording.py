"""Reads a recording: as it was recorded, or as a source to compute from again."""

import json
import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from mcap.writer import MCAP0_MAGIC

from ..core.errors import StreamerError, wrap_file_errors
from ..core.messages import Frame, Marker, Message, Pair, Stamp
from ..core.results import Result
from ..core.source import Capture, FramePacket, LazyImage, Source
from ..graph.registry import list_node_entry_points, load_message_types, load_node_class
from ..graph.runner import NodeRunner
from . import format
from .chunks import ChunkFile, McapRecord
from .run_info import RunInfo

log = logging.getLogger(__name__)


def is_recording(path: Path) -> bool:
    """Decide by the suffix, or else by the first bytes."""
    if path.suffix.lower() == ".mcap" or not path.is_file():
        return path.is_file()
    with wrap_file_errors("read", path), path.open("rb") as file:
        return file.read(len(MCAP0_MAGIC)) == MCAP0_MAGIC


class Recording(Source):
    tolerates_bad_frames = True  # a checksum covers its frames, so a bad one was bad when it was captured

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = ChunkFile(path)
        self.is_truncated = self._file.cut_off
        self.info = self._read_info()
        """None for a file that was cut off inside its metadata, which holds no frames."""
        if self.info:
            self._file.assume_channels(format.list_channels(self.info.stored_topics))
        self.details = {"kind": "recording", "path": str(path), "of": self.info and self.info.source}
        self.gaps: set[tuple[int, int]] = set()
        """The first and last frame of each gap that reading has found."""
        first = next((record for record in self._file.read_records() if record.topic == format.STAMPS), None)
        last = self._file.find_last_record(format.STAMPS, until=self._file.end_time)
        try:
            self.first_stamp, self.last_stamp = (
                _decode_stamp(record.data) if record else None for record in (first, last)
            )
        except format.MALFORMED:
            raise StreamerError(f"{path} is damaged: its first or last frame cannot be read.") from None
        self.length = (
            self.last_stamp.number - self.first_stamp.number + 1 if self.first_stamp and self.last_stamp else 0
        )

    @property
    def frame_type(self) -> type[Frame]:
        return Pair if self.info and self.info.messages[self.info.graph.source] == Pair.type_name else Frame

    def get_result_types(self) -> dict[str, type[Message]]:
        """Return the topics whose message types are installed, and for a derived one its node and inputs too."""
        if self.info is None:
            return {}
        graph, installed_types = self.info.graph, load_message_types()
        types: dict[str, type[Message]] = {}
        for topic, name in self.info.result_messages.items():
            node = graph.nodes[topic]
            # The file is not trusted: it could have any installed node run, with its own settings.
            derivable = node.type in list_node_entry_points().names and load_node_class(node.type).derived
            derivable &= {*node.inputs.values()} <= {graph.source, *types}
            if name in installed_types and (topic not in self.info.derived or derivable):
                types[topic] = installed_types[name]
        return types

    def get_message_types(self) -> dict[str, type[Message]]:
        """Return `get_result_types`, and the source's."""
        return {self.info.graph.source: self.frame_type, **self.get_result_types()} if self.info else {}

    def read_results(self, topics: Collection[str] | None = None, seek_time: float | None = None) -> Iterator[Result]:
        """Yield the processed frames. Only the topics asked for are decoded, and those that they derive from."""
        if (info := self.info) is None:
            return
        requested_topics, types = set(topics or self.get_message_types()), self.get_result_types()
        required_topics = set(requested_topics)
        for topic in reversed(info.derived):
            required_topics |= {*info.graph.nodes[topic].inputs.values()} if topic in required_topics else set()
        for item in self.read_packets(
            {topic: message_type for topic, message_type in types.items() if topic in required_topics}, seek_time
        ):
            if isinstance(item, FramePacket) and item.latency is not None:
                yield Result.from_packet(item, requested_topics, info.graph.source, self.frame_type)

    def read_captures(self) -> Iterator[Capture | Marker]:
        self.warn_if_truncated()
        for item in self.read_packets({}):
            if isinstance(item, Marker):
                yield item
            elif item.capture:
                views = tuple(LazyImage(view.encoded or b"") for view in item.capture.views)  # decoded strictly
                yield replace(item.capture, views=views)

    def warn_if_truncated(self) -> None:
        if self.is_truncated:
            log.warning("%s is cut off, so it plays only up to the cut.", self.path)

    def read_packets(
        self, types: Mapping[str, type[Message]], seek_time: float | None = None
    ) -> Iterator[FramePacket | Marker]:
        """Yield the frames, with their results on the topics in `types`, and the markers.

        With `seek_time`, they start at the last processed frame at or before that time.
        """
        records = self._file.read_records(0 if seek_time is None else self._find_seek_position(seek_time))
        with closing(ResultLoader(self.info, types)) if self.info and types else nullcontext() as loader:
            for _, group in groupby(records, key=lambda record: record.sequence):
                try:
                    yield from self._assemble_items(list(group), loader)
                except format.MALFORMED:
                    self._file.damaged = True
        if self._file.damaged:
            raise StreamerError(f"{self.path} is damaged. Only its readable parts were used.")

    def _assemble_items(self, records: list[McapRecord], loader: ResultLoader | None) -> list[FramePacket | Marker]:
        data = {record.topic: record.data for record in records}
        if format.GAPS in data:
            gap = format.decode_value(data[format.GAPS])
            if (gap["first"], gap["last"]) not in self.gaps:
                self.gaps.add((gap["first"], gap["last"]))
                log.warning("%s has a gap in frames %d to %d.", self.path, gap["first"], gap["last"])
        markers = [Marker(**format.decode_value(record.data)) for record in records if record.topic == format.MARKERS]
        if format.STAMPS not in data or format.VIEWS[0] not in data:
            return [*markers]
        processed = {**format.decode_value(data[format.PROCESSED])} if format.PROCESSED in data else {}
        stamp = _decode_stamp(data[format.STAMPS])
        if duplicate_seconds := processed.get("duplicate_seconds"):
            stamp = replace(stamp, duplicate_seconds=float(duplicate_seconds))
        # A frame with stored results is always replayed, however corrupt its JPEG is.
        strict = format.PROCESSED not in data
        views = tuple(format.decode_view(data[topic], strict=strict) for topic in format.VIEWS if topic in data)
        capture = Capture(
            views=views,
            time=stamp.time,
            source=stamp.source,
            stem=stamp.stem,
            recorded_stamp=stamp,
            is_pair=self.frame_type is Pair,
        )
        packet = FramePacket(stamp, capture)
        if format.PROCESSED in data:
            packet.latency = processed["latency"]
            if loader:
                packet.results = loader.load_results(
                    stamp,
                    partial(capture.decode_frame, self.frame_type),
                    lambda topic: format.decode_value(data[format.RESULTS + topic]),
                )
        return [packet, *markers]

    def _find_seek_position(self, time: float) -> int:
        if self.first_stamp is None:
            return 0
        # The margin is far above the rounding of a Unix time, and far below a frame's period.
        target = format.to_nanoseconds(self.first_stamp.unix_time - self.first_stamp.time + time + 1e-5)
        record = self._file.find_last_record(format.PROCESSED, until=target)
        return record.log_time if record else 0

    def _read_info(self) -> RunInfo | None:
        metadata = self._file.metadata.get(format.METADATA)
        if metadata is None and self._file.damaged:
            raise StreamerError(f"{self.path} is damaged: its description cannot be found.")
        if metadata is None and self.is_truncated and not self._file.end_time:
            return None
        if metadata is None:
            raise StreamerError(f"{self.path} is an MCAP file, but not a recording made by streamer.")
        if (version := metadata.get("format_version")) != str(format.VERSION):
            raise StreamerError(
                f"{self.path} has format version {version}, and this streamer reads version "
                f"{format.VERSION}. Upgrade streamer."
            )
        with suppress(ValueError, KeyError):
            info = RunInfo.model_validate(json.loads(metadata["run"]))
            nodes = info.graph.nodes.keys()
            if nodes and {info.graph.source, *info.derived} <= info.messages.keys() <= nodes:
                return info
        raise StreamerError(f"{self.path} is damaged: its description cannot be read.")


def _decode_stamp(data: bytes) -> Stamp:
    return Stamp(**format.decode_value(data))


class ResultLoader:
    """`types` are the requested topics in the graph's order, as `Recording.get_result_types` returns them."""

    def __init__(self, info: RunInfo, types: Mapping[str, type[Message]]) -> None:
        self._source_topic, self._types = info.graph.source, types
        self._runner = NodeRunner({topic: info.graph.nodes[topic] for topic in types if topic in info.derived})
        self._runner.open()

    def load_results(
        self, stamp: Stamp, decode_frame: Callable[[], Frame], read_stored: Callable[[str], Any]
    ) -> dict[str, Message]:
        """`decode_frame` is called only if a derived node takes the frame."""
        messages: dict[str, Message | None] = {}
        for topic, message_type in self._types.items():
            if (spec := self._runner.specs.get(topic)) is None:
                messages[topic] = message_type.from_stored(read_stored(topic))
                continue
            if self._source_topic in spec.inputs.values() and self._source_topic not in messages:
                messages[self._source_topic] = decode_frame()
            messages[topic] = self._runner.call_node(topic, stamp, messages)
        return {topic: message for topic in self._types if (message := messages[topic])}

    def close(self) -> None:
        self._runner.close()
