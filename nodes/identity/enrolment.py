"""Enrols people from photos, or from a camera or a video."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from rich.progress import track

from streamer.cli.console import console, execute_run
from streamer.cli.options import ViewMode, create_run_config
from streamer.core.arrays import Image
from streamer.core.errors import StreamerError, wrap_file_errors
from streamer.core.limits import get_size_error
from streamer.core.results import Result
from streamer.runtime.loading import load_source_graph

from ..capture.image_files import load_image
from ..capture.image_source import find_images, list_images, list_subdirectories
from .gallery import Gallery, validate_name
from .interfaces import Method, Sample
from .messages import Detection, EarDetection, EyeDetection, FaceDetection, select_dominant_detection
from .registry import DEFAULT_METHOD, create_method
from .traits import DETECTION_NOUNS, GRAPH_NAMES, Trait

log = logging.getLogger(__name__)

_TRAIT_HINT = "(--trait takes ocular for faces, eye for close-ups of one eye, and ear)"
_FALSE_DUPLICATE_RATE = 0.001
"""The fraction of new people who are wrongly reported as a duplicate of an enrolled person."""


class NoDetectionError(StreamerError):
    """A photo is readable, but has no detection, or several of similar size."""


class PhotoSampler:
    """Extracts samples from photos, without a graph."""

    def __init__(self, trait: Trait) -> None:
        self._noun, self._detector = DETECTION_NOUNS[trait], _create_detector(trait)

    def extract_sample(self, path: Path | str) -> Sample:
        image = load_image(Path(path)).get_pixels()
        if size_error := get_size_error(image.shape):
            raise StreamerError(f"Cannot use {path}: {size_error}.")
        detections = self._detector(image)
        if detection := select_dominant_detection(detections):
            return detection.extract_sample(image)
        if count := len(detections):
            raise NoDetectionError(f"{path} shows {count} {self._noun}s of similar size. Crop it to one person.")
        raise NoDetectionError(f"No {self._noun} was found in {path}.")


def _create_detector(trait: Trait) -> Callable[[Image], list[Detection]]:
    """Import and load only the models that `trait` needs."""
    if trait is Trait.EAR:
        from ..ear.finder import EarFinder

        ear_finder = EarFinder()
        return lambda image: list(map(EarDetection, ear_finder.find(image)))
    if trait is Trait.EYE:
        from ..eyes.closeup.segmenter import CloseupSegmenter

        closeup_segmenter = CloseupSegmenter()
        return lambda image: [EyeDetection(0, eye)] if (eye := closeup_segmenter.segment(image)) else []
    from ..eyes.segmenter import EyeSegmenter
    from ..eyes.tracker import EyeTracker

    tracker, segmenter = EyeTracker(), EyeSegmenter()

    def detect_faces(image: Image) -> list[Detection]:
        faces = tracker.find(image)
        return list(FaceDetection.from_faces(faces, segmenter.segment_faces(image, faces)))

    return detect_faces


def list_photos_by_person(directory: Path) -> dict[str, list[Path]]:
    """Return the photos under each subdirectory of `directory`, by the subdirectory's name."""
    photos_by_person: dict[str, list[Path]] = {}
    with wrap_file_errors("read", directory):
        subdirectories, unassigned_photos = list_subdirectories(directory), list_images(directory)
    for subdirectory in subdirectories:
        try:
            name = validate_name(subdirectory.name)
        except StreamerError as error:
            log.warning("%s is skipped. %s", subdirectory, error)
        else:
            photos_by_person.setdefault(name, []).extend(find_images(subdirectory))
    if not any(photos_by_person.values()):
        raise StreamerError(f"{directory} needs a subdirectory of photos for each person, and has none.")
    if unassigned_photos:
        log.warning("Photos outside the subdirectories are skipped, such as %s.", unassigned_photos[0])
    return photos_by_person


def show_progress[Item](items: Collection[Item], description: str) -> Iterable[Item]:
    """Iterate over `items`, with a progress bar if the console is a terminal."""
    return track(items, description, console=console, transient=True, disable=not console.is_terminal)


