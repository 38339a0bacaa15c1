"""Finding the lungs in a CT, with no network."""

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from common.regions import components, largest_component

# Against the largest pocket of air in the body. Less is bowel gas or a fold of skin.
SMALLEST_LUNG = 0.05
_AIR_TO_TISSUE = (-1000, 100)  # in Hounsfield units
# Gas is the stomach's if its centre lies under all but this share of the largest lung, and it is this large beside it.
_BASE, _LEAST_STOMACH = 0.02, 0.02


def find_lungs(volume: np.ndarray, thinnest: int = 1) -> np.ndarray:
    """The large pockets of air that have the body before and behind them, in working axes.

    Args:
        thinnest: what has fewer voxels than this from front to back, as the couch has, is no part of the body.
    """
    air, solid = _air_and_solid(volume, thinnest)
    return _large_pockets(air, largest_component(solid))


def find_lung_tissue(hounsfield: np.ndarray) -> np.ndarray:
    """The aerated lung in a CT with voxels of about 3 mm. It is stricter than ``find_lungs``, as a volume must be.

    A head rest can join the couch to the body, but not in a slice of the chest. The stomach's gas can touch a lung
    through the thin diaphragm, but lies lower.
    """
    air, solid = _air_and_solid(hounsfield.clip(*_AIR_TO_TISSUE), 3)
    inside = _large_pockets(air, np.stack([largest_component(section) for section in solid]))
    cores, sizes = components(ndimage.binary_erosion(inside))
    if not sizes.size:
        return inside
    heights = np.bincount(cores[cores > 0], np.nonzero(cores)[0])[1:] / sizes
    base = np.quantile(np.nonzero(cores == sizes.argmax() + 1)[0], _BASE)
    is_stomach = (heights < base) & (sizes > _LEAST_STOMACH * sizes.max())
    return inside & ~ndimage.maximum_filter(np.concatenate([[False], is_stomach])[cores], 5)


def _air_and_solid(volume: np.ndarray, thinnest: int) -> tuple[np.ndarray, np.ndarray]:
    air = volume <= threshold_otsu(volume.ravel())
    return air, ndimage.maximum_filter1d(ndimage.minimum_filter1d(~air, thinnest, axis=1), thinnest, axis=1)


def _large_pockets(air: np.ndarray, body: np.ndarray) -> np.ndarray:
    # Not filled holes, as a narrow field of view cuts the lungs open at the sides.
    enclosed = np.maximum.accumulate(body, axis=1) & np.maximum.accumulate(body[:, ::-1], axis=1)[:, ::-1]
    pockets, _ = ndimage.label(air & enclosed)
    sizes = np.bincount(pockets.ravel())
    sizes[0] = 0
    return (sizes > SMALLEST_LUNG * sizes.max())[pockets]
