"""A picture and its published mask as a case."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from scipy import ndimage

from common.data.layouts.dataset import Case
from common.data.layouts.download import Download
from common.io import read_label, read_scan

# From a mask file, the value to write for each value that it stores.
Coding = Callable[[Download, Path], Mapping[int, int]]

_FAINT = 32  # grey levels: the noise left in a mask that was once a JPEG


def picture_case(
    download: Download, site: str, name: str, image: Path, label: Path, coding: Coding, split: str = ""
) -> Case:
    scan = read_scan(image, "picture")
    mask = read_label(label, scan, coding(download, label))
    # A picture that the reader turned or rescaled is written as read, so that its new label fits it.
    return Case(site, name, scan, mask, original=None if scan.notes else image, split=split)


def with_soft_edges(download: Download, label: Path, values: Mapping[int, int]) -> Mapping[int, int]:
    """``values``, and the greys that resizing left between them, each as its nearest value.

    An area of another grey is no soft edge. It stays unknown, so that ``read_label`` refuses it.
    """
    drawn = read_scan(label, "picture")
    if drawn.header.lossy:  # read_label undoes JPEG noise itself
        return values
    grey, known = drawn.pixels[1], np.array(list(values))
    if grey.max() == 1 and len(values) == 2:
        return {0: values[0], 1: values[255]}
    gaps = np.abs(np.arange(256)[:, None] - known)
    error = gaps.min(axis=1)[grey]
    if not error.any() or grey.max() <= _FAINT or ndimage.minimum_filter(error, 5).max() > _FAINT:
        return values
    detail = f"{np.count_nonzero(error)} pixels"
    download.note(label, "masks whose soft edges were rounded to the nearest value", detail)
    return {int(level): values[known[gaps[level].argmin()]] for level in np.unique(grey)}
