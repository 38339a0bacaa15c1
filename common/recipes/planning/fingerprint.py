"""The few numbers about each case from which a plan follows."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage
from tqdm import tqdm

from common import io
from common.data import Case, Task
from common.data.cases import refuse
from common.data.orientation import to_working_axes, working_spacing
from common.data.survey import READERS
from common.engines.prediction.plausibility import cut_structures
from common.errors import DgsegError
from common.regions import components, extent, largest_component, select
from common.transforms.lungs import find_lungs

Fingerprint = dict[str, Any]
"""Plain JSON. Lengths are millimetres along the working axes, or pixels.

``shape``, ``spacing``: of the image. ``structures``: for each that the label shows, its ``size``, its ``centre`` as
shares of the image's sides, whether it ``is_one_piece`` and whether it ``is_cut`` by the image's edge. If the label is
not empty, of all that it marks: ``extent``, ``thickness`` and ``is_one_piece``. Of a picture, ``is_grey`` and
``has_aperture``. Of a CT, the ``window`` of values in and around the label, and whether that lies ``in_lungs``.
"""

# The share of a region that its largest part holds, if the rest is only specks.
_ONE_PIECE = 0.9
_GREY_SPREAD = 8
# Air is under -900 HU, fat near -100, and diseased lung between.
_DENSEST_LUNG = -300


def case_key(case: Case) -> str:
    """What stands for a case in a stored fingerprint, which must not name it."""
    return hashlib.sha256(f"{case['site']}/{case['case']}".encode(errors="backslashreplace")).hexdigest()[:16]


def fingerprints(cases: Sequence[Case], task: Task, folder: Path) -> dict[str, Fingerprint]:
    def attempt(case: Case) -> Fingerprint | str:
        try:
            return _fingerprint(*task.read_case(case), task)
        except DgsegError as error:
            return str(error)

    with ThreadPoolExecutor(READERS) as pool:
        results = list(tqdm(pool.map(attempt, cases), "Looking", len(cases), unit="case", leave=False, disable=None))
    refuse([result for result in results if isinstance(result, str)], folder)
    return {case_key(case): result for case, result in zip(cases, results, strict=True) if not isinstance(result, str)}


def _rounded(values: Any) -> Any:
    return np.round(np.asarray(values, float), 4).tolist()


def _fingerprint(scan: io.Scan, classes: np.ndarray, task: Task) -> Fingerprint:
    if scan.is_clip:
        raise DgsegError(f"{scan.name} is a clip. Save each labelled frame as a picture.")
    cut = cut_structures(classes, scan, task, task.structures)
    image, spacing = scan.pixels, np.ones(2)
    if scan.affine is not None:
        image, classes = to_working_axes(image, scan.affine), to_working_axes(classes[None], scan.affine)[0]
        spacing = np.array(working_spacing(scan.affine))
    found: Fingerprint = {"shape": list(classes.shape), "spacing": spacing.tolist(), "structures": {}}
    if task.kind == "picture":
        found |= _colours(scan)
    if not (marked := classes > 0).any():
        return found
    box = tuple(extent(marked, axis) for axis in range(marked.ndim))
    main = largest_component(marked[box], corners=True)
    # However small, a structure that lies apart would be lost if only the largest piece were kept.
    is_joined = True
    for name, members in task.structures.items():
        if (region := select(classes[box], members)).any():
            is_joined &= bool(2 * np.count_nonzero(region & main) > np.count_nonzero(region))
            centre = (np.array(ndimage.center_of_mass(region)) + [span.start for span in box]) / classes.shape
            found["structures"][name] = {
                "size": _rounded(np.count_nonzero(region) * spacing.prod()),
                "centre": _rounded(centre),
                "is_one_piece": _is_one_piece(region),
                "is_cut": name in cut,
            }
    found |= {
        "extent": _rounded(marked[box].shape * spacing),
        "thickness": _rounded(_thickness(marked[box]) * spacing[-2:].mean()),
        "is_one_piece": is_joined and _is_one_piece(marked[box]),
    }
    return found | (_densities(image[0], marked, spacing) if task.kind == "ct" else {})


def _is_one_piece(region: np.ndarray) -> bool:
    _, sizes = components(region, corners=True)
    return bool(sizes.max() >= _ONE_PIECE * sizes.sum())


def _thickness(region: np.ndarray) -> float:
    """Four times the area over the outline, slice by slice: a disc's diameter, or twice the width of a line."""
    padded = np.pad(region, [(0, 0)] * (region.ndim - 2) + [(1, 1)] * 2)
    steps = sum(np.count_nonzero(np.diff(padded, axis=axis)) for axis in (-2, -1))
    # Steps along the axes are 4 / pi times as long as the curve that they follow.
    return 4 * np.count_nonzero(region) / (steps * np.pi / 4)


def _colours(scan: io.Scan) -> Fingerprint:
    is_grey = bool(np.ptp(scan.pixels[:, ::8, ::8], axis=0).mean() < _GREY_SPREAD)
    live = None if is_grey else scan.live_picture
    return {"is_grey": is_grey, "has_aperture": bool(live and not live.coarse[[0, 0, -1, -1], [0, -1, 0, -1]].any())}


def _densities(volume: np.ndarray, marked: np.ndarray, spacing: np.ndarray) -> Fingerprint:
    steps = tuple(
        slice(None, None, max(round(wanted / size), 1)) for wanted, size in zip((5, 2, 2), spacing, strict=True)
    )
    # Where so coarse a grid misses the label, it is small, and its own slices are few.
    if not marked[steps].any():
        steps = (extent(marked, 0), slice(None), slice(None))
    volume, marked = np.maximum(volume[steps], -1024), marked[steps]
    around = volume[ndimage.maximum_filter(marked, (1, 9, 9))]
    near_lungs = ndimage.maximum_filter(find_lungs(volume), (1, 5, 5))
    lesions, _ = ndimage.label(marked)
    touching = np.isin(lesions[marked], lesions[near_lungs]).mean()
    in_lungs = touching > _ONE_PIECE and np.percentile(around, 25) < _DENSEST_LUNG
    # A rib or a bubble beside the label need not widen the window.
    ranges = np.array([np.percentile(volume[marked], (0.5, 99.5)), np.percentile(around, (3, 97))])
    return {"window": _rounded([ranges.min(), ranges.max()]), "in_lungs": bool(in_lungs)}
