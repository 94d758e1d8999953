"""Sequences of cuts, absences and occlusions, in which every person's eyes start at the same pixels."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from random import Random

import cv2
import numpy as np

from streamer.core.arrays import Image
from streamer.nodes.common.geometry import Crop
from streamer.nodes.eyes.geometry import EyePair
from streamer.nodes.eyes.tracker import EyeTracker

from .clips import decode_video
from .data import get_data_path, read_labels

FRAME_RATE, FRAME_SIZE, EYE_DISTANCE_PX = 10, (256, 256), 50
"""The rate is low to keep the trials short. It makes consecutive frames differ more than a webcam's do."""
SHOT_FRAME_COUNT, MAX_PAIR_COUNT = 12, 300
GRID_CLIPS = ("talk_dark_skin", "talk_grey_hair", "talk_lowered_lids", "talk_spectacles")
BLANK_FRAME = np.full((*FRAME_SIZE[::-1], 3), 128, np.uint8)


@dataclass(frozen=True)
class Take:
    """Two shots of a person: parts of one clip, or two photographs."""

    person: str
    first: list[Image]
    second: list[Image]


def load_takes(split: str) -> dict[str, list[Take]]:
    """Return takes by data set. Alternate people are in the "development" split and in the "reported" one."""

    def select_people[Item](items: list[tuple[str, Item]]) -> list[tuple[str, Item]]:
        people = sorted({person for person, _ in items})[split == "reported" :: 2]
        return [(person, item) for person, item in items if person in people]

    london, caltech, zju = map(get_data_path, ("eyes/london", "identity/caltech-faces", "eyes/zju-blinks"))
    london_photos = [
        (label["subject"], [london / label["image"], london / label["image"].replace("neutral", "smiling")])
        for label in read_labels(london)
        if label["view"] == "neutral_front"
    ]
    caltech_photos = [(path.name, sorted(path.glob("*.jpg"))) for path in caltech.iterdir() if path.is_dir()]
    caltech_pairs = [
        (person, paths[index : index + 2]) for person, paths in caltech_photos for index in range(0, len(paths) - 1, 2)
    ]
    zju_clips = [(label["subject"], zju / label["clip"]) for label in read_labels(zju)]
    shots = {
        "London": [(person, _read_photos(paths)) for person, paths in select_people(london_photos)],
        "Caltech": [(person, _read_photos(paths)) for person, paths in select_people(sorted(caltech_pairs))],
        "ZJU": [(person, _read_clip(path)) for person, path in select_people(zju_clips)],
        "GRID": [(name, _read_clip(get_data_path(f"eyes/videos/{name}.mp4"))) for name in GRID_CLIPS],
    }
    tracker = EyeTracker()
    aligned = {
        name: [Take(person, *(_align_shot(tracker, shot) for shot in pair)) for person, pair in items]
        for name, items in shots.items()
    }
    return {name: [take for take in takes if take.first and take.second] for name, takes in aligned.items()}


def run_trials(takes: Sequence[Take]) -> dict[str, tuple[int, int]]:
    """Return the number of failures and of trials for each scenario."""
    tracker, failures, totals = EyeTracker(), Counter[str](), Counter[str]()

    def track_shots(*shots: Iterable[Image]) -> list[list[int]]:
        """Return, for each shot, the id of the largest face in each frame that has one."""
        tracker.reset()
        ids: list[list[int]] = [[] for _ in shots]
        frames = ((shot_index, frame) for shot_index, shot in enumerate(shots) for frame in shot)
        for frame_number, (shot_index, frame) in enumerate(frames):
            if faces := tracker.track(frame, frame_number, frame_number / FRAME_RATE):
                ids[shot_index].append(max(faces, key=lambda face: face.box.width).id)
        return ids

    def count_trial(scenario: str, has_failed: bool) -> None:
        failures[scenario] += has_failed
        totals[scenario] += 1

    pairs = [(a, b) for a, b in permutations(takes, 2) if a.person != b.person]
    for index, (a, b) in enumerate(Random(0).sample(pairs, min(len(pairs), MAX_PAIR_COUNT))):
        before, other, after = track_shots(a.first, b.first, a.second)
        count_trial("cut: one id for two people", bool({*before, *after} & {*other}))
        count_trial("cut back: a new id", after[-1:] != before[-1:])
        if index < MAX_PAIR_COUNT / 3:
            before, _, other = track_shots(a.first, _iterate_dissolve(a.first[-1], b.first[0]), b.first)
            count_trial("dissolve: one id for two people", other[-1:] == before[-1:])
    for take in takes:
        before, _, after = track_shots(take.first, [BLANK_FRAME] * 2 * FRAME_RATE, take.second)
        count_trial("absent for 2 s: a new id", after[-1:] != before[-1:])
        for scenario, change_frame in ABRUPT_CHANGES.items():
            middle = SHOT_FRAME_COUNT // 2
            before, after = track_shots(take.first[:middle], map(change_frame, take.first[middle:]))
            count_trial(f"{scenario}: a new id", len({*before, *after}) > 1)
    return {scenario: (failures[scenario], total) for scenario, total in totals.items()}


def _add_side_light(frame: Image) -> Image:
    gains = np.interp(np.arange(FRAME_SIZE[0]), (88, 168), (0.2, 0.8))[:, None] * (0.6, 0.9, 1.2)
    return np.asarray(cv2.convertScaleAbs(frame * gains))


def _add_hand(frame: Image) -> Image:
    return np.asarray(cv2.ellipse(frame.copy(), (140, 180), (45, 38), 20, 0, 360, (112, 128, 176), cv2.FILLED))


ABRUPT_CHANGES: dict[str, Callable[[Image], Image]] = {"sudden side light": _add_side_light, "sudden hand": _add_hand}


def _iterate_dissolve(start: Image, end: Image) -> Iterator[Image]:
    for weight in np.linspace(0, 1, FRAME_RATE):
        yield np.asarray(cv2.addWeighted(start, 1 - weight, end, weight, 0))


def _read_photos(paths: Sequence[Path]) -> list[list[Image]]:
    return [[cv2.imread(str(path), cv2.IMREAD_REDUCED_COLOR_2)] * SHOT_FRAME_COUNT for path in paths]


def _read_clip(path: Path) -> list[list[Image]]:
    frames = decode_video(path)[::3]
    return [frames[:SHOT_FRAME_COUNT], frames[-SHOT_FRAME_COUNT:]]


def _align_shot(tracker: EyeTracker, frames: list[Image]) -> list[Image]:
    """Return nothing if the first frame has no face."""
    if not (faces := tracker.find(frames[0])):
        return []
    eyes = EyePair.from_landmarks(faces[0].landmarks)
    crop = Crop(eyes.midpoint + 0.1j * eyes.axis, eyes.axis / EYE_DISTANCE_PX, FRAME_SIZE)
    return [crop.extract_pixels(frame) for frame in frames]
