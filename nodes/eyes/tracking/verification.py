"""Confirms proposed faces with the locator."""

import cmath
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from streamer.core.arrays import Image

from ...common.geometry import is_inside
from ...common.images import as_grey, rescale_image
from ...face.messages import Face
from ..geometry import EyePair
from ..landmarks import EyeBoxRegressor
from ..locator import EyeDetection, EyeLocator

BASE_PROPOSAL_COUNT, PROPOSALS_PER_FACE = 24, 3
"""The number of proposals to verify. It grows with each confirmed face, so that clutter alone costs little."""
START_LOG_ODDS, START_LOG_ODDS_PER_SCORE, START_LOG_ODDS_RANGE = 5.0, -4.0, (2.0, 6.5)
"""The locator's confidence that starts a track. The detector proposes the most face-like regions, so clutter often
exceeds 0.98. A higher detector score permits a lower confidence, such as that of a face behind a hand."""
CONFIDENCE_TO_INVERT = 0.8
CONFIDENCE_TO_REFINE = 0.5
MIN_RETRY_SCORE = -0.2
RETRY_TRANSFORMS = ((1.5, 0j), (0.65, 0.6 + 0.2j), (0.65, -0.6 + 0.2j))
"""Zooms and shifts, in eye distances, to try when the locator finds no face in a proposal. A box may be too
small for a head without a clear outline, or enclose all of a yawed one."""
DUPLICATE_DISTANCE = 0.7
"""Two pairs of eyes closer than this, in eye distances, are one face."""
CONFLICT_DISTANCE, CONFLICT_ROLL = 1.2, math.radians(60)
"""Two faces whose centres are this close, in eye distances, and whose rolls differ this much are one face."""
LOG_ODDS_WEIGHT = 0.1
"""Maps the locator's log-odds to the detector's score scale."""
UPRIGHT_PRIOR = 0.3
"""On that scale, for a face that is rolled by less than CONFLICT_ROLL."""
SPANNING_WIDTHS, SPANNING_ROW_SPACING = (0.36, 0.58), 0.6
"""The eye distances to try as fractions of the image's width, and their rows' spacing in eye distances."""
MAX_SPANNING_ROW_COUNT, SPANNING_IMAGE_WIDTH_PX = 3, 128
MIN_SPANNING_WIDTH, MAX_SPANNING_ROLL, CONFIDENCE_TO_START_SPANNING = 0.25, math.radians(40), 0.9


@dataclass(frozen=True)
class Candidate:
    """A confirmed face, with the score of its proposal."""

    detection: EyeDetection
    score: float

    @property
    def evidence(self) -> float:
        confidence = min(self.detection.confidence, 1 - 1e-6)
        prior = UPRIGHT_PRIOR * is_upright(self.detection.eyes)
        return self.score + LOG_ODDS_WEIGHT * math.log(confidence / (1 - confidence)) + prior


