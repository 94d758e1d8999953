"""Assigns faces to the identities that are not visible, by appearance and position."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .appearance import Keyframe
from .identity import Identity

MIN_SIMILARITY = 0.9
"""Up to 1 in 1000 pairs of photos of different people from one camera reach this. A new id is the safer error."""
POSITION_ALLOWANCE = 0.04
"""Lowers MIN_SIMILARITY for a face at the position of one that was just lost."""
CORRELATION_ALLOWANCE = (0.84, 0.93), (0.0, 0.27)
"""Lowers it further as its thumbnail resembles the lost face's last one, as when only motion blur separates them."""
COLOUR_ALLOWANCE = (0.03, 0.06), (0.22, 0.0)
"""Or as its colours are unchanged, as in a quick turn of the head."""
OVERLAP_ALLOWANCE = 0.35
"""Or if another face covers part of it."""
DISTANCE_PENALTY = 0.02
"""Per eye distance from the lost face. It decides between identical faces."""
MIN_DECISIVE_CORRELATION, MIN_DECISIVE_NEAR_CORRELATION = 0.98, 0.94
"""Gradient histograms that correlate this well show one person, so the network need not run. The second
applies near a lost face."""
KEYFRAMES_PER_IDENTITY, MAX_DISTANT_IDENTITY_COUNT = 3, 4
"""Only the keyframes and identities with the closest histograms are embedded, which bounds the time per face."""


@dataclass(frozen=True)
class Option:
    """An identity that a face may have."""

    identity: Identity
    distance: float | None = None
    """From the identity's lost track, in eye distances. None if it has none, or that is too far away."""
    is_overlapped: bool = False
    """Whether another face may cover part of this one."""


def match_identities(keyframes: Sequence[Keyframe], options: Sequence[Sequence[Option]]) -> list[Identity | None]:
    """Return the identity of each keyframe among its `options`, or None. No identity is returned twice."""
    matches: list[Identity | None] = [None] * len(keyframes)
    for compute_margins in (_compute_histogram_margins, _compute_embedding_margins):
        margins = [
            (margin, index, identity)
            for index, keyframe in enumerate(keyframes)
            if matches[index] is None
            for margin, identity in compute_margins(keyframe, [o for o in options[index] if o.identity not in matches])
        ]
        for margin, index, identity in sorted(margins, key=lambda item: -item[0]):
            if margin >= 0 and matches[index] is None and identity not in matches:
                matches[index] = identity
    return matches


def _compute_histogram_margins(keyframe: Keyframe, options: Sequence[Option]) -> list[tuple[float, Identity]]:
    margins = []
    for option in options:
        threshold = MIN_DECISIVE_CORRELATION if option.distance is None else MIN_DECISIVE_NEAR_CORRELATION
        if (margin := _correlate_identity(keyframe, option) - threshold) >= 0:
            margins.append((margin + _compute_allowance(keyframe, option), option.identity))
    return margins


def _compute_embedding_margins(keyframe: Keyframe, options: Sequence[Option]) -> list[tuple[float, Identity]]:
    near = [option for option in options if option.distance is not None]
    distant = [option for option in options if option.distance is None]
    distant.sort(key=lambda option: -_correlate_identity(keyframe, option))
    margins = []
    for option in (*near, *distant[:MAX_DISTANT_IDENTITY_COUNT]):
        closest = sorted(option.identity.get_keyframes(), key=keyframe.compare_histograms)[-KEYFRAMES_PER_IDENTITY:]
        similarity = max(map(keyframe.compute_similarity, closest))
        margins.append((similarity + _compute_allowance(keyframe, option) - MIN_SIMILARITY, option.identity))
    return margins


def _correlate_identity(keyframe: Keyframe, option: Option) -> float:
    return max(map(keyframe.compare_histograms, option.identity.get_keyframes()))


def _compute_allowance(keyframe: Keyframe, option: Option) -> float:
    if option.distance is None:
        return 0.0
    correlation = keyframe.thumbnail.correlate_best_half(option.identity.thumbnail)
    allowance = max(np.interp(correlation, *CORRELATION_ALLOWANCE), OVERLAP_ALLOWANCE * option.is_overlapped)
    if (colour_distance := keyframe.compute_colour_distance(option.identity.latest_keyframe)) is not None:
        allowance = max(allowance, np.interp(colour_distance, *COLOUR_ALLOWANCE))
    return POSITION_ALLOWANCE + float(allowance) - DISTANCE_PENALTY * option.distance
