"""A graph as a service: clients send the images that replace its source, and receive its results."""

import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from ..core.duplicates import DuplicateDetector
from ..core.errors import StreamerError
from ..core.messages import Frame, Message, Pair, Stamp
from ..core.source import BadFrameError, Capture
from ..graph.spec import Graph, validate_table
from ..network import protocol
from ..network.keys import SERVER, Keys
from ..network.request_server import Peer, RequestServer
from ..runtime.executors import InlineExecutor
from ..runtime.fault_policy import get_node_timeouts
from ..runtime.watchdog import enable_watchdog
from ..storage.run_info import RunInfo

MAX_SEQUENCES = 8


class _Sequence:
    """One instance of the graph's nodes, with their state between frames."""

    def __init__(self, graph: Graph) -> None:
        self._cleanup = ExitStack()
        self._executor = self._cleanup.enter_context(InlineExecutor(graph))
        self._frame_count = 0
        self._duplicates = DuplicateDetector()

    def process(self, frame: Frame, frame_time: float | None) -> tuple[Stamp, dict[str, Message]]:
        stamp = Stamp(
            number=self._frame_count,
            time=frame_time or 0.0,
            unix_time=time.time(),
            captured=time.monotonic(),
            source="the request",
            # Nodes report a still image's fault only once per stem, so each request gets its own.
            stem=secrets.token_hex(4) if frame_time is None else None,
            duplicate_seconds=0.0 if frame_time is None else self._duplicates.add_frame(frame.image, frame_time),
        )
        messages = self._executor.execute_frame(stamp, frame)
        self._frame_count += 1
        return stamp, messages

    def close(self) -> None:
        self._cleanup.close()


class Service:
    """All nodes run in this process, so a failure affects only its own request."""

    def __init__(self, graph: Graph, address: str, key_directory: Path | None) -> None:
        self._graph = graph = graph.merge_processes("service")
        self._info = RunInfo.from_graph(graph, {"kind": "requests"})
        self._frame_type = graph.create_source_node().output
        self._available_topics = list(self._info.result_messages)
        self._default_topics = self._info.stored_topics
        self._timeouts = get_node_timeouts(graph)
        self._sequences: dict[Peer, _Sequence] = {}
        self._still_sequence = _Sequence(graph)
        handlers = {"hello": self._handle_handshake, "process": self._handle_process}
        keys = Keys.from_role(SERVER, key_directory)
        self.server = RequestServer(address, keys, protocol.MAX_REQUEST_BYTES, handlers)

    def close(self) -> None:
        self.server.close()
        for sequence in (self._still_sequence, *self._sequences.values()):
            sequence.close()

    def _handle_handshake(self, peer: Peer, _: object) -> None:
        self.server.send_reply(peer, {"protocol": protocol.VERSION, "run": self._info.model_dump()})

    def _handle_process(self, peer: Peer, fields: dict[str, Any]) -> None:
        request = validate_table(protocol.ProcessRequest, fields, "field")
        topics = request.select_topics(self._available_topics, self._default_topics)
        frame = self._decode_frame(request.views)
        with _capture_logs() as records, enable_watchdog() as set_deadline:
            set_deadline("Opening the nodes", self._timeouts.open_seconds)
            sequence = self._still_sequence if request.time is None else self._get_sequence(peer)
            set_deadline("A request", self._timeouts.frame_seconds)
            stamp, messages = sequence.process(frame, request.time)
        for record in records:
            if record.levelno >= logging.ERROR:
                raise StreamerError(record.getMessage())
        reply = {
            "stamp": vars(stamp),
            "results": request.dump_messages({topic: messages[topic] for topic in topics}),
            "warnings": [record.getMessage() for record in records],
        }
        self.server.send_reply(peer, reply, compress=request.compact)

    def _decode_frame(self, views: list[Any]) -> Frame:
        """Decode `views` (arrays, or JPEG or PNG bytes) into a Frame, or a Pair (left, right)."""
        expected_count = 2 if issubclass(self._frame_type, Pair) else 1
        if len(views) != expected_count:
            expected = "two views (left, right)" if expected_count == 2 else "one view"
            raise StreamerError(f"Invalid length of 'views': expected {expected}, got {len(views)}.")
        capture = Capture(views=tuple(map(protocol.validate_view, views)), time=0.0, source="")
        try:
            return capture.decode_frame(self._frame_type)
        except BadFrameError as error:
            raise StreamerError(f"The frame cannot be used: {error}.") from None

    def _get_sequence(self, peer: Peer) -> _Sequence:
        """Disconnections are not reported, so the least recently used sequence is evicted."""
        self._sequences[peer] = self._sequences.pop(peer) if peer in self._sequences else _Sequence(self._graph)
        if len(self._sequences) > MAX_SEQUENCES:
            self._sequences.pop(next(iter(self._sequences))).close()
        return self._sequences[peer]


@contextmanager
def _capture_logs() -> Iterator[list[logging.LogRecord]]:
    """Collect the nodes' warnings and errors, which are returned to the client that sent the frame."""
    handler, logger = BufferingHandler(1000), logging.getLogger("streamer")
    handler.setLevel(logging.WARNING)
    handler.addFilter(lambda record: not record.name.startswith(("streamer.network.", f"{__package__}.")))
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
