"""Repeated frames: their detection, their flag in frames.csv, and their exclusion from events."""

import av
import cv2
import numpy as np
import pytest
import skimage.data

from streamer.core.duplicates import DuplicateDetector
from streamer.core.messages import STALL_SECONDS, Stamp
from streamer.core.source import FramePacket
from streamer.graph.file import load_graph
from streamer.nodes.eyes.pipeline import EyePipeline
from streamer.storage.export import Exporter
from streamer.storage.run_info import RunInfo

from support import read_csv_rows, read_directory, write_graph

FPS = 25
PORTRAIT = np.ascontiguousarray(skimage.data.astronaut()[:256, 100:356, ::-1])


def add_noise(image, seed):
    return np.clip(image + np.random.default_rng(seed).normal(0, 3, (*image.shape[:2], 1)), 0, 255).astype(np.uint8)


def detect_duplicates(images):
    detector = DuplicateDetector()
    return [detector.add_frame(image, index / FPS) for index, image in enumerate(images)]


def create_stalled_sequence():
    """Frames 4 and 5 repeat frame 3, and frames 12 to 41 repeat frame 11."""
    seeds = [0, 1, 2, 3, 3, 3, *range(6, 12), *[11] * 30, *range(42, 52)]
    return [add_noise(PORTRAIT, seed) for seed in seeds]


def test_sensor_noise_is_not_a_duplicate():
    assert not any(detect_duplicates(add_noise(PORTRAIT, seed) for seed in range(20)))


def test_motion_in_a_small_part_of_a_static_frame_is_not_a_duplicate():
    images = [np.full((1080, 1920), 200, np.uint8) for _ in range(4)]
    for index, image in enumerate(images):
        cv2.circle(image, (1700 + index, 33), 4, 40, -1)
    assert not any(detect_duplicates(images))


def test_a_slow_change_is_not_a_stall():
    images = [PORTRAIT.copy() for _ in range(40)]
    for index, image in enumerate(images):
        image[100:110, 100:110] = 3 * index
    assert 0 < max(detect_duplicates(images)) < STALL_SECONDS


def test_a_reused_buffer_a_new_size_and_a_backward_seek_are_not_duplicates():
    assert not any(detect_duplicates([PORTRAIT, PORTRAIT, PORTRAIT[:100].copy()]))
    detector = DuplicateDetector()
    assert [detector.add_frame(PORTRAIT.copy(), time) for time in (5, 6, 1)] == [0, 1, 0]


def test_a_stall_is_flagged_and_in_no_event_in_a_run_a_replay_and_a_recomputation(streamer, tmp_path):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", FPS, options={"qp": "12", "g": "32"})
        stream.codec_context.width = stream.codec_context.height = 256
        for image in create_stalled_sequence():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode())
    options = ("--only", "tables", "--export")
    streamer("run", "eyes", "--source", "a.mp4", "--record", "r.mcap", *options, "out").assert_success()
    streamer("replay", "r.mcap", *options, "replayed").assert_success()
    streamer("run", "eyes", "--source", "r.mcap", *options, "recomputed").assert_success()

    assert read_directory(tmp_path / "replayed") == read_directory(tmp_path / "out")
    for directory in (tmp_path / "out", tmp_path / "recomputed"):
        stalled = [int(row["frame"]) for row in read_csv_rows(directory / "frames.csv") if row["stalled"] == "1"]
        assert stalled[0] in (12, 13) and stalled == list(range(stalled[0], 42))
        fixations = read_csv_rows(directory / "fixations.csv")
        spans = [(int(row["frame"]), int(row["frame"]) + round(float(row["duration"]) * FPS)) for row in fixations]
        assert spans == [(0, stalled[0] - 1), (42, 51)]


def test_the_pipeline_excludes_a_stall_from_fixations():
    pipeline = EyePipeline()
    results = [pipeline(image, index / FPS).measures for index, image in enumerate(create_stalled_sequence())]
    assert [(f.frame, round(f.duration * FPS)) for result in results for f in result.fixations] == [(0, 11)]
    assert results[-1].faces[0].fixation.frame in (42, 43)  # Frame 42 has only new noise, as a key frame would.


def test_dropped_frames_keep_their_order_and_pending_rows_are_written_on_close(tmp_path):
    graph = load_graph(str(write_graph(tmp_path / "g.toml")))
    exporter = Exporter(tmp_path / "out", RunInfo.from_graph(graph, {}), {}, includes_images=False)
    for number, seconds in enumerate([0, 0.2, None, 0.6, 0, 0.2, None]):
        stamp = Stamp(
            number=number, time=number / 5, unix_time=0, captured=0, source="0", duplicate_seconds=seconds or 0
        )
        exporter.add_packet(FramePacket(stamp, None, latency=None if seconds is None else 0.01))
    exporter.close()
    assert [row["stalled"] for row in read_csv_rows(tmp_path / "out/frames.csv")] == ["0", "1", "", "1", "0", "0", ""]
    assert exporter.written_counts == (7, 5)


@pytest.mark.parametrize("name", ["still_1080p", "webcam_talking", "far_hand_over_face"])
def test_a_real_video_has_no_stall(data_directory, name):
    detector = DuplicateDetector()
    with av.open(str(data_directory / f"eyes/videos/{name}.mp4")) as container:
        seconds = [detector.add_frame(frame.to_ndarray(format="bgr24"), frame.time) for frame in container.decode()]
    assert max(seconds) < STALL_SECONDS / 2
