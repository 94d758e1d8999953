"""Searches an image for faces: upright, rolled, small, or so near that only their eyes show."""

import cmath
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from streamer.core.arrays import Image

from ...common.box import Box
from ...face.backends import HogDetector
from ...face.detector import SMALL_FACE_RATIO, FaceDetector, Region
from ...face.messages import Face
from ..locator import EyeDetection
from .verification import Candidate, ProposalVerifier, has_conflicting_roll, is_duplicate, is_upright

OTHER_QUARTER_TURNS = (1, 2, 3)
"""The detector covers about 60 degrees of roll to each side, so with these it covers every roll."""
MIN_ROLLED_SCORE, MIN_ROLLED_EVIDENCE = -0.25, 0.62
"""Stricter than for upright proposals, since rolled faces are rarer and there are three times as many proposals."""
STILL_NEIGHBOUR_RATIO = 0.75
"""Beside upright faces in a still, rolled ones are searched for down to this fraction of the smallest's width."""
SMALL_WIDTH_RATIO, MAX_SMALL_WIDTH_RATIO, MIN_SMALL_WIDTH_PX = 0.45, 0.8, 40
"""Small faces are searched for down to the first fraction of the minimum width, but not under 40 pixels, where the
eyes are too small to measure. That search is skipped unless it reaches below the second fraction."""
MIN_CERTAIN_EVIDENCE = 1.3
"""An upright face with this evidence is not checked for another roll."""
ROLL_CHECK_RADIUS, ROLL_CHECK_MIN_WIDTH = 1.1, 0.5
"""The region and the face width that are searched for another roll of a face, in its widths."""


