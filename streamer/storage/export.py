"""Writes an export directory: the run's own tables, and whatever each result exports."""

import csv
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import fields
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO

import cv2
from numpy.typing import NDArray

from ..core.errors import StreamerError, suggest_name, wrap_file_errors
from ..core.messages import STALL_SECONDS, Marker, Message, Stamp
from ..core.protocols import FrameExport
from ..core.source import FramePacket
from ..core.status import FrameCounts
from .disk import check_free_space, write_new_file
from .run_info import RunInfo

_FRAME_COLUMNS = ("frame", "time", "unix_time", "status", "source", "skew", "stalled")
_EVENT_COLUMNS = ("frame", "time", "unix_time", "label")
_MAX_PENDING_SECONDS = 2.0
"""Limits the delay of rows while every frame is dropped."""
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Exporter:
    def __init__(
        self,
        directory: Path,
        info: RunInfo,
        topics: Mapping[str, type[Message]],
        *,
        includes_images: bool,
        extras: Sequence[str] = (),
    ) -> None:
        self.directory, self.images, self.extras = directory, includes_images, {*extras, *info.graph.export_with}
        offered_extras = {extra for message_type in topics.values() for extra in message_type.extras}
        for extra in set(extras) - offered_extras:
            raise StreamerError(f"--with {extra}: this graph has no such export. {suggest_name(extra, offered_extras)}")
        if extras and not includes_images:
            raise StreamerError(
                "--with adds images, and only tables are exported from a camera or with --only tables. "
                "For a camera, --record it, and export from `streamer replay`."
            )
        # Of several topics that export alike the last is the main result; the others get directories of their own.
        last_topics = {message_type.export.__qualname__: topic for topic, message_type in topics.items()}
        self._directories = {
            topic: directory if last_topics[message_type.export.__qualname__] == topic else directory / "nodes" / topic
            for topic, message_type in topics.items()
            if message_type.export is not Message.export
        }
        self.written_counts = self._buffered_counts = FrameCounts()
        self._tables: dict[Path, TextIO] = {}
        self._writers: dict[Path, Any] = {}
        self._pending_frames: list[tuple[Stamp, bool]] = []
        """Duplicates that may yet become a stall, and dropped frames among them, with whether each was processed."""
        self.final_rows: dict[Path, list[Iterable[object]]] = {}
        """What each table gets when it is closed."""
        self.collected_items: dict[Path, tuple[list[Any], Callable[[list[Any]], bytes]]] = {}
        with wrap_file_errors("write", directory):
            directory.mkdir(parents=True, exist_ok=True)
            check_free_space(directory)
            with (directory / "run.json").open("x", encoding="utf-8") as file:
                json.dump(info.model_dump(), file, indent=2)
            self.write_rows(directory / "frames.csv", _FRAME_COLUMNS, [])
            self.write_rows(directory / "events.csv", _EVENT_COLUMNS, [])

    @property
    def topics(self) -> list[str]:
        """The topics whose results export anything."""
        return list(self._directories)

    def add_packet(self, packet: FramePacket) -> None:
        stamp, processed = packet.stamp, packet.latency is not None
        with wrap_file_errors("write", self.directory):
            for topic, directory in self._directories.items() if processed else ():
                packet.results[topic].export(FrameWriter(self, directory, stamp))
            self._pending_frames.append((stamp, processed))
            first_stamp = self._pending_frames[0][0]
            if processed:
                is_decided = not 0 < stamp.duplicate_seconds < STALL_SECONDS
            else:
                is_decided = not first_stamp.duplicate_seconds or stamp.time - first_stamp.time > _MAX_PENDING_SECONDS
            if is_decided:
                self._write_pending_frames(is_stalled=stamp.duplicate_seconds >= STALL_SECONDS)

    def _write_pending_frames(self, *, is_stalled: bool) -> None:
        frames, self._pending_frames = self._pending_frames, []
        for stamp, processed in frames:
            status, stalled = ("processed", int(is_stalled)) if processed else ("dropped", None)
            row = (stamp.number, stamp.time, stamp.unix_time, status, stamp.source, stamp.skew, stalled)
            self.write_rows(_get_table_path(self.directory, "frames"), _FRAME_COLUMNS, [row])
            total, processed_count = self._buffered_counts
            self._buffered_counts = FrameCounts(total + 1, processed_count + processed)

    def add_marker(self, marker: Marker) -> None:
        with wrap_file_errors("write", self.directory):
            self.write_rows(
                self.directory / "events.csv", _EVENT_COLUMNS, [[getattr(marker, key) for key in _EVENT_COLUMNS]]
            )

    def write_rows(self, path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
        if path not in self._tables:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._tables[path] = path.open("x", newline="", encoding="utf-8", errors="backslashreplace")
            self._writers[path] = csv.writer(self._tables[path])
            self._writers[path].writerow(columns)
        for row in rows:
            self._writers[path].writerow(map(format_csv_cell, row))

    def flush(self) -> None:
        with wrap_file_errors("write", self.directory):
            for table in self._tables.values():
                table.flush()
            self.written_counts = self._buffered_counts
            check_free_space(self.directory)

    def close(self) -> None:
        with wrap_file_errors("write", self.directory), ExitStack() as tables:
            for table in self._tables.values():
                tables.push(table)
            self._write_pending_frames(is_stalled=False)
            for path, rows in self.final_rows.items():
                self.write_rows(path, (), rows)
        self.written_counts = self._buffered_counts
        for path, (items, compose) in self.collected_items.items():
            write_new_file(path, compose(items))


class FrameWriter(FrameExport):
    def __init__(self, exporter: Exporter, directory: Path, stamp: Stamp) -> None:
        self._exporter, self._directory, self._stamp = exporter, directory, stamp
        self.stem = stamp.name
        self.includes_images = exporter.images

    def includes_extra(self, extra: str) -> bool:
        return self.includes_images and extra in self._exporter.extras

    def table(self, name: str, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
        prefix = (self._stamp.number, self._stamp.time, self._stamp.source)
        header = ("frame", "time", "source", *columns)
        self._exporter.write_rows(_get_table_path(self._directory, name), header, ((*prefix, *row) for row in rows))

    def write_events(
        self, name: str, event_type: type[Any], ended: Iterable[object], ongoing: Iterable[object] = ()
    ) -> None:
        path, columns = _get_table_path(self._directory, name), [field.name for field in fields(event_type)]
        self._exporter.write_rows(path, columns, (vars(event).values() for event in ended))
        self._exporter.final_rows[path] = [vars(event).values() for event in ongoing]

    def collect_item[Item](self, name: str, item: Item, compose: Callable[[list[Item]], bytes]) -> None:
        self._exporter.collected_items.setdefault(self._directory / name, ([], compose))[0].append(item)

    def write_image(self, directory: str, pixels: NDArray[Any], suffix: str = ".png") -> None:
        if self.includes_images:
            self.write_file(directory, cv2.imencode(suffix, pixels)[1].tobytes(), suffix)

    def write_file(self, directory: str, content: bytes, suffix: str) -> None:
        write_new_file(self._directory / directory / f"{self._stamp.name}{suffix}", content)


@lru_cache
def _get_table_path(directory: Path, name: str) -> Path:
    """It is cached, since joining and hashing a path takes longer than writing a row."""
    return directory / f"{name}.csv"


def format_csv_cell(value: object) -> object:
    if isinstance(value, float):
        return "" if value != value else f"{value:.6f}"
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
