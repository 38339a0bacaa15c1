"""Drawing batches of patches, as a pure function of the seed, the step and the rank."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from common.arguments import as_count, as_size
from common.data.cache import CaseCache


def adjacent_slices(index: np.ndarray | int, depth: int, count: int) -> np.ndarray:
    """The ``count`` slice numbers around each ``index``. The first and last slices stand in beyond the ends."""
    return np.clip(np.asarray(index)[..., None] + np.arange(count) - count // 2, 0, depth - 1)


def _paste_crop(target: np.ndarray, source: np.ndarray, corner: np.ndarray) -> None:
    """Fill ``target`` from ``source`` at ``corner``, leaving alone what lies outside ``source``."""
    start = np.maximum(corner, 0)
    stop = np.minimum(corner + target.shape[1:], source.shape[1:])
    target[:, *map(slice, start - corner, stop - corner)] = source[:, *map(slice, start, stop)]


class PatchSampler:
    """Batches of pictures, of slices with their neighbours, or of 3D patches.

    Args:
        patch_size: what the network sees. Two numbers on volumes mean axial slices.
        margin: the share of the patch's size that is cut on each side as well, for augmentation to turn
            and shrink into view; one number, or one an axis.
        foreground_share: the share of each batch that is centred on the label's foreground.
        balance_sites: give each site an equal share of each batch, however few its cases.
        context_slices: how many adjacent slices of each channel become the channels of a slice.
        slices_beyond: if set, a slice that is centred on the foreground is equally likely any from the label's
            first to its last, or up to so many beyond. Otherwise the organ's small ends are rarely drawn.
    """

    def __init__(
        self,
        dataset: CaseCache,
        batch_size: int,
        patch_size: Sequence[int],
        margin: float | Sequence[float] = 0.0,
        foreground_share: float = 0.0,
        balance_sites: bool = True,
        context_slices: int = 1,
        slices_beyond: int | None = None,
    ) -> None:
        self.dataset = dataset
        self.batch_size = as_count(batch_size, "batch_size")
        self.patch_size = np.array(as_size(patch_size, "patch_size"))
        self.margin = np.ceil(self.patch_size * np.array(margin)).astype(int)
        self.foreground_share = foreground_share
        self.balance_sites = balance_sites
        self.context_slices = max(context_slices, 1)
        self.slices_beyond = slices_beyond
        self._cases_by_site = [np.flatnonzero(dataset.site_of == site) for site in range(len(dataset.sites))]

    def draw(self, random: np.random.Generator, with_margin: bool = True) -> dict[str, np.ndarray]:
        """``image`` (batch, channels, ...), ``label`` (batch, 1, ...) and ``site`` (batch,)."""
        if self.balance_sites:
            sites = np.resize(random.permutation(len(self._cases_by_site)), self.batch_size)
            indices = [random.choice(self._cases_by_site[site]) for site in sites]
        else:
            indices = list(random.integers(len(self.dataset), size=self.batch_size))
        forced = random.permutation(self.batch_size) < math.floor(self.foreground_share * self.batch_size + 0.5)
        margin = self.margin * with_margin
        patches = [
            self._patch(index, on_label, margin, random) for index, on_label in zip(indices, forced, strict=True)
        ]
        images, labels = zip(*patches, strict=True)
        return {"image": np.stack(images), "label": np.stack(labels), "site": self.dataset.site_of[indices]}

    def without_margin(self, batch: dict[str, Any]) -> dict[str, Any]:
        """The batch at the patch's size, if no augmentation has cut its margin off."""
        if tuple(batch["image"].shape[2:]) != tuple(self.patch_size + 2 * self.margin):
            return batch
        centre = list(map(slice, self.margin, self.margin + self.patch_size))
        return batch | {key: batch[key][:, :, *centre] for key in ("image", "label")}

    def _patch(
        self, index: int, on_label: bool, margin: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        case = self.dataset[index]
        image, label = case["image"], case["label"]
        point = random.choice(case["foreground"]) if on_label and len(case["foreground"]) else None
        if image.ndim - 1 > len(self.patch_size):
            depth = image.shape[1]
            level, point = (random.integers(depth), None) if point is None else self._slice_near(case, point, random)
            slices = image[:, adjacent_slices(int(level), depth, self.context_slices)]
            image, label = slices.reshape(-1, *image.shape[2:]), label[:, level]
        # Negative where the image is smaller than the patch, which then holds all of it.
        slack = np.array(image.shape[1:]) - self.patch_size
        low, high = np.minimum(slack, 0), np.maximum(slack, 0)
        corner = random.integers(low, high + 1) if point is None else np.clip(point - self.patch_size // 2, low, high)
        crops = [np.zeros((len(array), *(self.patch_size + 2 * margin)), array.dtype) for array in (image, label)]
        for crop, array in zip(crops, (image, label), strict=True):
            _paste_crop(crop, array, corner - margin)
        return crops[0], crops[1]

    def _slice_near(
        self, case: dict[str, np.ndarray], point: np.ndarray, random: np.random.Generator
    ) -> tuple[np.integer, np.ndarray]:
        if self.slices_beyond is None:
            return point[0], point[1:]
        points, depth = case["foreground"], case["image"].shape[1]
        first, last = points[:, 0].min() - self.slices_beyond, points[:, 0].max() + self.slices_beyond
        # Halfway to the organ's middle, where prediction puts its window.
        return random.integers(max(first, 0), min(last + 1, depth)), (point + points.mean(axis=0))[1:].astype(int) // 2