class FaceSearch:
    """Every method returns the faces that are not `known`. See `EyeTracker` for the arguments."""

    def __init__(self, model: Path | str, min_face: float | None, min_score: float, verifier: ProposalVerifier) -> None:
        self._detector = FaceDetector(model, min_face=min_face, min_score=min_score)
        self._uses_bundled_detector = model == "network"
        self._min_face, self._min_score, self._verifier = min_face, min_score, verifier

    def search_still(self, image: Image) -> list[EyeDetection]:
        """Search at every roll. Slower searches follow while no face is found."""
        upright = self.search_upright(image)
        min_width_px = STILL_NEIGHBOUR_RATIO * get_narrowest_width_px(upright)
        detections = upright + self.search_rolled(image, get_full_region(image), upright, min_width_px)
        return detections or next(filter(None, self._run_fallback_searches(image)), [])

    def search_upright(self, image: Image, known: Sequence[EyeDetection] = ()) -> list[EyeDetection]:
        """Search the whole image. A group of small faces gets a finer search."""
        proposals = self._detector.detect_faces(image)
        detections = self._confirm_faces(image, proposals, known)
        faces = [*known, *detections]
        # A single face gets that search only if it is new, below the searched sizes, and has unconfirmed neighbours.
        ratio = SMALL_FACE_RATIO if len(faces) > 1 else 1 if detections and len(proposals) > 1 else 0
        if faces and get_narrowest_width_px(faces) < ratio * self.get_min_width_px(image):
            detections += self._confirm_faces(image, self._detector.detect_thoroughly(image), faces)
        return detections

    def search_region(self, image: Image, region: Region, known: Sequence[EyeDetection]) -> list[EyeDetection]:
        """Search part of the image for upright faces."""
        proposals = self._detector.detect_in_region(image, region, self.get_min_width_px(image))
        return self._confirm_faces(image, proposals, known)

    def search_rolled(
        self, image: Image, region: Region, known: Sequence[EyeDetection], min_width_px: float = 0.0
    ) -> list[EyeDetection]:
        """Search for faces that are sideways or upside down."""
        min_width_px = max(min_width_px, self.get_min_width_px(image))
        proposals = self._detector.detect_in_region(image, region, min_width_px, OTHER_QUARTER_TURNS)
        return self._confirm_faces(image, _select_rolled_proposals(proposals), known)

    def search_small(self, image: Image, region: Region, known: Sequence[EyeDetection]) -> list[EyeDetection]:
        """Search for upright faces down to `get_small_width_px`."""
        width_px = self.get_small_width_px(image)
        proposals = self._detector.detect_in_region(image, region, width_px) if width_px else ()
        return self._confirm_faces(image, proposals, known)

    def search_spanning(self, image: Image) -> list[EyeDetection]:
        return self._verifier.verify_spanning_eyes(image)

    def select_roll(self, image: Image, detection: EyeDetection, score: float | None = None) -> EyeDetection:
        """Return the face at its most probable roll. The locator confirms about 1% of faces upside down as well.

        `score` is that of the face's proposal. None runs the detector at the face's own roll too.
        """
        eyes, box = detection.eyes, detection.eyes.get_face_box()
        own_turn_count = round(cmath.phase(eyes.axis) / (math.pi / 2))
        turns = [(own_turn_count + turn_count) % 4 for turn_count in range(score is not None, 4)]
        region, min_width_px = _get_surrounding_region(image, box), ROLL_CHECK_MIN_WIDTH * box.width
        proposals = self._detector.detect_in_region(image, region, min_width_px, turns)
        found = [candidate for face in proposals for candidate in self._verifier.verify_proposals(image, [face])]
        alternatives = [candidate for candidate in found if has_conflicting_roll(candidate.detection.eyes, eyes)]
        if score is None:
            own = (c for c in found if c not in alternatives and is_duplicate(c.detection.eyes, [detection]))
            score = max((candidate.score for candidate in own), default=self._min_score)
        # A covered mouth can look like a forehead, so the detector may propose only the inverted face.
        alternatives += self._verifier.verify_inverted(image, Candidate(detection, score))
        return max((Candidate(detection, score), *alternatives), key=lambda candidate: candidate.evidence).detection

    def get_min_width_px(self, image: Image) -> float:
        return self._detector.get_min_width_px(image)

    def get_small_width_px(self, image: Image) -> float | None:
        """Return None if `image` is too small to need `search_small`, or the user chose `min_face` or HOG."""
        min_width_px = self.get_min_width_px(image)
        width_px = max(SMALL_WIDTH_RATIO * min_width_px, MIN_SMALL_WIDTH_PX)
        is_enabled = self._min_face is None and self._detector.is_network
        return width_px if is_enabled and width_px < MAX_SMALL_WIDTH_RATIO * min_width_px else None

    def _run_fallback_searches(self, image: Image) -> Iterator[list[EyeDetection]]:
        yield self._confirm_faces(image, self._detector.detect_thoroughly(image))
        if self._detector.is_network:
            proposals = self._detector.detect_thoroughly(image, OTHER_QUARTER_TURNS)
            yield self._confirm_faces(image, _select_rolled_proposals(proposals))
        yield self.search_spanning(image)
        if self._uses_bundled_detector:  # HOG misses different faces than the network does.
            yield self._confirm_faces(image, self._hog_detector.detect_thoroughly(image))

    @cached_property
    def _hog_detector(self) -> FaceDetector:
        """Lazy, because it takes longer to load than all the other models together."""
        min_face = self._min_face and max(self._min_face, HogDetector.DEFAULT_MIN_FACE)
        return FaceDetector("hog", min_face=min_face, min_score=self._min_score)

    def _confirm_faces(
        self, image: Image, proposals: Sequence[Face], known: Sequence[EyeDetection] = ()
    ) -> list[EyeDetection]:
        detections: list[EyeDetection] = []
        for candidate in self._verifier.verify_proposals(image, proposals, known):
            detection = candidate.detection
            if candidate.evidence < MIN_CERTAIN_EVIDENCE or not is_upright(detection.eyes):
                detection = self.select_roll(image, detection, candidate.score)
            evidence = Candidate(detection, candidate.score).evidence
            is_probable = is_upright(detection.eyes) or evidence >= MIN_ROLLED_EVIDENCE
            if is_probable and not is_duplicate(detection.eyes, [*known, *detections]):
                detections.append(detection)
        return detections


def get_full_region(image: Image) -> Region:
    return 0, 0, image.shape[1], image.shape[0]


def get_narrowest_width_px(detections: Sequence[EyeDetection]) -> float:
    """Return 0 if there are no `detections`."""
    return min((detection.eyes.get_face_box().width for detection in detections), default=0)


def _get_surrounding_region(image: Image, box: Box) -> Region:
    (x, y), radius_px, (height, width) = box.centre, ROLL_CHECK_RADIUS * box.width, image.shape[:2]
    left, top = max(int(x - radius_px), 0), max(int(y - radius_px), 0)
    return left, top, min(int(x + radius_px) + 1, width), min(int(y + radius_px) + 1, height)


def _select_rolled_proposals(proposals: Sequence[Face]) -> list[Face]:
    return [proposal for proposal in proposals if proposal.score >= MIN_ROLLED_SCORE]
