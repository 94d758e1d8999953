import json
import logging
import random
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest
from mcap.reader import NonSeekingReader, make_reader
from mcap.writer import Writer
from mcap_protobuf.decoder import DecoderFactory

from streamer.core.errors import StreamerError
from streamer.core.messages import Stamp
from streamer.core.source import Capture, LazyImage
from streamer.graph.file import load_graph
from streamer.nodes.stereo.messages import Disparity
from streamer.storage import format, recorder
from streamer.storage.recorder import Recorder
from streamer.storage.recording import Recording
from streamer.storage.run_info import RunInfo

from support import format_level_node, read_csv_rows, write_graph

STEREO = load_graph("stereo")
INFO = RunInfo.from_graph(
    STEREO.model_copy(update={"nodes": {n: STEREO.nodes[n] for n in ("camera", "disparity")}}), {}
)


def create_stamp(number):
    time = number / 10
    return Stamp(number=number, time=time, unix_time=1.8e9 + time, captured=time, source="test")


def create_image(number):
    return np.random.default_rng(number).integers(0, 256, (60, 80, 3), np.uint8)


def create_disparity(number):
    pixels = create_image(number)[..., 0] / np.float32(16)
    return Disparity(pixels=np.where(pixels > 12, np.float32("nan"), pixels), disparities=32)


def add_capture(writer, number):
    writer.add_capture(create_stamp(number), Capture(views=(LazyImage(create_image(number)),), time=0, source="test"))


@pytest.fixture(scope="module")
def recording_path(tmp_path_factory):
    """200 frames in several chunks. Every third was dropped, and the others' results came late."""
    writer = Recorder(tmp_path_factory.mktemp("recorded") / "r.mcap", INFO, live=False, lossless=True)
    for number in range(205):
        if number < 200:
            add_capture(writer, number)
        if (delayed_number := number - 5) >= 0 and delayed_number % 3 != 2:
            writer.add_results(create_stamp(delayed_number), {"disparity": create_disparity(delayed_number)}, 0.01)
    writer.close()
    return writer.path


def test_a_recording_round_trips(recording_path):
    recording = Recording(recording_path)
    packets = list(recording.read_packets(recording.get_result_types()))
    assert [packet.stamp for packet in packets] == list(map(create_stamp, range(200)))
    assert recording.length == 200
    for number, packet in enumerate(packets):
        assert np.array_equal(packet.capture.views[0].get_pixels(), create_image(number))
        if number % 3 == 2:
            assert packet.latency is None and not packet.results
        else:
            assert np.array_equal(packet.results["disparity"].pixels, create_disparity(number).pixels, equal_nan=True)


def test_a_file_cannot_have_a_node_run_by_calling_it_derived(tmp_path):
    Recorder(
        tmp_path / "r.mcap", RunInfo.from_graph(STEREO, {}).model_copy(update={"derived": ["align"]}), live=False
    ).close()
    assert "align" not in Recording(tmp_path / "r.mcap").get_result_types()


def test_the_mcap_library_reads_the_frames_as_foxglove_images(recording_path):
    with recording_path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        schema, _, _, image = next(reader.iter_decoded_messages("/views/0"))
        file.seek(0)
        streamed_messages = NonSeekingReader(file, validate_crcs=True).iter_messages("/stamps")
        assert [message.sequence for *_, message in streamed_messages] == list(range(200))
    assert (schema.name, image.format) == ("foxglove.CompressedImage", "png")
    assert np.array_equal(cv2.imdecode(np.frombuffer(image.data, np.uint8), 1), create_image(0))


def test_a_file_cut_anywhere_plays_up_to_the_cut(recording_path, tmp_path, caplog):
    data, cut = recording_path.read_bytes(), tmp_path / "cut.mcap"
    ends = [data.index(cv2.imencode(".png", create_image(n))[1].tobytes()[-64:]) + 64 for n in range(200)]
    offsets = [*range(0, 3000, 37), *random.Random(0).sample(range(len(data)), 40), len(data) - 1]
    for offset in offsets:
        cut.write_bytes(data[:offset])
        caplog.clear()
        numbers = [capture.recorded_stamp.number for capture in Recording(cut).read_captures()]
        assert numbers == list(range(len(numbers)))
        assert sum(end + 8000 < offset for end in ends) <= len(numbers) <= sum(end <= offset for end in ends)
        assert [record.levelno for record in caplog.records] == [logging.WARNING]


