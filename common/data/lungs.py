"""Finding the lungs in a CT, with no network."""

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from common.regions import largest_component

# Against the largest pocket of air in the body. Less is bowel gas or a fold of skin.
SMALLEST_LUNG = 0.05


def find_lungs(volume: np.ndarray, thinnest: int = 1) -> np.ndarray:
    """The large pockets of air that have the body before and behind them, in working axes.

    Args:
        thinnest: what has fewer voxels than this from front to back, as the couch has, is no part of the body.
    """
    air = volume <= threshold_otsu(volume.ravel())
    solid = ndimage.maximum_filter1d(ndimage.minimum_filter1d(~air, thinnest, axis=1), thinnest, axis=1)
    body = largest_component(solid)
    # Not filled holes, as a narrow field of view cuts the lungs open at the sides.
    enclosed = np.maximum.accumulate(body, axis=1) & np.maximum.accumulate(body[:, ::-1], axis=1)[:, ::-1]
    pockets, _ = ndimage.label(air & enclosed)
    sizes = np.bincount(pockets.ravel())
    sizes[0] = 0
    return (sizes > SMALLEST_LUNG * sizes.max())[pockets]
