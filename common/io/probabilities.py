"""Probability maps on their image's grid, in float32: a 4D NIfTI, or for a picture a TIFF with a page a class."""

from pathlib import Path

import numpy as np
from PIL import Image

from common.io.files import PathLike, atomic_path
from common.io.scan import Scan
from common.io.volumes import write_nifti
from common.io.write import check_name, check_on_grid


def probabilities_suffix(scan: Scan) -> str:
    return ".tif" if len(scan.shape) == 2 else ".nii.gz"


def write_probabilities(path: PathLike, probabilities: np.ndarray, scan: Scan) -> None:
    """Write an array of ``(classes, *scan.shape)``. A page's or a volume's index is its class, background first."""
    check_on_grid(probabilities[0], scan)
    probabilities = probabilities.astype(np.float32, copy=False)
    suffix = probabilities_suffix(scan)
    check_name(Path(path), suffix, scan, "probabilities")
    with atomic_path(path) as temporary:
        if suffix == ".tif":
            first, *others = map(Image.fromarray, probabilities)
            first.save(temporary, "TIFF", save_all=True, append_images=others)
        else:
            write_nifti(temporary, probabilities.T if scan.is_clip else np.moveaxis(probabilities, 0, -1), scan)
