"""Losses on a structure's outline, for SAML and FedDG. Volumes are taken slice by slice."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

_FLAT = 1e-4
_FAR = 1e9


def compactness(probability: Tensor) -> Tensor:
    """The mean over planes of ``perimeter² / (4π area)``: about 1 for a disc, and 0 where there is nothing."""
    down = probability.diff(dim=-2)[..., :, :-1]
    across = probability.diff(dim=-1)[..., :-1, :]
    # The root has no gradient at zero.
    perimeter = ((down.square() + across.square() + _FLAT**2).sqrt() - _FLAT).sum(dim=(-2, -1))
    return (perimeter.square() / (4 * math.pi * (probability.sum(dim=(-2, -1)) + 1))).mean()


def _grow(mask: Tensor, pixels: int) -> Tensor:
    for _ in range(pixels):
        padded = functional.pad(mask, (1, 1, 1, 1))
        mask = mask | padded[..., :-2, 1:-1] | padded[..., 2:, 1:-1] | padded[..., 1:-1, :-2] | padded[..., 1:-1, 2:]
    return mask


def outline_embeddings(features: Sequence[Tensor], masks: Tensor, band: int = 5) -> tuple[Tensor, Tensor]:
    """The mean features on each mask's inner contour, and in a band of ``band`` pixels outside it.

    Args:
        features: maps ``(batch, channels, ...)`` of any size, whose channels are joined.
        masks: Boolean, ``(batch, structures, ...)``. The patch's own edge is no contour.

    Returns:
        ``(batch, structures, 2, channels)`` with the contour first, and ``(batch, structures, 2)``, which is
        false where a mask has no outline.
    """
    regions = torch.stack([masks & _grow(~masks, 1), ~masks & _grow(masks, band)], dim=2).flatten(1, 2).float()
    means = []
    for level in features:
        regions = functional.interpolate(regions, level.shape[2:], mode="area")
        weights = functional.normalize(regions.flatten(2), p=1, dim=2)
        means.append((weights.to(level.dtype) @ level.flatten(2).transpose(1, 2)).float())
    return torch.cat(means, dim=2).unflatten(1, (-1, 2)), regions.flatten(2).any(dim=2).unflatten(1, (-1, 2))


def _pairs(present: Tensor) -> tuple[Tensor, Tensor]:
    """Which pairs of the flattened ``(samples, kinds)`` are of one kind, and which of two."""
    kinds = torch.arange(present.numel(), device=present.device) % present.shape[1]
    both = (present.flatten()[:, None] & present.flatten()).fill_diagonal_(False)
    same = kinds[:, None] == kinds
    return both & same, both & ~same


def _mean_where(values: Tensor, chosen: Tensor) -> Tensor:
    return torch.where(chosen, values, 0).sum() / chosen.sum().clamp(min=1)


def semi_hard_triplet(embeddings: Tensor, present: Tensor, margin: float = 10.0) -> Tensor:
    """The triplet loss on squared distances (Schroff et al., CVPR 2015), or 0 with no pair of one kind.

    Each such pair meets the nearest negative that lies beyond it or, if none does, the farthest.

    Args:
        embeddings: ``(samples, kinds, channels)``.
        present: ``(samples, kinds)``; the others are left out.
    """
    positive, negative = _pairs(present)
    points = embeddings.flatten(0, 1).float()
    distances = (points[:, None] - points).square().sum(dim=2)
    beyond = negative[:, None] & (distances[:, None] > distances[:, :, None])
    nearest = torch.where(beyond, distances[:, None], _FAR).amin(dim=2)
    farthest = torch.where(negative, distances, 0).amax(dim=1, keepdim=True)
    return _mean_where((margin + distances - torch.where(beyond.any(dim=2), nearest, farthest)).relu(), positive)


def nt_xent(embeddings: Tensor, present: Tensor, temperature: float = 0.05) -> Tensor:
    """The cross-entropy of picking each pair of one kind, by cosine similarity, from its anchor's negatives.

    The arguments are those of :func:`semi_hard_triplet`.
    """
    positive, negative = _pairs(present)
    points = functional.normalize(embeddings.flatten(0, 1).float(), dim=1, eps=1e-6)
    similarity = points @ points.T / temperature
    rivals = torch.where(negative, similarity, -_FAR).logsumexp(dim=1, keepdim=True)
    return _mean_where(functional.softplus(rivals - similarity), positive)
