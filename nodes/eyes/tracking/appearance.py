"""Two descriptors of a face: a thumbnail, cheap enough for every frame, and a keyframe, which tells people apart."""

import math
from functools import cached_property

import cv2
import numpy as np

from streamer.core.arrays import Floats, Image

from ...common.geometry import Crop
from ...common.images import as_bgr, as_grey
from ..geometry import EyePair
from ..locator import EyeDetection
from .embedding import load_embedder

THUMBNAIL_SIDE_PX = 24
THUMBNAIL_WIDTH, THUMBNAIL_CENTRE_BELOW_EYES = 1.8, 0.35
"""In eye distances: from the brows to the mouth, with little background."""
MOUTH_BELOW_EYES, MAX_SKIN_LOG_RATIOS = 0.8, (0.25, 0.9)
"""A mouth is hidden if it is outside the image, or differs this much from the forehead in hue or in brightness."""
LOG_OFFSET = 12
"""In grey levels. It limits the noise in the logarithms of dark pixels."""
KEYFRAME_SIZE = (128, 148)
KEYFRAME_EYES = EyePair(35.5 + 56.7j, 91.5 + 56.7j)
"""The positions of the eyes in a keyframe's pixels."""
HISTOGRAM_CROP = Crop(63.5 + 73.5j, 2.1, (54, 66))
HISTOGRAM_CELL_PX, HISTOGRAM_BIN_COUNT = 6, 8
HISTOGRAM_WEIGHT = 0.25
OCCLUDED_HISTOGRAM_PENALTY = 0.3
"""Offsets what a shared occlusion adds to the correlation, and through it to the similarity."""
COLOUR_REGION, UPPER_COLOUR_REGION = np.s_[40:120, 28:100], np.s_[18:66, 24:104]
CHROMA_WEIGHT, MIN_CHROMA = 4, 0.05
POSE_ALLOWANCE, MAX_POSE_DIFFERENCE = 0.2, 40.0
"""A difference of pose, in degrees, lowers the similarity of any two faces. This much is added at the maximum."""

_LOG_TABLE = np.log(np.arange(256, dtype=np.float32) + LOG_OFFSET)
"""In logarithms a change of lighting is an offset."""
_THUMBNAIL_SIZE, _THUMBNAIL_STEP = (THUMBNAIL_SIDE_PX, THUMBNAIL_SIDE_PX), THUMBNAIL_WIDTH / THUMBNAIL_SIDE_PX
_THUMBNAIL_ORIGIN = 0.5 + 1j * THUMBNAIL_CENTRE_BELOW_EYES - (1 + 1j) * (THUMBNAIL_WIDTH - _THUMBNAIL_STEP) / 2
_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
_HALF = THUMBNAIL_SIDE_PX // 2
_HALVES = (np.s_[:_HALF, :], np.s_[_HALF:, :], np.s_[:, :_HALF], np.s_[:, _HALF:])
_EYE_ROWS, _FOREHEAD, _MOUTH = np.s_[:9, :], np.s_[:7, 10:14], np.s_[15:, 5:19]


def _create_blur_matrix(sigma_px: float) -> Floats:
    identity = np.eye(THUMBNAIL_SIDE_PX, dtype=np.float32)
    return np.asarray(cv2.GaussianBlur(identity, (1, 0), sigma_px, sigmaY=sigma_px), np.float32)


_BLURS = np.vstack([_create_blur_matrix(0.7), _create_blur_matrix(2.5)])
"""A fine and a coarse blur. At this size two matrix products are faster than OpenCV's filters."""


