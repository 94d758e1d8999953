"""Detects faces in an image of any size or aspect ratio, by scaling and tiling it for a backend."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from streamer.core.arrays import Image

from ..common.box import Box
from ..common.images import as_grey, check_image, rescale_image
from .backends import DUPLICATE_DISTANCE, CnnDetector, HogDetector
from .messages import Face

BUNDLED_WEIGHTS = Path(__file__).with_name("weights") / "detector.onnx"
MAX_ENLARGEMENT = 4.0
"""A face that needs more has too few pixels to show its eyes."""
THOROUGH_MARGIN = 0.15
THOROUGH_SCORE_DISCOUNT = 0.3
SMALL_FACE_RATIO = 1.3
"""A face under this multiple of the minimum searched width may have neighbours that the search missed."""
MIN_STRIP_ASPECT_RATIO, MAX_ENLARGED_STRIP_PIXELS = 4, 4_000_000
"""The scale follows the shorter side, so a thorough search would enlarge a strip to 16 times its area."""
MAX_TILE_SIDE_PX = 8192
"""dlib's resize accumulates its column in float32. On far longer rows it then overruns its output."""

Region = tuple[int, int, int, int]
"""Left, top, right and bottom in pixels, the last two exclusive."""


class FaceDetector:
    """`model` is "hog", the bundled "network", an .onnx file, or a HOG detector that dlib has saved.

    `min_face` is the minimum face width, as a fraction of the image's shorter side: by default 0.1 for a
    network and 0.17 for HOG. The image is scaled accordingly, so a search costs about the same at any
    resolution, and four times as much at half of `min_face`.
    """

    def __init__(self, model: Path | str = "hog", *, min_face: float | None = None, min_score: float = 0.0) -> None:
        if min_face is not None and not 0 < min_face <= 1:
            raise ValueError(f"Expected a fraction of the image's shorter side in (0, 1], got {min_face=}.")
        path = get_model_path(model)
        self._backend = CnnDetector(path) if path and path.suffix.lower() == ".onnx" else HogDetector(path)
        self._min_face = min_face or self._backend.DEFAULT_MIN_FACE
        self._min_score = min_score

    @property
    def is_network(self) -> bool:
        return isinstance(self._backend, CnnDetector)

    def detect_faces(self, image: Image) -> tuple[Face, ...]:
        """Return the faces by descending score."""
        check_image(image)
        scale = min(self._backend.MIN_WIDTH_PX / self.get_min_width_px(image), MAX_ENLARGEMENT)
        return self._search_image(image, scale, self._min_score)

    def detect_group(self, image: Image) -> tuple[Face, ...]:
        """As `detect_faces`, plus a search at half of `min_face` if there are several faces and one is small."""
        faces = self.detect_faces(image)
        small_width_px = SMALL_FACE_RATIO * self.get_min_width_px(image)
        if len(faces) < 2 or all(face.box.width >= small_width_px for face in faces):
            return faces
        small_faces = self._search_image(image, self._compute_fine_scale(image), self._min_score)
        return tuple(_suppress_duplicates([*faces, *small_faces]))

    def detect_thoroughly(self, image: Image, quarter_turns: Iterable[int] = (0,)) -> tuple[Face, ...]:
        """Also detect faces half as wide, with lower scores, or cut by the border, at about six times the cost."""
        check_image(image)
        min_score = self._min_score - THOROUGH_SCORE_DISCOUNT
        return self._search_image(image, self._compute_fine_scale(image), min_score, THOROUGH_MARGIN, quarter_turns)

    def detect_in_region(
        self, image: Image, region: Region, min_width_px: float, quarter_turns: Iterable[int] = (0,)
    ) -> tuple[Face, ...]:
        """Return the faces in `region` whose roll is near one of `quarter_turns` clockwise, by descending score.

        A face may be returned once for each turn, since only a later stage can tell which roll is right.
        """
        left, top, right, bottom = region
        scale = min(self._backend.MIN_WIDTH_PX / min_width_px, MAX_ENLARGEMENT)
        faces = self._search_image(image[top:bottom, left:right], scale, self._min_score, 0, quarter_turns)
        return tuple(_translate_face(face, left, top) for face in faces)

    def get_min_width_px(self, image: Image) -> float:
        """Return the width of the narrowest face that `detect_faces` searches `image` for."""
        return self._min_face * int(min(image.shape[:2]))

    def _compute_fine_scale(self, image: Image) -> float:
        return min(self._backend.MIN_WIDTH_PX / (self.get_min_width_px(image) / 2), _compute_max_scale(image))

    def _search_image(
        self, image: Image, scale: float, min_score: float, margin: float = 0, quarter_turns: Iterable[int] = (0,)
    ) -> tuple[Face, ...]:
        scaled = as_grey(rescale_image(image, scale))
        border = round(margin * min(scaled.shape))
        padded = np.pad(scaled, border, mode="edge") if border else scaled
        faces = []
        for turn_count in quarter_turns:
            turned = np.ascontiguousarray(np.rot90(padded, turn_count))
            for face in self._search_tiles(turned, min_score):
                offset = (complex(*face.box.centre) - _get_centre(turned)) * 1j**turn_count
                centre = (_get_centre(scaled) + offset + (0.5 + 0.5j)) / scale - (0.5 + 0.5j)
                width, height = (
                    (face.box.height, face.box.width) if turn_count % 2 else (face.box.width, face.box.height)
                )
                box = Box.from_centre(centre.real, centre.imag, width / scale, height / scale)
                faces.append(replace(face, box=box, roll=face.roll + 90 * turn_count))
        return tuple(sorted(faces, key=lambda face: -face.score))

    def _search_tiles(self, grey: Image, min_score: float) -> list[Face]:
        """Search an elongated image in overlapping tiles, which bounds the backend's memory and input size."""
        height, width = grey.shape
        if max(height, width) <= MAX_TILE_SIDE_PX:
            return self._backend(grey, min_score)
        overlap_px = min(height, width, MAX_TILE_SIDE_PX // 2)
        faces: list[Face] = []
        for top in _compute_offsets(height, overlap_px):
            for left in _compute_offsets(width, overlap_px):
                tile = grey[top : top + MAX_TILE_SIDE_PX, left : left + MAX_TILE_SIDE_PX].copy()
                faces += [_translate_face(face, left, top) for face in self._backend(tile, min_score)]
        return _suppress_duplicates(faces)


def get_model_path(model: Path | str) -> Path | None:
    """Return the file of a `FaceDetector`'s `model`, or None for the detector that is built into dlib."""
    return {"hog": None, "network": BUNDLED_WEIGHTS}.get(str(model), Path(model))


def _translate_face(face: Face, x: float, y: float) -> Face:
    return replace(face, box=replace(face.box, x=face.box.x + x, y=face.box.y + y))


def _get_centre(image: Image) -> complex:
    return complex(image.shape[1] - 1, image.shape[0] - 1) / 2


def _compute_max_scale(image: Image) -> float:
    height, width = image.shape[:2]
    if max(height, width) <= MIN_STRIP_ASPECT_RATIO * min(height, width):
        return MAX_ENLARGEMENT
    return min(max(math.sqrt(MAX_ENLARGED_STRIP_PIXELS / (height * width)), 1), MAX_ENLARGEMENT)


def _compute_offsets(length_px: int, overlap_px: int) -> range:
    return range(0, max(length_px - overlap_px, 1), MAX_TILE_SIDE_PX - overlap_px)


def _suppress_duplicates(faces: Iterable[Face]) -> list[Face]:
    """Return the highest-scoring detection of each face, by descending score."""
    unique_faces: list[Face] = []
    for face in sorted(faces, key=lambda face: -face.score):
        if not any(_is_duplicate(face.box, other.box) for other in unique_faces):
            unique_faces.append(face)
    return unique_faces


def _is_duplicate(box: Box, other: Box) -> bool:
    return math.dist(box.centre, other.centre) <= DUPLICATE_DISTANCE * max(box.width, other.width)
