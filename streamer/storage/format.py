"""The layout of a recording inside MCAP, shared by its writer and its reader. See docs/formats.md."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import cv2
import numpy as np
import zstandard
from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from google.protobuf.message import DecodeError

from ..core.arrays import Image, as_image
from ..core.image_decoding import decode_image
from ..core.limits import MAX_ARRAY_BYTES
from ..core.messages import Stamp
from ..core.source import BadFrameError, LazyImage
from ..transport import serialization

VERSION = 1
METADATA = "streamer"

STAMPS = "/stamps"
VIEWS = ("/views/0", "/views/1")
RESULTS = "/results/"
PROCESSED = "/processed"
MARKERS = "/markers"
GAPS = "/gaps"

MALFORMED = (ValueError, TypeError, KeyError, DecodeError, zstandard.ZstdError)
"""The exceptions of decoding a damaged message. No checksum covers a chunk that is cut off."""

JPEG_QUALITY = 95
_SIGNATURES = {b"\xff\xd8": "jpeg", b"\x89P": "png"}


def list_channels(result_topics: Iterable[str]) -> list[str]:
    """Return a recording's MCAP topics, in the order of their channel ids."""
    return [*VIEWS, STAMPS, *(RESULTS + topic for topic in result_topics), PROCESSED, MARKERS, GAPS]


def to_nanoseconds(unix_time: float) -> int:
    return round(unix_time * 1e9)


def encode_value(value: object) -> bytes:
    """Arrays are compressed one by one, not chunks as a whole, so half a chunk can still be read."""
    return serialization.pack_value(value, lambda array: zstandard.compress(array.tobytes(), 1))


def encode_stamp(stamp: Stamp) -> bytes:
    """`duplicate_seconds` is known only after decoding, so `PROCESSED` holds it."""
    return encode_value({name: value for name, value in vars(stamp).items() if name != "duplicate_seconds"})


def decode_value(data: bytes) -> Any:
    def decompress_array(compressed: bytes) -> bytes:
        if zstandard.frame_content_size(compressed) > MAX_ARRAY_BYTES:
            raise ValueError("an array is too large")
        return zstandard.decompress(compressed)

    return serialization.unpack_value(data, decompress_array)


def encode_image_file(view: LazyImage, *, lossless: bool) -> bytes:
    """Return a JPEG or a PNG: the source's own bytes, where they are one."""
    if view.encoded and view.encoded[:2] in _SIGNATURES:
        return view.encoded
    suffix, options = (".png", []) if lossless else (".jpg", [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return cv2.imencode(suffix, view.get_pixels(), options)[1].tobytes()


def encode_view(view: LazyImage, unix_time: float, name: str, *, lossless: bool) -> bytes:
    """Return a `foxglove.CompressedImage`."""
    try:
        data = encode_image_file(view, lossless=lossless)
    except BadFrameError:  # a camera's corrupt frame is kept as it came, and is dropped again when read
        data = view.encoded or b""
    image = CompressedImage(frame_id=name, format=_SIGNATURES.get(data[:2], "jpeg"), data=data)
    image.timestamp.FromNanoseconds(to_nanoseconds(unix_time))
    return image.SerializeToString()


def decode_view(data: bytes, *, strict: bool) -> LazyImage:
    """Without `strict`, a JPEG with corrupt data gives whatever pixels can be decoded."""
    encoded = CompressedImage.FromString(data).data
    return LazyImage(encoded) if strict else LazyImage(partial(_decode_leniently, encoded), encoded)


def _decode_leniently(encoded: bytes) -> Image:
    try:
        return decode_image(encoded)
    except BadFrameError:
        with suppress(cv2.error):
            if (pixels := cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_ANYCOLOR)) is not None:
                return as_image(pixels)
        raise