class Thumbnail:
    """A few level pixels of a face. Its methods are in order of cost."""

    def __init__(self, image: Image, eyes: EyePair) -> None:
        axis = eyes.left - eyes.right
        step, origin = axis * _THUMBNAIL_STEP, eyes.right + axis * _THUMBNAIL_ORIGIN
        matrix = np.array((step.real, -step.imag, origin.real, step.imag, step.real, origin.imag)).reshape(2, 3)
        # Unlike `Crop`, this does not oversample, so its cost does not depend on the face's size.
        self._pixels = cv2.warpAffine(image, matrix, _THUMBNAIL_SIZE, None, _WARP_FLAGS, cv2.BORDER_REPLICATE)
        self._eyes, self._image_shape = eyes, image.shape

    def compute_difference(self, other: Thumbnail) -> float:
        """Return the root mean square in grey levels. It is infinite between a grey and a colour image."""
        if self._pixels.ndim != other._pixels.ndim:
            return math.inf
        return cv2.norm(self._pixels, other._pixels, cv2.NORM_L2) / math.sqrt(self._pixels.size)

    def compute_contrast(self) -> float:
        """Return the standard deviation in grey levels."""
        return float(cv2.meanStdDev(self._pixels)[1][0, 0])

    def correlate_whole(self, other: Thumbnail) -> float:
        if self.shares_occlusion(other):
            return self._correlate_part(other, _EYE_ROWS)
        return float(np.vdot(self._detail, other._detail))

    def correlate_best_half(self, other: Thumbnail) -> float:
        """Return the highest correlation of the top, bottom, left and right halves. A hand seldom covers all."""
        return max(
            self._correlate_part(other, part) for part in ((_EYE_ROWS,) if self.shares_occlusion(other) else _HALVES)
        )

    def shares_occlusion(self, other: Thumbnail) -> bool:
        """Return whether neither shows its mouth. The same mask or border makes any two faces correlate."""
        return self.is_mouth_hidden and other.is_mouth_hidden

    def _correlate_part(self, other: Thumbnail, part: tuple[slice, slice]) -> float:
        first, second = self._detail[part].ravel(), other._detail[part].ravel()
        return float(first.dot(second)) / (math.sqrt(first.dot(first) * second.dot(second)) + 1e-4)

    @cached_property
    def is_mouth_hidden(self) -> bool:
        mouth, (height, width) = self._eyes.midpoint + 1j * MOUTH_BELOW_EYES * self._eyes.axis, self._image_shape[:2]
        if not (0 <= mouth.real < width and 0 <= mouth.imag < height):
            return True
        colours = zip(cv2.mean(self._pixels[_MOUTH])[:3], cv2.mean(self._pixels[_FOREHEAD]), strict=False)
        ratios = [math.log((lower + LOG_OFFSET) / (upper + LOG_OFFSET)) for lower, upper in colours]
        has_other_hue = self._pixels.ndim == 3 and max(ratios) - min(ratios) > MAX_SKIN_LOG_RATIOS[0]
        return has_other_hue or abs(ratios[0]) > MAX_SKIN_LOG_RATIOS[1]

    @cached_property
    def _detail(self) -> Floats:
        """With unit norm, and band-pass filtered to remove noise and shading."""
        blurred = _BLURS.dot(_LOG_TABLE.take(as_grey(np.asarray(self._pixels)))).dot(_BLURS.T)
        side = THUMBNAIL_SIDE_PX
        detail: Floats = blurred[:side, :side] - blurred[side:, side:]
        detail /= math.sqrt(np.vdot(detail, detail)) + 1e-3
        return detail


