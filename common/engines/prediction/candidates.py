"""Telling a lesion from a false alarm. A network that saw one in every training image finds one in most others."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import ndimage, special

from common.regions import components
from common.transforms.grids import GridChange, plain
from common.transforms.postprocessing import erased

# The confidence from which a candidate is counted, and that from which it is never dropped. The first is under a
# half, since a miss costs more than a false alarm, and lesions are less clear at a new site.
SURE, POSSIBLE = 0.35, 0.1
DOUBTFUL = "The mask holds a doubtful finding. Check whether it is real."
_SUREST = 0.9999
# Doubtful candidates under this share of the whole mask do not change its size by much.
_TOLERATED_DOUBT = 0.25


@dataclass(frozen=True)
class Candidate:
    """A connected region of a mask.

    Attributes:
        confidence: from 0 to 1, that it is a lesion.
        centre: its index along each axis of the mask.
    """

    confidence: float
    centre: tuple[int, ...]


class Regions:
    """The connected foreground of the probabilities in ``pred``, on the network's grid.

    Attributes:
        peaks: each region's highest log-odds.
    """

    def __init__(self, data: Mapping[str, Any]) -> None:
        self.to_scan = GridChange.to_scan(data["image"], data["scan"])
        foreground = 1 - plain(data["pred"])[0].cpu().numpy()
        self.numbered, self.sizes = components(foreground > 0.5)
        self._voxels = np.nonzero(self.numbered)
        self._region_of = self.numbered[self._voxels] - 1
        highest = np.zeros(len(self.sizes))
        np.maximum.at(highest, self._region_of, foreground[self._voxels].astype(float))
        self.peaks = special.logit(highest.clip(max=_SUREST))

    def where(self, chosen: np.ndarray) -> np.ndarray:
        return np.concatenate([[False], chosen])[self.numbered]

    def around(self, chosen: np.ndarray) -> np.ndarray:
        """On the scan's grid, with a margin, since a mask's outline there is interpolated from the probabilities."""
        inside = ndimage.maximum_filter(self.where(chosen), 3)
        return self.to_scan.classes(torch.from_numpy(np.stack([~inside, inside])).float()) > 0

    def centres(self) -> np.ndarray:
        return self._on_scan(np.stack([self._means(index) for index in self._voxels]))

    def shares_within(self, label: np.ndarray) -> np.ndarray:
        """How much of each region lies in the foreground of a label on the scan's grid."""
        return self._means(label[*self._on_scan(np.stack(self._voxels)).T] > 0)

    def _means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._region_of, values, len(self.sizes)) / self.sizes

    def _on_scan(self, points: np.ndarray) -> np.ndarray:
        matrix = self.to_scan.matrix
        return (
            np.rint(points.T @ matrix[:-1, :-1].T + matrix[:-1, -1])
            .astype(int)
            .clip(0, np.array(self.to_scan.shape) - 1)
        )


@dataclass(frozen=True)
class Sieve:
    """The confidence of a candidate, as a logistic function of its peak. Calling it is a step of postprocessing.

    It drops the unlikely candidates from ``pred``, and lists the others in ``candidates``.

    Attributes:
        trusts_none: in validation, an image with a lesion was seldom left with no candidate.
        counts: the task counts lesions, and so needs ``doubtful``: where those candidates lie on the scan's grid.
        least: the confidence under which a candidate is dropped.
    """

    slope: float
    offset: float
    trusts_none: bool
    counts: bool
    least: float = POSSIBLE

    def confidence(self, peaks: np.ndarray) -> np.ndarray:
        return special.expit(self.slope * peaks + self.offset)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        regions, scores = Regions(data), plain(data["pred"])
        confidence = self.confidence(regions.peaks)
        is_kept = confidence >= self.least
        is_doubtful = is_kept & (confidence < SURE)
        if not is_kept.all():
            scores = erased(scores, regions.where(~is_kept))
        found = map(Candidate, confidence[is_kept].tolist(), map(tuple, regions.centres()[is_kept].tolist()))
        result = {**data, "pred": scores, "candidates": tuple(sorted(found, key=lambda one: -one.confidence))}
        if self.counts and is_doubtful.any():
            result["doubtful"] = regions.around(is_doubtful)
        if regions.sizes[is_doubtful].sum() > _TOLERATED_DOUBT * regions.sizes[is_kept].sum():
            result["doubts"] = [*data["doubts"], DOUBTFUL]
        return result
