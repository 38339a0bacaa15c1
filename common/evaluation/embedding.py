"""Laying features out in the plane, and telling how far they group by site."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist


def tsne(features: np.ndarray) -> np.ndarray:
    """The t-SNE of a few hundred rows, which is the same on every call."""
    from sklearn.manifold import TSNE

    perplexity = min(30, (len(features) - 1) / 3)
    # A start from principal components has no scale if a dead network gives every row the same features.
    return TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0).fit_transform(features)


def same_site_share(features: np.ndarray, sites: Sequence[str], patients: Sequence[str]) -> float:
    """How often a row's nearest row of another patient is of its own site. Unlike t-SNE, it can be compared."""
    distances = cdist(features, features)
    distances[np.array(patients)[:, None] == np.array(patients)] = np.inf
    return float(np.mean(np.array(sites)[distances.argmin(axis=1)] == np.array(sites)))