def enrol_photos(photos_by_person: Mapping[str, Sequence[Path]], gallery_path: Path, trait: Trait) -> None:
    """Enrol every usable photo, and only then raise for unreadable photos and for people with no sample."""
    sampler, method = PhotoSampler(trait), create_method(DEFAULT_METHOD, trait)
    total_unreadable_count = 0
    skipped_names_by_cause: dict[str, list[str]] = defaultdict(list)
    for name, photos in show_progress(photos_by_person.items(), "Enrolling"):
        samples, unreadable_count = [], 0
        for photo in photos:
            try:
                samples.append(sampler.extract_sample(photo))
            except StreamerError as error:
                log.warning("%s", error)
                unreadable_count += not isinstance(error, NoDetectionError)
        total_unreadable_count += unreadable_count
        if samples:
            with Gallery(gallery_path, create=True) as gallery:
                added_count = gallery.add_samples(name, trait, samples, method)
            _print_sample_counts(gallery_path, name, trait, added_count)
        elif not photos:
            skipped_names_by_cause["there are no photos, and a video needs `enroll NAME --source VIDEO`"].append(name)
        elif unreadable_count == len(photos):
            skipped_names_by_cause["no photo could be read"].append(name)
        else:
            skipped_names_by_cause[f"no photo showed one {DETECTION_NOUNS[trait]} {_TRAIT_HINT}"].append(name)
    if enrolled_names := set(photos_by_person).difference(*skipped_names_by_cause.values()):
        warn_about_duplicates(gallery_path, enrolled_names, trait, method)
    if skipped_names_by_cause:
        lines = (f"Not enrolled: {', '.join(names)}, since {cause}." for cause, names in skipped_names_by_cause.items())
        raise StreamerError("\n".join(lines))
    if total_unreadable_count:
        raise StreamerError(f"{total_unreadable_count} of the photos could not be read. The others were enrolled.")


def enrol_sequence(
    name: str, source: str | None, gallery_path: Path, trait: Trait, overrides: Sequence[str], view: ViewMode | None
) -> None:
    """Enrol from a camera or a video: run the trait's graph with its `identify` node replaced by `enroll`."""
    node_overrides = [("identity.type", "enroll"), ("identity.name", name)]
    source_settings, shared_settings = {"sources": source and [source]}, {"gallery": gallery_path}
    graph = load_source_graph(GRAPH_NAMES[trait], [*node_overrides, *overrides], source_settings, shared_settings)
    initial_count, logged_count, logged_advice = _count_samples(gallery_path, name, trait), 0, ""

    def log_progress(result: Result) -> bool:
        nonlocal logged_count, logged_advice
        progress = result["identity"]
        if progress.taken != logged_count or (progress.advice != logged_advice and result.stamp.number % 30 == 0):
            logged_count, logged_advice = progress.taken, progress.advice
            log.info("%d of %d. %s", progress.taken, progress.wanted, progress.advice)
        return bool(progress.taken >= progress.wanted)

    view = view or (None if graph.create_source_node().is_live() else ViewMode.NONE)
    execute_run(create_run_config(graph, view, delivered_topics=["identity"]), on_result=log_progress)
    added_count = _count_samples(gallery_path, name, trait) - initial_count
    if not added_count and not logged_count:
        raise StreamerError(f"Nothing was enrolled, since no frame showed one {DETECTION_NOUNS[trait]} {_TRAIT_HINT}.")
    _print_sample_counts(gallery_path, name, trait, added_count)
    warn_about_duplicates(gallery_path, [name], trait, create_method(DEFAULT_METHOD, trait))


def warn_about_duplicates(gallery_path: Path, new_names: Collection[str], trait: Trait, method: Method) -> None:
    """A person with two names is identified as either, and stays enrolled when one of them is deleted."""
    with Gallery(gallery_path) as gallery:
        enrolled = gallery.load_features(trait, method)
    old_names = {name.casefold(): name for name in enrolled.names if name not in new_names}
    for new_name in sorted(new_names):
        if old_name := old_names.get(new_name.casefold()):
            log.warning("'%s' and '%s' differ only in case, and count as two people.", new_name, old_name)
    is_new = np.array([name in new_names for name in enrolled.names], bool)[enrolled.people]
    if is_new.all():
        return
    old_indices, people = np.unique(enrolled.people[~is_new], return_inverse=True)
    matcher = method.fit(enrolled.features[~is_new], people)
    for person in np.unique(enrolled.people[is_new]):
        scores = np.mean([matcher.scores(row) for row in enrolled.features[enrolled.people == person]], axis=0)
        if scores.max() >= matcher.threshold(_FALSE_DUPLICATE_RATE):
            new_name, old_name = enrolled.names[person], enrolled.names[old_indices[scores.argmax()]]
            log.warning("'%s' looks like '%s'. If they are one person, forget one of the names.", new_name, old_name)


def _count_samples(gallery_path: Path, name: str, trait: Trait) -> int:
    if not gallery_path.exists():
        return 0
    with Gallery(gallery_path) as gallery:
        return gallery.count_samples().get(name, {}).get(trait, 0)


def _print_sample_counts(gallery_path: Path, name: str, trait: Trait, added_count: int) -> None:
    total_count = _count_samples(gallery_path, name, trait)
    print(f"{name}: {added_count} {trait} sample{'s' * (added_count != 1)} added, {total_count} in all", flush=True)
