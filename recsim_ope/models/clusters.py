"""Sorts items into the few kinds whose long-term values are learned."""

import numpy as np
import scipy.cluster.vq
import scipy.special

from recsim_ope.data.rankings import Offer
from recsim_ope.networks.encoding import Encoder

_SAMPLE_ITEMS = 20_000
_MOST_EXACT_KINDS, _CLUSTERS = 128, 24


class ItemClusters:
    """Each its own if there are few items, and otherwise soft clusters of features and scores."""

    def __init__(self, sample: Offer, encoder: Encoder, seed: int) -> None:
        self._encoder, self._centres = encoder, None
        self._items = np.unique(sample.items.labels[..., 0][sample.is_filled])
        self.count = len(self._items)
        if self.count > _MOST_EXACT_KINDS:
            points = self._points(sample)[sample.is_filled][:_SAMPLE_ITEMS].astype(np.float64)
            centres = np.unique(points, axis=0)
            if len(centres) > _CLUSTERS:
                centres, _ = scipy.cluster.vq.kmeans2(points, _CLUSTERS, minit="++", seed=seed)
            gaps = np.sort(((centres[:, None] - centres) ** 2).sum(2), 1)
            self._centres, self.count = centres, len(centres)
            self._blur = gaps[:, 1].mean() / 4 if self.count > 1 else 1.0

    def _points(self, slates: Offer) -> np.ndarray:
        inputs = self._encoder(slates)
        return np.concatenate([inputs.items, inputs.scores], 2)

    def __call__(self, slates: Offer) -> np.ndarray:
        """[requests, places, kinds] shares that sum to 1, or for an unknown item to 0."""
        if self._centres is None:
            return (slates.items.labels[..., :1] == self._items).astype(np.float32)
        nearness = self._points(slates) @ self._centres.T - (self._centres**2).sum(1) / 2
        return scipy.special.softmax(nearness / self._blur, 2).astype(np.float32)
