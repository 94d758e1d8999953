"""Scores an embedding against the enrolled people. One impostor in 10**s is expected to reach a score of s.

A shared camera raises the similarity of all people, by an amount that no bundled statistic can predict. A small
gallery is therefore scored as if its camera were a bad case. In a larger one, cohort normalisation measures the effect.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from streamer.core.arrays import Floats

from ...common.geometry import normalise_vectors
from ..interfaces import PersonIndices
from ..traits import Trait

NO_MATCH_SCORE = -10.0
_MIN_COHORT_SIZE = 8
"""From this many people on, each person's score is normalised against the others."""
_RUNNER_UP_COUNT = 4
_PRIOR_SAMPLE_COUNT = 800
"""The weight, in enrolled samples, of the training set's estimate of the within-person scatter."""
_SINGLE_SAMPLE_PENALTY = 0.06
"""An impostor can share the pose and lighting of one photo, but not those of many."""
_MEAN_NORM_EXPONENT = 0.75
"""A mean of many samples is closer to everybody, so it is only partly normalised to unit length."""
_COHORT_OCCLUSION_OFFSET = 0.03
"""Added to the margin, for an occluder that a person was not enrolled with."""
_MAX_CALIBRATION_SAMPLES = 1000


@dataclass(frozen=True)
class ScoreTail:
    """The exponential tail of impostors' similarities: each `decade` above `percentile_90`, ten times fewer remain."""

    percentile_90: float
    decade: float

    def to_scores(self, similarities: Floats) -> Floats:
        return np.asarray(1 + (similarities - self.percentile_90) / self.decade, np.float32)


@dataclass(frozen=True)
class ImpostorModel:
    """The similarity of impostors to enrolled people, on the same camera and in the same lighting."""

    cosine_tail: ScoreTail
    """Of the cosine with one person."""
    margin: float
    """The 90th percentile of the margin over the other people of a large gallery."""
    max_cohort_gain: float
    """The maximum by which a cohort-normalised score may exceed the score against that person alone."""
    occlusion_gain: float = 0.0
    occlusion_offset: float = 0.0
    """A new occluder lowers every cosine. This relative gain and this offset restore the impostors' level."""


IMPOSTOR_MODELS = {
    Trait.OCULAR: ImpostorModel(ScoreTail(0.46, decade=0.09), margin=0.215, max_cohort_gain=-0.3, occlusion_gain=0.25),
    Trait.EYE: ImpostorModel(ScoreTail(0.4, decade=0.09), margin=0.185, max_cohort_gain=0.3, occlusion_offset=0.09),
    Trait.EAR: ImpostorModel(ScoreTail(0.48, decade=0.1), margin=0.185, max_cohort_gain=0.3),
}
"""Set above the values measured on every development set, which the manual gives."""


def compute_person_means(rows: Floats, people: PersonIndices) -> Floats:
    counts = np.bincount(people)
    sums = np.add.reduceat(rows[np.argsort(people, kind="stable")], np.cumsum(counts) - counts)
    return np.asarray(sums / counts[:, None], np.float32)


class EmbeddingMatcher:
    """A feature vector is an embedding, then an occlusion for each of `occlusion_axes`. Zeros match nothing."""

    def __init__(self, features: Floats, people: PersonIndices, model: ImpostorModel, occlusion_axes: Floats) -> None:
        self._person_count, self._embedding_length = int(people.max()) + 1, features.shape[1] - len(occlusion_axes)
        self._model, self._occlusion_axes = model, occlusion_axes
        is_usable = np.isfinite(features).all(axis=1) & features.any(axis=1)
        self._usable_people, people = np.unique(people[is_usable], return_inverse=True)
        embeddings = normalise_vectors(features[is_usable, : self._embedding_length])
        means = compute_person_means(embeddings, people)
        self._means = means / np.maximum(np.linalg.norm(means, axis=1, keepdims=True), 1e-9) ** _MEAN_NORM_EXPONENT
        self._cohort = _Cohort(embeddings, people, model.margin) if len(means) >= _MIN_COHORT_SIZE else None
        self._occlusions, self._people = features[is_usable, self._embedding_length :], people

    def scores(self, features: Floats) -> Floats:
        scores = np.full(self._person_count, NO_MATCH_SCORE, np.float32)
        if len(self._usable_people) and features.any() and np.isfinite(features).all():
            probe, occlusion = np.split(features, [self._embedding_length])
            scores[self._usable_people] = self._score_probe(normalise_vectors(probe), occlusion)
        return scores

    def threshold(self, stranger_rate: float) -> float:
        return -math.log10(stranger_rate) if stranger_rate > 0 else math.inf

    def _compute_novelty(self, occlusion: Floats) -> Floats:
        """Return, for each person, 0 if one of their samples has the same `occlusion`, and up to 1 if none has."""
        novelty = np.ones(len(self._usable_people), np.float32)
        np.minimum.at(novelty, self._people, abs(self._occlusions - occlusion).max(axis=1, initial=0))
        return novelty

    def _compute_cosines(self, probe: Floats, occlusion: Floats, novelty: Floats) -> Floats:
        """Project an occluder out only for people who enrolled without it. For the others it improves the match."""
        unoccluded = probe
        for fraction, axes in zip(occlusion, self._occlusion_axes, strict=True):
            unoccluded = unoccluded - fraction * (axes @ unoccluded) @ axes
        raw_cosines, unoccluded_cosines = self._means @ probe, self._means @ normalise_vectors(unoccluded)
        compensated = unoccluded_cosines * (1 + self._model.occlusion_gain) + self._model.occlusion_offset
        return np.asarray(raw_cosines + novelty * (compensated - raw_cosines), np.float32)

    def _score_probe(self, probe: Floats, occlusion: Floats) -> Floats:
        novelty = self._compute_novelty(occlusion)
        pairwise_scores = self._model.cosine_tail.to_scores(self._compute_cosines(probe, occlusion, novelty))
        if self._cohort is None:
            return pairwise_scores - math.log10(len(pairwise_scores))
        scores = self._cohort.score_probe(probe, _COHORT_OCCLUSION_OFFSET * novelty)
        # An outlier in camera or ethnicity gets a large margin, and so does an impostor with the same difference.
        best_index = scores.argmax()
        excess = scores[best_index] - pairwise_scores[best_index] - self._model.max_cohort_gain
        return np.asarray(scores - max(excess, 0), np.float32)


