"""From the network's probabilities to a mask on the input's own grid."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from monai.transforms import Transform
from scipy import ndimage

from common.data.orientation import from_working_axes, to_working_axes
from common.errors import DgsegError
from common.transforms.resize import most_likely_class


class ToSourceMaskd(Transform):
    """Interpolate the probabilities in ``pred`` back to the scan's grid, and take the likeliest class."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        scan, scores = data["scan"], data["pred"]
        if tuple(scores.shape[1:]) != data["working_shape"]:
            raise DgsegError(
                f"The prediction has the shape {tuple(scores.shape[1:])}, but the image was resampled to "
                f"{data['working_shape']}. Remove the preprocessing that crops or pads: it cannot be undone."
            )
        if scan.affine is None:
            return {**data, "pred": most_likely_class(scores, scan.shape)}
        classes = most_likely_class(scores, to_working_axes(scan.pixels, scan.affine).shape[1:])
        return {**data, "pred": from_working_axes(classes[None], scan.affine)[0]}


def largest_component(mask: np.ndarray) -> np.ndarray:
    """The largest face-connected part of a Boolean mask; all of the largest, if several tie."""
    components, count = ndimage.label(mask)
    if count < 2:
        return mask
    sizes = np.bincount(components[mask])
    return (sizes == sizes.max())[components]


class KeepLargestd(Transform):
    """Keep the largest connected part of the mask in ``pred``, for an organ of which there is one."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        return {**data, "pred": data["pred"] * largest_component(data["pred"] > 0)}


class NestClassesd(Transform):
    """Make ``pred`` one solid region of class 1 or more, with one solid region of class 2 inside it."""

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        classes = data["pred"]
        nested = np.zeros_like(classes)
        for box in ndimage.find_objects((classes > 0).view(np.uint8)):
            outer = ndimage.binary_fill_holes(largest_component(classes[box] > 0))
            inner = ndimage.binary_fill_holes(largest_component((classes[box] == 2) & outer))
            nested[box] = outer.astype(np.uint8) + inner
        return {**data, "pred": nested}