class ProposalVerifier:
    def __init__(self, box_regressor: EyeBoxRegressor, locator: EyeLocator, max_faces: int) -> None:
        self._box_regressor, self._locator, self._max_faces = box_regressor, locator, max_faces

    def verify_proposals(
        self, image: Image, proposals: Sequence[Face], known: Sequence[EyeDetection] = ()
    ) -> list[Candidate]:
        """Return each face that the locator confirms once, except the `known` ones."""
        confirmed: list[Candidate] = []
        excluded = list(known)
        for index, proposal in enumerate(proposals):
            face_count = min(len(excluded), self._max_faces)
            if index >= BASE_PROPOSAL_COUNT + PROPOSALS_PER_FACE * max(face_count - 1, 0):
                break
            estimate = EyePair.from_boxes(self._box_regressor.predict_boxes(proposal))
            if is_duplicate(estimate, excluded):
                continue
            detection = self._confirm_face(image, estimate, proposal.score)
            if detection and not is_duplicate(detection.eyes, excluded):
                confirmed.append(Candidate(detection, proposal.score))
                excluded.append(detection)
        return confirmed

    def verify_inverted(self, image: Image, candidate: Candidate) -> list[Candidate]:
        """Return the face with the same eyes and the opposite roll, if the locator confirms one."""
        eyes = candidate.detection.eyes
        detection = self._refine_estimate(image, EyePair(eyes.left, eyes.right), CONFIDENCE_TO_INVERT)
        return [Candidate(detection, candidate.score)] if detection else []

    def verify_spanning_eyes(self, image: Image) -> list[EyeDetection]:
        """Return the level pair of eyes that spans `image`, if any. The detector needs more of a face than that."""
        scale = min(SPANNING_IMAGE_WIDTH_PX / image.shape[1], 1)
        scaled = as_grey(rescale_image(image, scale))  # Each crop would otherwise resample most of the image.
        for estimate in _iterate_spanning_pairs(scaled):
            coarse = self._locator.locate_eyes(scaled, estimate)
            if coarse and coarse.confidence >= CONFIDENCE_TO_REFINE:
                eyes = EyePair(coarse.eyes.right / scale, coarse.eyes.left / scale)
                detection = self._refine_estimate(image, eyes, CONFIDENCE_TO_START_SPANNING)
                if detection and _is_spanning(detection.eyes, image):
                    return [detection]
        return []

    def _confirm_face(self, image: Image, estimate: EyePair, score: float) -> EyeDetection | None:
        low, high = START_LOG_ODDS_RANGE
        threshold = 1 / (1 + math.exp(-min(max(START_LOG_ODDS + START_LOG_ODDS_PER_SCORE * score, low), high)))
        for zoom, shift in ((1, 0j), *(RETRY_TRANSFORMS if score > MIN_RETRY_SCORE else ())):
            midpoint, half_axis = estimate.midpoint + shift * estimate.axis, zoom * estimate.axis / 2
            detection = self._refine_estimate(image, EyePair(midpoint - half_axis, midpoint + half_axis), threshold)
            if detection:
                return detection
        return None

    def _refine_estimate(self, image: Image, estimate: EyePair, min_confidence: float) -> EyeDetection | None:
        coarse = self._locator.locate_eyes(image, estimate)
        if not coarse or coarse.confidence < CONFIDENCE_TO_REFINE:
            return None
        refined = self._locator.refine_position(image, coarse.eyes)
        return refined if refined and refined.confidence >= min_confidence else None


def is_upright(eyes: EyePair) -> bool:
    return abs(cmath.phase(eyes.axis)) < CONFLICT_ROLL


def is_duplicate(eyes: EyePair, others: Sequence[EyeDetection]) -> bool:
    """Return whether `eyes` are on the face of one of `others`, with the same roll or another."""
    return any(
        abs(eyes.midpoint - other.eyes.midpoint) < DUPLICATE_DISTANCE * other.eyes.distance
        or has_conflicting_roll(eyes, other.eyes)
        for other in others
    )


def has_conflicting_roll(eyes: EyePair, other: EyePair) -> bool:
    """Return whether the two are one face at different rolls, such as the mouth read as a pair of eyes."""
    if abs(cmath.phase(eyes.axis * other.axis.conjugate())) < CONFLICT_ROLL:
        return False
    distance_px = math.dist(eyes.get_face_box().centre, other.get_face_box().centre)
    return distance_px < CONFLICT_DISTANCE * max(eyes.distance, other.distance)


def _iterate_spanning_pairs(image: Image) -> Iterator[EyePair]:
    height, width = image.shape[:2]
    for distance_px in (fraction * width for fraction in SPANNING_WIDTHS):
        row_count = min(math.ceil(height / (SPANNING_ROW_SPACING * distance_px)), MAX_SPANNING_ROW_COUNT)
        for row in range(row_count):
            midpoint = complex(width / 2, height * (row + 1) / (row_count + 1))
            yield EyePair(midpoint - distance_px / 2, midpoint + distance_px / 2)


def _is_spanning(eyes: EyePair, image: Image) -> bool:
    is_wide = eyes.distance >= MIN_SPANNING_WIDTH * image.shape[1]
    is_level = abs(cmath.phase(eyes.axis)) < MAX_SPANNING_ROLL
    return is_wide and is_level and is_inside(eyes.right, image) and is_inside(eyes.left, image)
