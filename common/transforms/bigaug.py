"""BigAug's stack of nine augmentations, for whole batches in 2D and 3D."""

from collections.abc import Mapping
from typing import Any

import torch
from monai.transforms import Transform
from torch.nn import functional

from common.transforms.intensity import (
    RandBatchBlurd,
    RandBatchGaind,
    RandBatchGammad,
    RandBatchNoised,
    RandBatchSharpend,
    RandBatchShiftd,
    Range,
    choose_samples,
    to_unit_range,
    uniform,
)
from common.transforms.spatial import RandBatchAffined


class RandBatchElasticd(Transform):
    """Warp ``image`` and ``label`` by a smooth random field. All slices of a volume get the same field.

    Args:
        limits: the least and most deviation of the movement, as a share of the side.
        knots: the field passes through this many random points along each axis.
    """

    def __init__(self, prob: float, limits: Range, knots: int = 6) -> None:
        self.prob = prob
        self.limits = limits
        self.knots = knots

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        chosen = choose_samples(image, self.prob)
        if not len(chosen):
            return dict(data)
        plane = list(image.shape[-2:])
        coarse = torch.randn(len(chosen), 2, self.knots, self.knots, device=image.device)
        # A side spans 2 in the grid's units.
        field = functional.interpolate(2 * coarse * uniform(self.limits, coarse), plane, mode="bicubic")
        identity = torch.eye(2, 3, device=image.device)[None]
        grid = functional.affine_grid(identity, [1, 1, *plane], align_corners=False) + field.movedim(1, -1)
        result = dict(data)
        for key, mode in (("image", "bilinear"), ("label", "nearest")):
            samples = data[key].index_select(0, chosen)
            warped = functional.grid_sample(samples.flatten(1, -3).float(), grid, mode, "border", align_corners=False)
            result[key] = data[key].index_copy(0, chosen, warped.view(samples.shape).to(samples.dtype))
        return result


class RandBatchBigAugd(Transform):
    """Three changes each of quality, appearance and geometry, each made with probability ``prob``.

    Zhang et al., "Generalizing Deep Learning for Medical Image Segmentation to Unseen Domains via Deep
    Stacked Transformation", IEEE TMI 2020. Intensity changes are shares of each sample's own range, so they
    suit standardised scans and colour in 0..1 alike. The result may leave that range.
    """

    def __init__(self, prob: float = 0.5) -> None:
        self.prob = prob
        self.intensity = [
            RandBatchSharpend(prob, (0.5, 2.0)),
            RandBatchBlurd(prob, (0.25, 1.5)),
            RandBatchNoised(prob, (0.01, 0.05)),
            RandBatchShiftd(prob, (-0.1, 0.1)),
            RandBatchGammad(prob, (0.5, 2.0)),
            RandBatchGaind(prob, (0.9, 1.1)),
        ]
        self.elastic = RandBatchElasticd(prob, (0.0, 0.03))

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        unit, low, span = to_unit_range(data["image"])
        batch = {**data, "image": unit}
        affine = RandBatchAffined(list(unit.shape[2:]), 20, self.prob, (0.75, 1.33), self.prob, padding="reflection")
        for transform in (*self.intensity, affine, self.elastic):
            batch = transform(batch)
        return batch | {"image": low.addcmul(batch["image"], span)}
