"""The detection, identification and enrolment nodes."""

import logging
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from streamer.core.arrays import Image
from streamer.core.errors import StreamerError, suggest_name
from streamer.core.messages import Frame, Stamp
from streamer.core.node import Node, Settings

from ..common.box import Box
from ..ear.messages import Ears
from ..eyes.messages import Eyes, Landmarks
from .gallery import Gallery, get_file_revision, validate_name
from .interfaces import Region, Sample
from .messages import (
    Detection,
    Detections,
    EarDetection,
    Enrolment,
    EyeDetection,
    FaceDetection,
    Identities,
    Identity,
    select_dominant_detection,
)
from .recogniser import DEFAULT_IMPOSTOR_RATE, MatchDecision, Recogniser, TrackSet
from .registry import DEFAULT_METHOD, create_method
from .sample_selector import SampleSelector
from .thumbnails import compute_background_thumbnail, compute_box_thumbnail
from .traits import DETECTION_NOUNS, Trait

log = logging.getLogger(__name__)

_MIN_RELOAD_INTERVAL_SECONDS = 1.0
"""Between loads of the gallery, so that a concurrent enrolment cannot starve recognition."""


class FaceDetectionsNode(Node):
    """Both eyes of each face, for recognition."""

    derived = True

    def process(self, frame: Frame, landmarks: Landmarks, eyes: Eyes) -> Detections:
        detections = FaceDetection.from_faces(landmarks.faces, eyes.faces)
        return Detections(trait=Trait.OCULAR, image=frame.image, subjects=detections)


class EyeDetectionsNode(Node):
    """The eye of a close-up, for recognition."""

    derived = True

    def process(self, frame: Frame, eyes: Eyes) -> Detections:
        detections = tuple(EyeDetection(face.id, face.eyes[0]) for face in eyes.faces)
        return Detections(trait=Trait.EYE, image=frame.image, subjects=detections)


class EarDetectionsNode(Node):
    """Each ear, for recognition."""

    derived = True

    def process(self, frame: Frame, ears: Ears) -> Detections:
        return Detections(trait=Trait.EAR, image=frame.image, subjects=tuple(map(EarDetection, ears.ears)))


class GallerySettings(Settings):
    gallery: Path | None = None
    """The gallery file. --gallery sets it."""
    trait: Trait = Field(Trait.OCULAR, frozen=True)
    """The trait of the input: ocular, eye or ear."""

    def get_gallery_path(self) -> Path:
        if self.gallery is None:
            raise StreamerError("'gallery' is not set. Give --gallery FILE, which `streamer enroll` creates.")
        return self.gallery

    def check_trait(self, detections: Detections) -> None:
        if detections.trait != self.trait:
            raise StreamerError(f"'trait' is '{self.trait}', but the input 'sightings' has '{detections.trait}'.")


class IdentifySettings(GallerySettings):
    method: str = DEFAULT_METHOD
    """The default, or one of the papers' methods."""
    stranger_rate: float = Field(DEFAULT_IMPOSTOR_RATE, gt=0, lt=1)
    """The fraction of people who are not enrolled that may be given a name."""
    claim: str | None = None
    """Verify this name: assign it or none."""

    def get_model_files(self) -> dict[str, Path]:
        return {path.stem: path for path in sorted(Path(__file__).with_name("weights").glob("*"))}


