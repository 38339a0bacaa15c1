"""A file of named segments, or the one in a study's folder, as the label of an image."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from common.errors import DgsegError
from common.io.files import reading
from common.io.formats import file_format
from common.io.grid import pad_to_cover, regrid
from common.io.labels import placed
from common.io.scan import Mask, Scan
from common.io.segments.classes import to_classes
from common.io.segments.drawing import Drawing
from common.io.segments.label_file import LabelFile, open_label
from common.io.segments.names import Vocabulary
from common.io.segments.rtstruct import read_rtstruct
from common.io.segments.seg import read_seg
from common.io.segments.study import is_drawn_on, labels_of


def read_segments(path: Path, image: Scan, vocabulary: Vocabulary) -> Mask:
    """The label's classes. They are on the image's grid, unless the label's voxels are of another size or angle."""
    if image.is_clip:
        raise DgsegError(f"{image.name} is a clip. Save each labelled frame as a picture.")
    if file_format(path) == "nrrd":
        from common.io.segments.slicer import read_slicer

        with reading(path, "a segmentation of 3D Slicer"):
            return _as_label(read_slicer(path, image), image, vocabulary)
    first, *others = labels_of(path, image, vocabulary)
    mask = _read_dicom(first, image, vocabulary)
    for other in others:
        pair = (mask, _read_dicom(other, image, vocabulary))
        one, another = (regrid(each, image.shape, image.affine).classes for each in pair)
        if not np.array_equal(one, another):
            raise DgsegError(
                f"{first.path} and {other.path} are both labels of this image, and they differ. Remove one, or copy "
                "the right one to labels/ under the case's name."
            )
    return mask


def _read_dicom(label: LabelFile, image: Scan, vocabulary: Vocabulary) -> Mask:
    with reading(label.path, "a DICOM SEG or RTSTRUCT"):
        dataset = open_label(label.path)
        read = read_seg if dataset.Modality == "SEG" else read_rtstruct
        mask = _as_label(read(label.path, dataset, image), image, vocabulary)
    notes = []
    if label.is_uncorrected:
        notes.append("It is dgseg's own result, uncorrected, so a score against it says nothing of that model.")
    if image.affine is not None and label.series and not is_drawn_on(label, image):
        notes.append("It was drawn on another series, and is placed by their shared frame of reference.")
    return replace(mask, notes=(*notes, *mask.notes))


def _as_label(drawing: Drawing, image: Scan, vocabulary: Vocabulary) -> Mask:
    mask = to_classes(drawing, vocabulary)
    if mask.affine is None or image.affine is None:
        return mask
    if not mask.classes.any():  # Programs give an empty segmentation any grid.
        return Mask(np.zeros(image.shape, np.uint8), image.affine, mask.notes)
    steps = np.abs(np.linalg.solve(image.affine, mask.affine)[:3, :3])
    has_same_voxels = np.allclose(np.sort(steps, axis=0), [[0], [0], [1]], atol=1e-3)
    whole = pad_to_cover(mask, image.shape, image.affine) if has_same_voxels else mask
    whole = placed(whole.classes, Scan(whole.classes[None], whole.affine, str(drawing.path)), image)
    return replace(regrid(whole, image.shape, image.affine) if has_same_voxels else whole, notes=mask.notes)
