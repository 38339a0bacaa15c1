"""From the network's probabilities to a mask on the input's own grid."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from scipy import ndimage
from torch import Tensor

from common.errors import DgsegError
from common.regions import largest_component
from common.transforms.grids import GridChange, plain
from common.transforms.monai_label import for_writer


def erased(scores: Tensor, region: np.ndarray) -> Tensor:
    """The probabilities, with nothing but background in ``region``."""
    scores = scores.masked_fill(torch.from_numpy(region).to(scores.device), 0)
    scores[0] = 1 - scores[1:].sum(dim=0)
    return scores


class ToSourceMaskd(Transform):
    """Interpolate the probabilities in ``pred`` back to the scan's grid, and take the likeliest class.

    If the data has the key ``probabilities``, they are put there as well, on the scan's grid.
    """

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image, scores = data["image"], plain(data["pred"])
        if scores.shape[1:] != image.shape[1:]:
            raise DgsegError(
                f"The prediction has the shape {tuple(scores.shape[1:])}, but the preprocessed image has "
                f"{tuple(image.shape[1:])}. Use an inferer and postprocessing that keep the image's size."
            )
        change = GridChange.to_scan(image, data["scan"])
        kept = {"probabilities": change.probabilities(scores)} if "probabilities" in data else {}
        return for_writer({**data, **kept, "pred": change.classes(scores)})


class KeepLargestd(Transform):
    """Keep the largest connected part of the mask in ``pred``, for an organ of which there is one."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {**data, "pred": data["pred"] * largest_component(data["pred"] > 0)}


class NestClassesd(Transform):
    """Make ``pred`` one solid region of class 1 or more, with one solid region of class 2 inside it."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        classes = data["pred"]
        if classes.max() > 2:
            raise DgsegError("NestClassesd knows two classes, and this task has more. Take it out of postprocessing.")
        nested = np.zeros_like(classes)
        for box in ndimage.find_objects((classes > 0).view(np.uint8)):
            outer = ndimage.binary_fill_holes(largest_component(classes[box] > 0))
            inner = ndimage.binary_fill_holes(largest_component((classes[box] == 2) & outer))
            nested[box] = outer.astype(np.uint8) + inner
        return {**data, "pred": nested}
