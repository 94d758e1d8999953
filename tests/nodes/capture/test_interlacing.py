"""Interlaced video is deinterlaced without any change to its frame count or its times."""

import av
import numpy as np
import pytest

from streamer.nodes.capture.deinterlacing import deinterlace_frames
from streamer.nodes.capture.settings import CaptureSettings
from streamer.nodes.capture.sources import open_sources

from support import write_video

FRAME_COUNT = 8


def create_field_image(field_index, width):
    """A bar that moves by 6 pixels a field."""
    image = np.full((64, width, 3), 40, np.uint8)
    image[:, 6 * field_index : 6 * field_index + 20] = 220
    return image


def write_interlaced_video(path, width=128, first_field="tff"):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, options={"crf": "8", "x264-params": f"{first_field}=1"})
        stream.codec_context.width, stream.codec_context.height = width, 64
        graph = av.filter.Graph()
        source = graph.add("buffer", f"video_size={width}x64:pix_fmt=yuv420p:time_base=1/25")
        graph.link_nodes(source, graph.add("setfield", first_field), graph.add("buffersink")).configure()
        for index in range(FRAME_COUNT):
            image, rows = create_field_image(2 * index, width), slice(int(first_field == "tff"), None, 2)
            image[rows] = create_field_image(2 * index + 1, width)[rows]
            graph.vpush(av.VideoFrame.from_ndarray(image, "bgr24").reformat(format="yuv420p"))
            container.mux(stream.encode(graph.vpull()))
        container.mux(stream.encode())
    return path


def read_captures(path, **settings):
    return list(open_sources(CaptureSettings(sources=[str(path)], **settings)).read_captures())


def measure_errors(captures):
    images = [capture.views[0].get_pixels().astype(int) for capture in captures]
    return [abs(image - create_field_image(2 * index, 128)).mean() for index, image in enumerate(images)]


@pytest.mark.parametrize("name", ["a.ts", "a.mp4", "a.avi"])
@pytest.mark.parametrize("first_field", ["tff", "bff"])
def test_each_frame_shows_its_first_field(tmp_path, name, first_field):
    path = write_interlaced_video(tmp_path / name, first_field=first_field)
    actual, original = read_captures(path), read_captures(path, deinterlace=False)
    assert len(actual) == FRAME_COUNT
    assert [capture.time for capture in actual] == [capture.time for capture in original]
    assert max(measure_errors(actual)) < min(measure_errors(original)) / 2


def test_the_setting_overrides_a_missing_flag(tmp_path):
    captures = read_captures(write_interlaced_video(tmp_path / "a.ts"), deinterlace=False)
    path = write_video(tmp_path / "b.mp4", [capture.views[0].get_pixels() for capture in captures])
    assert max(measure_errors(read_captures(path, deinterlace=True))) < min(measure_errors(read_captures(path))) / 2


def test_a_change_of_size_loses_no_frame(tmp_path):
    parts = [write_interlaced_video(tmp_path / f"{width}.ts", width).read_bytes() for width in (128, 160)]
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    widths = [capture.views[0].get_pixels().shape[1] for capture in read_captures(tmp_path / "joined.ts")]
    assert widths == [128] * FRAME_COUNT + [160] * FRAME_COUNT


def test_progressive_frames_bypass_the_filter_without_delay():
    frames = [av.VideoFrame(64, 48) for _ in range(2)]
    inputs = zip(frames, "ab", strict=True)
    assert next(deinterlace_frames(inputs))[0] is frames[0]
    assert next(inputs)[1] == "b"
