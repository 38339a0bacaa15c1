"""Instance selective whitening (Choi et al., RobustNet, CVPR 2021)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from common.arguments import as_count


def channel_covariance(features: Tensor, centre: bool = True) -> Tensor:
    """Each sample's ``(channels, channels)`` covariance over its positions, returned as float32."""
    # Channels last, so that the gradient comes back in the features' own layout.
    flat = features.movedim(1, -1).flatten(1, -2)
    if centre:
        flat = flat - flat.detach().mean(dim=1, keepdim=True)  # The gradient through the mean is zero.
    # Scaled before the product, whose sum would overflow float16.
    flat = flat * max(flat.shape[1] - 1, 1) ** -0.5
    # The product is symmetric, so one factor's gradient gives the other's.
    half = torch.bmm(flat.detach().transpose(1, 2), flat).float()
    return half + (half - half.detach()).transpose(1, 2)


def lowest_cluster_limit(values: np.ndarray, clusters: int) -> float:
    """The largest value in the lowest cluster of the exact one-dimensional k-means of ``values``."""
    points, counts = np.unique(values.astype(np.float64), return_counts=True)
    if len(points) <= clusters:
        return float(points[0])
    weights = np.concatenate([[0], np.cumsum(counts)])
    sums = np.concatenate([[0], np.cumsum(counts * points)])

    def gain(start: np.ndarray, stop: np.ndarray | int) -> np.ndarray:
        """Minimising the squared error is maximising the sum over clusters of this."""
        return (sums[stop] - sums[start]) ** 2 / (weights[stop] - weights[start])

    size = len(points)
    # best[i] is the gain of the best split of points[i:], into one more cluster each round.
    best = gain(np.arange(size), size)
    for used in range(2, clusters):
        best = _add_cluster(best, gain, last_start=size - used)
    stops = np.arange(1, len(best))
    return float(points[np.argmax(gain(np.zeros_like(stops), stops) + best[1:])])


def _add_cluster(best: np.ndarray, gain: Callable, last_start: int) -> np.ndarray:
    """One round of the dynamic programme. The best cut never falls as the start rises, so bisect starts."""
    result = np.empty(last_start + 1)
    first, last = np.array([0]), np.array([last_start])
    low, high = np.array([1]), np.array([last_start + 1])
    while len(first):
        start = (first + last) // 2
        lowest = np.maximum(low, start + 1)
        lengths = high - lowest + 1
        offsets = np.cumsum(lengths) - lengths
        owner = np.repeat(np.arange(len(start)), lengths)
        cuts = np.arange(lengths.sum()) - offsets[owner] + lowest[owner]
        gains = gain(start[owner], cuts) + best[cuts]
        result[start] = np.maximum.reduceat(gains, offsets)
        cut = np.minimum.reduceat(np.where(gains == result[start][owner], cuts, len(best)), offsets)
        first, last = np.concatenate([first, start + 1]), np.concatenate([start - 1, last])
        low, high = np.concatenate([low, cut]), np.concatenate([cut, high])
        first, last, low, high = (array[first <= last] for array in (first, last, low, high))
    return result


class ISW(nn.Module):
    """Finds the covariances that a change of style moves, and penalises those alone.

    Features pass through unchanged, so inference computes nothing here. The mask is a buffer, and so is
    in every checkpoint.

    Args:
        clusters: k-means groups; all but the lowest are penalised.
        centre: subtract each channel's mean first. False is equation 6 of the SRW paper as printed.
        scaled: measure each channel in units of its ``deviation``, which the method sets. Whitening's usual weight
            is for features of unit variance.
    """

    mask: Tensor
    deviation: Tensor | None

    def __init__(self, num_features: int, clusters: int = 3, centre: bool = True, *, scaled: bool = False) -> None:
        super().__init__()
        self.clusters = as_count(clusters, "clusters", least=2)
        self.centre = centre
        self.register_buffer("mask", torch.zeros(num_features, num_features, dtype=torch.bool))
        self.register_buffer("deviation", torch.ones(num_features) if scaled else None)

    def forward(self, features: Tensor) -> Tensor:
        return features

    def pair_variance(self, features: Tensor, restyled: Tensor) -> Tensor:
        """Each covariance's variance between two views of a sample, averaged over the samples."""
        difference = self._covariance(features) - self._covariance(restyled)
        return difference.square().mean(dim=0) / 4

    def select(self, variance: Tensor) -> Tensor:
        """The style-sensitive entries above the diagonal. As in RobustNet, zeroed ones are clustered too."""
        upper = variance.triu(diagonal=1)
        return upper > lowest_cluster_limit(upper.cpu().numpy().ravel(), self.clusters)

    def loss(self, features: Tensor) -> Tensor:
        """The mean absolute masked covariance; zero while the mask is empty."""
        return (self._covariance(features).abs() * self.mask).sum() / (len(features) * self.mask.sum().clamp(min=1))

    def _covariance(self, features: Tensor) -> Tensor:
        covariance = channel_covariance(features, self.centre)
        return covariance if self.deviation is None else covariance / torch.outer(self.deviation, self.deviation)
