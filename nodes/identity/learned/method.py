"""The default method: CNN and texture features, projected to an embedding and compared by cosine similarity."""

import hashlib
from pathlib import Path

import numpy as np

from streamer.core.arrays import Floats

from ...common.geometry import normalise_vectors
from ..interfaces import Matcher, PersonIndices, Sample
from ..traits import Trait
from .features import EAR_CONFIG, EYE_CONFIG, FeatureExtractor, Projection
from .matcher import IMPOSTOR_MODELS, EmbeddingMatcher

__all__ = ["LearnedMethod"]

WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"
_FEATURES_VERSION = 1
"""Increment it when a code change alters the result of `describe`. The weights and the config are hashed."""


class LearnedMethod:
    """The default recognition method.

    Args:
        trait: The trait that the samples show.
        weights: A directory written by `streamer train identity`, or None for the bundled weights.

    Attributes:
        features_key: Identifies the trait, code and weights. Vectors with different keys are not comparable.

    Raises:
        StreamerError: A file in `weights` is missing or invalid.
    """

    def __init__(self, trait: Trait, weights: Path | str | None = None) -> None:
        self._trait, self._config = trait, EAR_CONFIG if trait == Trait.EAR else EYE_CONFIG
        network_path, projection_path = self._config.get_model_paths(Path(weights or WEIGHTS_DIRECTORY))
        self._extractor = FeatureExtractor(self._config, network_path)
        self._projection = Projection.load(projection_path)
        digest = hashlib.sha256(network_path.read_bytes() + projection_path.read_bytes() + self._config.to_bytes())
        self.features_key = f"learned-{trait}-{_FEATURES_VERSION}-{digest.hexdigest()[:16]}"

    def describe(self, sample: Sample) -> Floats:
        """Extract the feature vector of a sample.

        Args:
            sample: Aligned regions, such as those from `eye_sample` or `ear_sample`.

        Returns:
            (length,) float32: a unit embedding, followed for eyes by the occlusion from 0 to 1 by the lid and by
            spectacles. All zeros if the sample shows no eye or ear.
        """
        config = self._config
        crops = [config.extract_crop(region.image, stretch) for region in sample for stretch in config.stretches]
        if self._trait == Trait.EYE:
            # A close-up's side is unknown, so use whichever mirror image scores higher as a right eye.
            blocks = self._extractor([crops[0], crops[0][:, ::-1]])
            index = int(self._projection.compute_side_scores(blocks).argmax())
            blocks = [block[index : index + 1] for block in blocks]
        else:
            blocks = self._extractor(crops)
        embedding = normalise_vectors(np.sum(self._projection.compute_embeddings(blocks, config.weights), axis=0))
        return np.append(embedding, self._projection.estimate_occlusion(blocks).mean(axis=0) * embedding.any())

    def fit(self, features: Floats, people: PersonIndices) -> Matcher:
        """Fit a matcher to the enrolled samples. One sample of one person is enough.

        Args:
            features: (samples, length) vectors from `describe`.
            people: (samples,) index of each sample's person: 0, 1, ... with no gaps.

        Returns:
            A matcher, on whose scale one impostor in 10**s is expected to reach a score of s.
        """
        return EmbeddingMatcher(features, people, IMPOSTOR_MODELS[self._trait], self._projection.cover_axes)