class _Cohort:
    """Subtracts the mean of the enrolled people, and whitens their within-person scatter."""

    def __init__(self, embeddings: Floats, people: PersonIndices, margin: float) -> None:
        self._centre = compute_person_means(embeddings, people).mean(axis=0)
        centred = normalise_vectors(embeddings - self._centre)
        means = compute_person_means(centred, people)
        self._whitening = _fit_whitening(centred - means[people])
        self._templates = normalise_vectors(means @ self._whitening)
        self._penalties = (_SINGLE_SAMPLE_PENALTY / np.bincount(people)).astype(np.float32)
        self._tail = _create_margin_tail(margin, len(means))
        if len(means) > 2 * _MIN_COHORT_SIZE:
            subset = slice(None, None, math.ceil(len(people) / _MAX_CALIBRATION_SAMPLES))
            measured_margin = self._measure_impostor_margin(embeddings[subset], people[subset])
            self._tail = replace(self._tail, percentile_90=max(self._tail.percentile_90, measured_margin))

    def score_probe(self, probe: Floats, offsets: Floats) -> Floats:
        return self._tail.to_scores(self._compute_margins(self._compute_cosines(probe)) + offsets)

    def _measure_impostor_margin(self, embeddings: Floats, people: PersonIndices) -> float:
        """Return the 90th percentile of the samples' best margins, each with its own person left out."""
        is_other = np.arange(len(self._templates)) != people[:, None]
        cosines = self._compute_cosines(embeddings)
        cosines[~is_other] = cosines.mean(axis=1, where=is_other)
        return float(np.quantile(self._compute_margins(cosines).max(axis=1), 0.9))

    def _compute_cosines(self, probes: Floats) -> Floats:
        return normalise_vectors((probes - self._centre) @ self._whitening) @ self._templates.T

    def _compute_margins(self, cosines: Floats) -> Floats:
        """Subtract the means of the cohort and of the runners-up, who share the best match's spectacles or lighting."""
        highest = np.sort(np.partition(cosines, -_RUNNER_UP_COUNT - 1)[..., -_RUNNER_UP_COUNT - 1 :])
        runner_up_mean = highest[..., :-1].mean(axis=-1, keepdims=True)
        cohort_mean = (cosines.sum(axis=-1, keepdims=True) - highest[..., -1:]) / (cosines.shape[-1] - 1)
        return np.asarray(cosines - (runner_up_mean + cohort_mean) / 2 - self._penalties, np.float32)


def _create_margin_tail(margin: float, person_count: int) -> ScoreTail:
    """A small cohort has a noisy mean, and a very large one may contain a lookalike of an impostor."""
    return ScoreTail(margin + 0.7 / person_count, decade=0.085 + 0.03 * max(math.log10(person_count / 50), 0))


def _fit_whitening(residuals: Floats) -> Floats:
    """Return a matrix that shrinks the principal directions of `residuals`: more strongly, the more rows it has."""
    scatter, dimensions = residuals.T @ residuals, residuals.shape[1]
    prior = max(_PRIOR_SAMPLE_COUNT * float(np.trace(scatter)) / len(residuals) / dimensions, 0.1)
    identity = np.eye(dimensions, dtype=np.float32)
    return np.asarray(linalg.solve_triangular(linalg.cholesky(scatter / prior + identity), identity), np.float32)
