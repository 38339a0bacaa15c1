"""Keeping lung lesions out of the abdomen and the couch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from scipy import ndimage
from skimage.filters import threshold_otsu

from common.transforms.postprocessing import largest_component

# Against the largest pocket of air in the body. Less is bowel gas or a fold of skin.
_SMALLEST_LUNG = 0.05


def find_lungs(volume: np.ndarray) -> np.ndarray:
    """The large pockets of air that have the body before and behind them, in working axes."""
    air = volume <= threshold_otsu(volume.ravel())
    body = largest_component(~air)
    # Not filled holes, as a narrow field of view cuts the lungs open at the sides.
    enclosed = np.maximum.accumulate(body, axis=1) & np.maximum.accumulate(body[:, ::-1], axis=1)[:, ::-1]
    pockets, _ = ndimage.label(air & enclosed)
    sizes = np.bincount(pockets.ravel())
    sizes[0] = 0
    return (sizes > _SMALLEST_LUNG * sizes.max())[pockets]


class KeepNearLungsd(Transform):
    """Remove from the probabilities in ``pred`` each connected lesion that lies wholly away from the lungs.

    A lesion that touches aerated lung is kept whole, however dense. If no lung is found, all are kept.
    """

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        scores = data["pred"]
        lungs = find_lungs(np.asarray(data["image"][0]))
        if not lungs.any():
            return dict(data)
        lesions, count = ndimage.label((scores[0] < 0.5).cpu().numpy())
        stray = np.ones(count + 1, bool)
        stray[lesions[ndimage.maximum_filter(lungs, (1, 5, 5))]] = False
        stray[0] = False
        scores = scores.masked_fill(torch.from_numpy(stray[lesions]).to(scores.device), 0)
        scores[0] = 1 - scores[1:].sum(dim=0)
        return {**data, "pred": scores}