class IdentifyNode(Node):
    """Identifies enrolled people from the scores accumulated along each track. Exports identities.csv."""

    settings: IdentifySettings
    _next_reload_time = 0.0

    def open(self) -> None:
        settings = self.settings
        self._method = create_method(settings.method, settings.trait)
        self._claim = None if settings.claim is None else validate_name(settings.claim)
        self._tracks = TrackSet(self._load_recogniser())
        if self._claim and not self._tracks.recogniser.names:
            with Gallery(settings.get_gallery_path()) as gallery:
                names = [name for name, counts in gallery.count_samples().items() if settings.trait in counts]
            raise StreamerError(
                f"'{self._claim}' is not enrolled for {settings.trait}. {suggest_name(self._claim, names)}"
            )
        self._warn_if_nobody_can_match(self._tracks.recogniser)
        self._executor = ThreadPoolExecutor(1, "recognition")
        self._pending_task: Future[Recogniser | None] | None = None

    def close(self) -> None:
        self._executor.shutdown()

    def process(self, sightings: Detections, stamp: Stamp) -> Identities:
        self.settings.check_trait(sightings)
        image, detections, recogniser = sightings.image, sightings.subjects, self._tracks.recogniser
        if stamp.still:
            decisions = [recogniser.identify_sample(detection.extract_sample(image)) for detection in detections]
        else:
            decisions = self._identify_tracks(image, detections, stamp.number)
        identities = (
            Identity(detection.id, _clip_bottom_edge(detection.box, image), decision)
            for detection, decision in zip(detections, decisions, strict=True)
        )
        return Identities(faces=tuple(identities))

    def _identify_tracks(self, image: Image, detections: tuple[Detection, ...], number: int) -> list[MatchDecision]:
        """Score a file synchronously, for repeatable results, and a live source in a thread, whenever that is idle."""
        if self._pending_task and self._pending_task.done():
            reloaded, self._pending_task = self._pending_task.result(), None
            self._tracks = self._tracks.with_recogniser(reloaded) if reloaded else self._tracks
        tracks = self._tracks.update_tracks((detection.id for detection in detections), number)
        pairs, recogniser = list(zip(tracks, detections, strict=True)), self._tracks.recogniser
        # Within a close-up's box, a blink changes as much as a scene cut.
        compute_thumbnail = compute_background_thumbnail if self.settings.trait is Trait.EYE else compute_box_thumbnail
        for track, detection in pairs:
            track.detect_cut(compute_thumbnail(image, detection.box), number)
        due_pairs = [(track, detection) for track, detection in pairs if track.due_frame_number <= number]
        due_pairs.sort(key=lambda pair: pair[0].due_frame_number)

        def score_due_tracks() -> None:
            for track, detection in due_pairs:
                track.add_scores(recogniser.score_sample(detection.extract_sample(image)), number, recogniser)

        if not self.live:
            score_due_tracks()
        elif self._pending_task is None:
            has_changed = get_file_revision(self.settings.get_gallery_path()) != self._gallery_revision
            if has_changed and time.monotonic() > self._next_reload_time:
                self._pending_task = self._executor.submit(self._reload_recogniser)
            elif due_pairs:
                self._pending_task = self._executor.submit(score_due_tracks)
        return [track.decision for track in tracks]

    def _reload_recogniser(self) -> Recogniser:
        """Apply a change of the gallery to a live run. The run continues even if the gallery is now unreadable."""
        try:
            self._warn_if_nobody_can_match(recogniser := self._load_recogniser())
        except StreamerError as error:
            log.warning("%s Until then, everybody is unknown.", error)
            recogniser = Recogniser(None, self.settings.trait, self._method)
        self._next_reload_time = time.monotonic() + _MIN_RELOAD_INTERVAL_SECONDS
        return recogniser

    def _load_recogniser(self) -> Recogniser:
        path = self.settings.get_gallery_path()
        self._gallery_revision = get_file_revision(path)
        with Gallery(path) as gallery:
            return Recogniser(gallery, self.settings.trait, self._method, self.settings.stranger_rate, self._claim)

    def _warn_if_nobody_can_match(self, recogniser: Recogniser) -> None:
        settings = self.settings
        if not recogniser.names:
            prefix = f"'{self._claim}' is no longer" if self._claim else "Nobody is"
            log.warning("%s enrolled for %s in %s, so everybody is unknown.", prefix, settings.trait, settings.gallery)
        elif math.isinf(recogniser.threshold):
            cause = f"The gallery is too small for --method {settings.method} at a rate of {settings.stranger_rate:g}"
            log.warning("%s, so everybody is unknown. Enrol more people, or raise --stranger-rate.", cause)


def _clip_bottom_edge(box: Box, image: Image) -> Box:
    """The name is drawn at the bottom of `box`, which is outside the frame for a person close to the camera."""
    return replace(box, height=min(box.height, len(image) - 1 - box.y))


class EnrollSettings(GallerySettings):
    name: str = ""
    """The name of the person to enrol."""
    samples: int = Field(10, ge=1, le=200)
    """The number of samples to store."""


class EnrollNode(Node):
    """Adds sharp, varied samples of the person in front of the camera to a gallery, committing each immediately."""

    settings: EnrollSettings

    def open(self) -> None:
        self._name, self._gallery_path = validate_name(self.settings.name), self.settings.get_gallery_path()
        self._method = create_method(DEFAULT_METHOD, self.settings.trait)
        self._method.describe((Region(np.zeros((64, 64, 3), np.uint8)),))  # The first call loads the kernels.
        self._selector, self._sample_count = SampleSelector(self._method), 0

    def close(self) -> None:
        self._store_sample(self._selector.close_window(math.inf))  # A video may be shorter than one window.

    def process(self, sightings: Detections, stamp: Stamp) -> Enrolment:
        self.settings.check_trait(sightings)
        noun, target_count = DETECTION_NOUNS[sightings.trait], self.settings.samples
        if self._sample_count >= target_count:
            advice = "Done."
        elif detection := select_dominant_detection(sightings.subjects):
            self._store_sample(self._selector.add_sample(detection.extract_sample(sightings.image), stamp.time))
            advice = "Done." if self._sample_count >= target_count else self._selector.advice
        else:
            advice = "Only one person at a time." if sightings.subjects else f"No {noun} is in view."
        return Enrolment(name=self._name, taken=self._sample_count, wanted=target_count, advice=advice)

    def _store_sample(self, sample: Sample | None) -> None:
        if sample and self._sample_count < self.settings.samples:
            with Gallery(self._gallery_path, create=True) as gallery:
                gallery.add_samples(self._name, self.settings.trait, [sample], self._method)
            self._sample_count += 1
