"""Laying features out in the plane. scikit-learn is not used, since MONAI would import it at every start."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import entr, softmax

_STEPS, _EARLY_STEPS, _EXAGGERATION = 500, 125, 12


def affinities(features: np.ndarray, perplexity: float) -> np.ndarray:
    """Each row's Gaussian neighbour probabilities, its width bisected until they have this perplexity."""
    distances = cdist(features, features, "sqeuclidean")
    distances /= distances.mean() or 1
    np.fill_diagonal(distances, np.inf)
    low, high = np.full((len(features), 1), -20.0), np.full((len(features), 1), 20.0)
    for _ in range(30):
        log_precision = (low + high) / 2
        probabilities = softmax(-distances * np.exp(log_precision), axis=1)
        too_wide = entr(probabilities).sum(axis=1, keepdims=True) > np.log(perplexity)
        low, high = np.where(too_wide, log_precision, low), np.where(too_wide, high, log_precision)
    return probabilities


def tsne(features: np.ndarray, perplexity: float = 30) -> np.ndarray:
    """Exact t-SNE (van der Maaten and Hinton, JMLR 2008) of a few hundred rows, scaled into the unit square."""
    count = len(features)
    conditional = affinities(features, max(min(perplexity, (count - 1) / 3), 1))
    wanted = (conditional + conditional.T) / (2 * count)
    points = np.random.default_rng(0).normal(scale=1e-4, size=(count, 2))
    velocity = np.zeros_like(points)
    for step in range(_STEPS):
        exaggeration, momentum = (_EXAGGERATION, 0.5) if step < _EARLY_STEPS else (1, 0.8)
        kernel = 1 / (1 + cdist(points, points, "sqeuclidean"))
        np.fill_diagonal(kernel, 0)
        pull = (exaggeration * wanted - kernel / kernel.sum()) * kernel
        gradient = pull.sum(axis=1, keepdims=True) * points - pull @ points
        velocity = momentum * velocity - count / exaggeration * gradient
        points += velocity
    points -= (points.min(axis=0) + points.max(axis=0)) / 2
    return points / (np.ptp(points, axis=0).max() or 1) + 0.5


def same_site_share(features: np.ndarray, sites: Sequence[str], patients: Sequence[str]) -> float:
    """How often a row's nearest row of another patient is of its own site. Unlike t-SNE, it can be compared."""
    distances = cdist(features, features)
    distances[np.array(patients)[:, None] == np.array(patients)] = np.inf
    return float(np.mean(np.array(sites)[distances.argmin(axis=1)] == np.array(sites)))