def test_zeros_after_a_power_cut_cost_only_their_own_chunk(recording_path, tmp_path):
    data = recording_path.read_bytes()
    (tmp_path / "cut.mcap").write_bytes(data[: len(data) // 2] + bytes(3_000_000))
    assert 45 < len(list(Recording(tmp_path / "cut.mcap").read_captures())) <= 101


@pytest.mark.parametrize("fraction", [0.5, 0.00001])
def test_the_commands_take_a_cut_file_with_one_warning(streamer, recording_path, tmp_path, fraction):
    data = recording_path.read_bytes()
    (tmp_path / "cut.mcap").write_bytes(data[: int(len(data) * fraction)])
    write_graph(tmp_path / "g.toml", level=format_level_node())
    for command in (["replay", "cut.mcap"], ["run", "g.toml", "--source", "cut.mcap"]):
        (warning,) = streamer(*command, "--export", command[0]).assert_success().err.splitlines()
        assert "cut off" in warning
        assert abs(len(read_csv_rows(tmp_path / command[0] / "frames.csv")) - 200 * fraction) < 5
    assert "cut off" in streamer("info", "cut.mcap").assert_success().err


def list_chunk_offsets(path):
    with path.open("rb") as file:
        return [index.chunk_start_offset for index in make_reader(file).get_summary().chunk_indexes]


def test_zeros_in_a_chunk_that_is_cut_are_no_message(recording_path, tmp_path):
    data = recording_path.read_bytes()
    cut = data.index(b"unix_time", data.index(format.encode_stamp(create_stamp(3))))
    (tmp_path / "cut.mcap").write_bytes(data[:cut] + bytes(500))
    assert Recording(tmp_path / "cut.mcap").length == 3


@pytest.mark.parametrize(("chunk", "offset"), [(1, 5000), (1, 0), (0, 5000)])
def test_damage_in_the_middle_is_an_error_after_the_rest_has_played(recording_path, tmp_path, chunk, offset):
    """Also in a chunk's header, which leads to the next, and in the first, which declares the channels."""
    data, offset_bytes = bytearray(recording_path.read_bytes()), list_chunk_offsets(recording_path)[chunk] + offset
    data[offset_bytes : offset_bytes + 512] = bytes(512)
    (tmp_path / "bad.mcap").write_bytes(data)
    numbers = []
    with pytest.raises(StreamerError, match="damaged"):
        for capture in Recording(tmp_path / "bad.mcap").read_captures():
            numbers.append(capture.recorded_stamp.number)
    assert 100 < len(numbers) < 200
    assert numbers[-1] == 199


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"camera": "Pair"', b'"camerb": "Pair"'),
        (b"unix_time", b"unix_timf"),
        (b"\x28\xb5\x2f\xfd", b"zstd"),
        (b"\x1a\x03png", b"\xff\xffpng"),
    ],
    ids=["description", "stamp", "array", "image"],
)
def test_damage_that_no_checksum_covers_is_named(recording_path, tmp_path, old, new):
    (tmp_path / "cut.mcap").write_bytes(recording_path.read_bytes()[:200_000].replace(old, new))
    with pytest.raises(StreamerError, match="damaged"):
        list(Recording(tmp_path / "cut.mcap").read_results())


@pytest.mark.parametrize(("time", "frame"), [(-5, 0), (10.0, 100), (10.1, 100), (10 - 1e-4, 99), (999, 199)])
def test_a_seek_lands_on_the_last_processed_frame(recording_path, time, frame):
    assert next(Recording(recording_path).read_packets({}, time)).stamp.number == frame


def test_an_overflow_is_a_recorded_gap_and_an_error(tmp_path, monkeypatch):
    disk_recovered, encode = threading.Event(), format.encode_view
    monkeypatch.setattr(recorder, "LIVE_QUEUE_BYTES", 9.5 * (create_image(0).nbytes + 1000))
    monkeypatch.setattr(format, "encode_view", lambda *a, **k: disk_recovered.wait() and encode(*a, **k))
    writer = Recorder(tmp_path / "r.mcap", INFO, live=True)
    for number in range(30):
        add_capture(writer, number)
    disk_recovered.set()
    with pytest.raises(StreamerError, match="gaps"):
        writer.close()
    recording = Recording(writer.path)
    assert [capture.recorded_stamp.number for capture in recording.read_captures()] == list(range(10))
    assert recording.gaps == {(10, 29)}


