"""Keeping lung lesions out of the abdomen and the couch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from monai.transforms import Transform
from scipy import ndimage

from common.data.lungs import SMALLEST_LUNG, find_lungs
from common.data.orientation import from_working_axes, to_working_axes, working_spacing
from common.transforms.grids import affine_of
from common.transforms.postprocessing import erased

# A section of the lungs on the first or last slice, against their largest, that shows them to be cut.
_CUT_SECTION = 0.5
_SHORTEST_LUNGS_MM = 110


def _doubts_about_lungs(volume: np.ndarray, spacing: Sequence[float]) -> list[str]:
    """Lesions are a share of whole lungs, so their volume means little if part of those is missing."""
    sections = find_lungs(volume[:, ::2, ::2], thinnest=3).sum(axis=(1, 2))
    if not sections.any():
        return ["No lung was found."]
    shown = sections[np.ptp(volume[:, ::2, ::2], axis=(1, 2)) > 0]
    if max(shown[0], shown[-1]) > _CUT_SECTION * sections.max():
        return ["The first or last slice cuts through the lungs, so the volume is incomplete. Send the whole series."]
    height = np.count_nonzero(sections > SMALLEST_LUNG * sections.max()) * spacing[0]
    if height < _SHORTEST_LUNGS_MM:
        return [f"The lungs are only {height:.0f} mm high. Check the slice spacing in the header."]
    return []


class KeepNearLungsd(Transform):
    """Remove from the probabilities in ``pred`` each connected lesion that lies wholly away from the lungs.

    A lesion that touches aerated lung is kept whole, however dense. If no lung is found, all are kept.
    Lungs that are absent, cut off or impossibly short are added to ``doubts``.
    """

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        scores, affine = data["pred"], affine_of(data["image"])
        volume = to_working_axes(np.asarray(data["image"]), affine)[0]
        data = {**data, "doubts": [*data.get("doubts", ()), *_doubts_about_lungs(volume, working_spacing(affine))]}
        lungs = find_lungs(volume)
        if not lungs.any():
            return dict(data)
        near_lungs = from_working_axes(ndimage.maximum_filter(lungs, (1, 5, 5))[None], affine)[0]
        lesions, count = ndimage.label((scores[0] < 0.5).cpu().numpy())
        stray = np.ones(count + 1, bool)
        stray[lesions[near_lungs]] = False
        stray[0] = False
        return {**data, "pred": erased(scores, stray[lesions])}
