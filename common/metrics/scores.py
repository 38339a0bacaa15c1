"""One prediction scored against its label."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from nibabel.orientations import io_orientation

from common.errors import DgsegError
from common.metrics.distances import surface_distances
from common.regions import extent, select

_EMPTY = {(False, False): "", (True, False): "prediction", (False, True): "label", (True, True): "both"}


def score_case(
    prediction: np.ndarray,
    label: np.ndarray,
    *,
    structures: Mapping[str, Sequence[int]],
    affine: np.ndarray | None,
    one_way_asd: bool = False,
    gland_slices: bool = False,
    distances: bool = True,
) -> list[dict[str, Any]]:
    """One row of scores for each structure.

    Dice, IoU, precision and recall are 1 when both masks are empty and 0 when only one is, so a
    miss lowers every overlap mean. ASD and HD95 are NaN when either mask is empty.

    Args:
        prediction: class numbers on the label's grid.
        label: class numbers, 2D or 3D.
        structures: the classes that make up each structure, as ``{"disc": [1, 2], "cup": [2]}``.
        affine: voxel index to RAS millimetres for a volume; None for a picture, scored in pixels.
        one_way_asd: measure ASD from prediction to label only, as the DCAC paper does.
        gland_slices: add ``dice_gland_slices``, the Dice within the range of axial slices that
            holds the label (NaN for an empty label).
        distances: False leaves ASD and HD95 NaN, to save their time.
    """
    _check(prediction, label, affine, gland_slices)
    rows = []
    for structure, classes in structures.items():
        predicted, true = select(prediction, classes), select(label, classes)
        tp, fp, fn = overlap_counts(predicted, true)
        tn = label.size - tp - fp - fn
        overlap = overlap_scores(tp, fp, fn)
        background = overlap_scores(tn, fn, fp)
        empty = _EMPTY[tp + fp == 0, tp + fn == 0]
        asd = hd95 = math.nan
        if distances and not empty:
            asd, hd95 = surface_distances(predicted, true, affine, one_way_asd=one_way_asd)
        row = {
            "structure": structure,
            **overlap,
            "accuracy": (overlap["recall"] + background["recall"]) / 2,
            "asd": asd,
            "hd95": hd95,
            "unit": "px" if affine is None else "mm",
            "empty": empty,
            "tp": tp,
            "fp": fp,
            "fn": fn,
            "tn": tn,
        }
        if gland_slices and affine is not None:
            row["dice_gland_slices"] = _dice_in_labelled_slices(predicted, true, affine)
        rows.append(row)
    return rows


def overlap_scores(tp: int, fp: int, fn: int) -> dict[str, float]:
    """Dice, IoU, precision and recall from counts, under the rule for empty masks."""
    if tp == 0:
        return dict.fromkeys(("dice", "iou", "precision", "recall"), float(fp == fn == 0))
    return {
        "dice": 2 * tp / (2 * tp + fp + fn),
        "iou": tp / (tp + fp + fn),
        "precision": tp / (tp + fp),
        "recall": tp / (tp + fn),
    }


def overlap_counts(predicted: np.ndarray, true: np.ndarray) -> tuple[int, int, int]:
    tp = int(np.count_nonzero(predicted & true))
    return tp, int(np.count_nonzero(predicted)) - tp, int(np.count_nonzero(true)) - tp


def _dice_in_labelled_slices(predicted: np.ndarray, true: np.ndarray, affine: np.ndarray) -> float:
    if not true.any():
        return math.nan
    axial = list(io_orientation(affine)[:, 0]).index(2)
    slices = (slice(None),) * axial + (extent(true, axial),)
    return overlap_scores(*overlap_counts(predicted[slices], true[slices]))["dice"]


def _check(prediction: np.ndarray, label: np.ndarray, affine: np.ndarray | None, gland_slices: bool) -> None:
    if prediction.shape != label.shape:
        raise DgsegError(
            f"The prediction has shape {prediction.shape} and the label {label.shape}. "
            "Score a prediction on its label's own grid."
        )
    if label.ndim != (2 if affine is None else 3):
        raise DgsegError(
            f"Masks of shape {label.shape} cannot be scored {'without' if affine is None else 'with'} an "
            "affine. Give 2D masks without one or 3D masks with one, and no channel axis."
        )
    if prediction.dtype.kind not in "biu" or label.dtype.kind not in "biu":
        raise DgsegError(
            f"The prediction is {prediction.dtype} and the label {label.dtype}. "
            "Give integer class numbers, not probabilities."
        )
    if gland_slices and affine is None:
        raise DgsegError("gland_slices needs a volume with its affine. Turn it off for pictures.")