@pytest.mark.parametrize(
    ("metadata", "phrase"),
    [({}, "not a recording made by streamer"), ({"streamer": {"format_version": "2"}}, "Upgrade")],
)
def test_other_mcap_files_are_refused(tmp_path, metadata, phrase):
    writer = Writer(str(tmp_path / "other.mcap"))
    writer.start()
    for name, values in metadata.items():
        writer.add_metadata(name, values)
    writer.finish()
    with pytest.raises(StreamerError, match=phrase):
        Recording(tmp_path / "other.mcap")


def test_a_stem_cannot_lead_an_export_out_of_its_directory():
    with pytest.raises(ValueError, match="path"):
        replace(create_stamp(0), stem="../elsewhere")


def test_replay_loads_no_code_that_a_recording_names(streamer, tmp_path, clip):
    (tmp_path / "mine.py").write_text("from probes import LevelNode")
    write_graph(
        tmp_path / "g.toml", first=format_level_node(), second=format_level_node().replace("probe:", "mine.py:")
    )
    streamer("run", "g.toml", "--source", clip, "--record", "r.mcap", "--export", "out").assert_success()
    assert read_csv_rows(tmp_path / "out/levels.csv") == read_csv_rows(tmp_path / "out/nodes/first/levels.csv") != []
    (tmp_path / "mine.py").write_text("open('loaded', 'w')")
    assert "left out" in streamer("replay", "r.mcap", "--export", "again").assert_success().err
    assert not (tmp_path / "loaded").exists()
    assert json.loads((tmp_path / "again/run.json").read_text())["messages"]["first"] == "Level"


def read_damaged_numbers(path):
    numbers = []
    with pytest.raises(StreamerError, match="damaged"):
        for capture in Recording(path).read_captures():
            numbers.append(capture.recorded_stamp.number)
    return numbers


@pytest.fixture(scope="module")
def unfinished_recording(recording_path):
    """The bytes that a kill leaves, the chunks' offsets, and each chunk's frame numbers."""
    with recording_path.open("rb") as file:
        indexes = make_reader(file).get_summary().chunk_indexes
    content, last = recording_path.read_bytes(), indexes[-1]
    stamp_offsets = [content.index(format.encode_stamp(create_stamp(n))) for n in range(200)]
    numbers = [
        [n for n, offset in enumerate(stamp_offsets) if 0 <= offset - index.chunk_start_offset < index.chunk_length]
        for index in indexes
    ]
    return (
        content[: last.chunk_start_offset + last.chunk_length + last.message_index_length],
        indexes,
        numbers,
    )


@pytest.mark.parametrize("chunk_index", [0, 1, -1])
@pytest.mark.parametrize(("start", "length"), [(0, 49), (0, 4096), (300, 8)], ids=["header", "page", "data"])
def test_a_killed_recording_resynchronises_after_zeros(unfinished_recording, tmp_path, chunk_index, start, length):
    content, indexes, numbers = unfinished_recording
    offset = indexes[chunk_index].chunk_start_offset + start
    (tmp_path / "bad.mcap").write_bytes(content[:offset] + bytes(length) + content[offset + length :])
    lost_numbers = set(range(200)) - set(read_damaged_numbers(tmp_path / "bad.mcap"))
    # A frame's image may lie in the chunk before its stamp's.
    assert set(numbers[chunk_index]) <= lost_numbers and len(lost_numbers) <= len(numbers[chunk_index]) + 1


@pytest.mark.parametrize("byte_index", [0, 1, 3, 8])
@pytest.mark.parametrize("record", ["chunk", "message index"])
def test_a_flipped_opcode_or_length_loses_no_frame(unfinished_recording, tmp_path, record, byte_index):
    content, indexes, _ = unfinished_recording
    damaged = bytearray(content)
    damaged[indexes[1].chunk_start_offset + indexes[1].chunk_length * (record != "chunk") + byte_index] ^= 0x20
    (tmp_path / "bad.mcap").write_bytes(damaged)
    assert read_damaged_numbers(tmp_path / "bad.mcap") == list(range(200))


@pytest.mark.parametrize("byte_index", [14, 16, 22, 24])
def test_a_flipped_time_in_a_chunk_header_keeps_the_order(unfinished_recording, tmp_path, byte_index):
    content, indexes, _ = unfinished_recording
    damaged = bytearray(content)
    damaged[indexes[1].chunk_start_offset + byte_index] ^= 0x10
    (tmp_path / "bad.mcap").write_bytes(damaged)
    assert [capture.recorded_stamp.number for capture in Recording(tmp_path / "bad.mcap").read_captures()] == list(
        range(200)
    )