class Keyframe:
    """A level crop of a face in one frame. Its descriptors are computed only if it is compared."""

    def __init__(self, image: Image, detection: EyeDetection, thumbnail: Thumbnail, time_s: float) -> None:
        step = detection.eyes.axis / KEYFRAME_EYES.axis
        centre = complex(KEYFRAME_SIZE[0] - 1, KEYFRAME_SIZE[1] - 1) / 2
        crop = Crop(detection.eyes.midpoint + (centre - KEYFRAME_EYES.midpoint) * step, step, KEYFRAME_SIZE)
        self._pixels = crop.extract_pixels(image)
        self._pose = detection.pose
        self.thumbnail = thumbnail
        self.time_s = time_s

    def compute_pose_difference(self, other: Keyframe) -> float:
        """In degrees of yaw and pitch. It is 0 if the locator has no pose output."""
        first, second = self._pose, other._pose
        return math.hypot(first.yaw - second.yaw, first.pitch - second.pitch) if first and second else 0.0

    def compare_histograms(self, other: Keyframe) -> float:
        """Return the correlation of the gradient histograms. It needs no network, but depends on pose and shadows."""
        correlation = float(self._histograms.dot(other._histograms))
        return correlation - OCCLUDED_HISTOGRAM_PENALTY * self.thumbnail.shares_occlusion(other.thumbnail)

    def compute_colour_distance(self, other: Keyframe) -> float | None:
        """Return a distance that depends on the lighting but hardly on the pose.

        It is None if a face is grey, or if only one shows its mouth.
        """
        is_comparable = self.thumbnail.is_mouth_hidden == other.thumbnail.is_mouth_hidden
        if not is_comparable or self._colours is None or other._colours is None:
            return None
        return float(np.abs(self._colours - other._colours).mean())

    def compute_similarity(self, other: Keyframe) -> float:
        """Return the embeddings' cosine plus the weighted histogram correlation and the pose allowance."""
        allowance = POSE_ALLOWANCE * min(self.compute_pose_difference(other) / MAX_POSE_DIFFERENCE, 1)
        cosine = float(self._embedding.dot(other._embedding))
        return cosine + HISTOGRAM_WEIGHT * self.compare_histograms(other) + allowance

    @cached_property
    def _embedding(self) -> Floats:
        return load_embedder().compute_embedding(self._pixels, KEYFRAME_EYES, self._pose.yaw if self._pose else 0)

    @cached_property
    def _colours(self) -> Floats | None:
        """The quartiles of the logarithms of the face's brightness and of two colour ratios."""
        region = self._pixels[UPPER_COLOUR_REGION if self.thumbnail.is_mouth_hidden else COLOUR_REGION]
        pixels = as_bgr(np.asarray(cv2.resize(region, (16, 16), interpolation=cv2.INTER_AREA)))
        blue, green, red = _LOG_TABLE[pixels].reshape(-1, 3).T
        channels = np.stack([(blue + green + red) / 3, CHROMA_WEIGHT * (red - green), CHROMA_WEIGHT * (blue - green)])
        if np.abs(channels[1:]).mean() < MIN_CHROMA:
            return None
        return np.asarray(np.sort(channels)[:, 64::64], np.float32)

    @cached_property
    def _histograms(self) -> Floats:
        return _compute_gradient_histograms(HISTOGRAM_CROP.extract_grey_pixels(self._pixels))


def _compute_gradient_histograms(grey: Image) -> Floats:
    """Return locally normalised histograms of oriented gradients, as one vector with zero mean and unit norm."""
    log_grey = cv2.GaussianBlur(_LOG_TABLE[grey], (0, 0), 0.8)
    gradients = np.dstack([cv2.Sobel(log_grey, -1, 1, 0), cv2.Sobel(log_grey, -1, 0, 1)])
    angles = np.linspace(0, 2 * np.pi, HISTOGRAM_BIN_COUNT, endpoint=False, dtype=np.float32)
    projections = np.maximum(gradients @ np.stack([np.cos(angles), np.sin(angles)]), 0)
    votes = projections * projections * projections / (np.square(gradients).sum(axis=2, keepdims=True) + 1e-9)
    blurred = cv2.GaussianBlur(votes, (0, 0), HISTOGRAM_CELL_PX / 3)
    row_count, column_count = (side // HISTOGRAM_CELL_PX for side in grey.shape)
    cells = blurred.reshape(row_count, HISTOGRAM_CELL_PX, column_count, HISTOGRAM_CELL_PX, -1).mean(axis=(1, 3))
    norms = np.linalg.norm(cells, axis=2, keepdims=True)
    histograms = np.sqrt(cells / (norms + norms.mean() / 2 + 1e-9)).ravel()
    histograms -= histograms.mean()
    return np.asarray(histograms / (np.linalg.norm(histograms) + 1e-9), np.float32)
