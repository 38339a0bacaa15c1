"""Label files: stored values become class numbers, once the label is known to belong to its image."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from common.errors import DgsegError
from common.io.files import PathLike, existing, is_dicom
from common.io.formats import VOLUME_FORMATS, file_format
from common.io.grid import MOST_OUTSIDE, describe, regrid, same_grid
from common.io.picture_layers import turn_upright
from common.io.pictures import PictureHeader, open_picture
from common.io.plausibility import lost_header
from common.io.scan import Mask, Scan
from common.io.text_headers import names_segments
from common.io.volumes import NiftiHeader, read_volume

_JPEG_NOISE = 32  # grey levels; ringing exceeds it only in thin lines along edges
_ROUNDING = 0.05  # labels stored with a scale factor miss whole numbers by less


def has_named_segments(path: Path) -> bool:
    """Whether a label is DICOM, a folder that holds it, or 3D Slicer's. Their numbers mean nothing."""
    return path.is_dir() or is_dicom(path) or (file_format(path) == "nrrd" and names_segments(path))


def read_label(path: PathLike, image: Scan, values: Mapping[int, int]) -> Mask:
    """The label of ``image``, on the label's own grid. ``values`` maps stored values to class numbers."""
    path = existing(path)
    if has_named_segments(path):
        raise DgsegError(
            f"{path} is DICOM, a folder or a segmentation of 3D Slicer, whose segments go by name and not by value. "
            "Read it with a task's read_label, or save it as NIfTI, or as PNG for a picture."
        )
    if (file_format(path) in VOLUME_FORMATS) != (image.affine is not None):
        wanted = "a picture, such as PNG" if image.affine is None else "NIfTI, NRRD or MetaImage"
        raise DgsegError(f"{path} cannot be the label of {image.name}. Save it as {wanted}.")
    if image.affine is None:
        return _picture_label(path, image, values)
    label = read_volume(path)
    return placed(_to_classes(label.pixels[0], values, path), label, image)


def stored_values(path: PathLike) -> set[int]:
    """The values that a label file holds, before it is known what they mean. A JPEG can only be black and white."""
    path = existing(path)
    if has_named_segments(path):
        raise DgsegError(
            f"{path} has named segments, whose numbers mean nothing. Say which names to learn, as in --classes "
            "liver,tumour; or --classes liver=1+2,tumour=2 if one lies within the other."
        )
    if file_format(path) in VOLUME_FORMATS:
        stored = read_volume(path).pixels
    else:
        picture, header = open_picture(path)
        stored = _grey_levels(picture, header, path)
        if header.lossy:
            return {0, 255}
    marked = np.unique(stored[stored != 0])
    if not np.allclose(marked, np.rint(marked), rtol=0, atol=_ROUNDING):
        raise DgsegError(f"{path} holds values that are not whole numbers. Save class numbers, not probabilities.")
    return {0, *np.rint(marked).astype(int).tolist()}


def _to_classes(stored: np.ndarray, values: Mapping[int, int], path: Path) -> np.ndarray:
    classes = np.zeros_like(stored, np.uint8)
    unknown: set[float] = set()
    slabs = 1 + stored.size // 2**22  # bounds the temporaries of a large CT
    for source, target in zip(*(np.array_split(a, slabs, axis=-1) for a in (stored, classes)), strict=True):
        known = np.zeros_like(source, bool)
        for value, number in values.items():
            match = (source > value - _ROUNDING) & (source < value + _ROUNDING)
            np.copyto(target, np.uint8(number), where=match)
            known |= match
        if not known.all():
            unknown.update(np.unique(source[~known])[:7].tolist())
    if unknown:
        raise _unknown_values(sorted(unknown), values, path)
    return classes


def _unknown_values(found: list[float], values: Mapping[int, int], path: Path) -> DgsegError:
    listed = ", ".join(f"{value:g}" for value in found[:6]) + (" and more" if len(found) > 6 else "")
    return DgsegError(
        f"{path} holds the label value {listed}, but only {', '.join(map(str, sorted(values)))} are known. "
        "Correct the label, or add the value to the bundle's label values."
    )


def placed(classes: np.ndarray, label: Scan, image: Scan) -> Mask:
    """The label with the affine to trust, unless its header shows that it cannot be aligned."""
    assert label.affine is not None and image.affine is not None
    if same_grid(label.shape, label.affine, image.shape, image.affine):
        return Mask(classes, label.affine)
    # A label drawn in an ITK viewer inherits the qform of an image whose two forms disagree.
    qform = image.header.qform if isinstance(image.header, NiftiHeader) else None
    if qform is not None and same_grid(label.shape, label.affine, image.shape, qform):
        return Mask(classes, image.affine)
    for lost, other in ((label, image), (image, label)):
        if lost_header(lost, other):
            raise DgsegError(
                f"{label.name} is not on the grid of {image.name}, and {lost.name} seems to have lost its "
                "position in the patient. Save both with the same header."
            )
    marked = classes > 0 if classes.any() else np.ones_like(classes, bool)
    covered = regrid(Mask(np.ones(image.shape, np.uint8), image.affine), label.shape, label.affine).classes
    outside = 1 - np.count_nonzero(covered[marked]) / np.count_nonzero(marked)
    if outside == 1 or (outside > MOST_OUTSIDE and classes.any()):
        raise DgsegError(
            f"{outside:.0%} of {label.name} lies outside {image.name}. "
            "Check that it is this image's label and that it kept its header."
        )
    return Mask(classes, label.affine)


def _picture_label(path: Path, image: Scan, values: Mapping[int, int]) -> Mask:
    picture, header = open_picture(path)
    stored = _grey_levels(picture, header, path)
    if picture.mode == "1" and 1 not in values:
        stored = stored * 255
    if header.lossy:
        stored = _snapped(stored, values, path)
    classes = _to_classes(stored, values, path)

    turn = image.header.orientation if isinstance(image.header, PictureHeader) else 1
    if turn != 1 and header.orientation == 1:
        # Only a quarter turn of an oblong picture shows which way up the label was drawn.
        if turn < 5 or image.shape[0] == image.shape[1]:
            raise DgsegError(
                f"{image.name} has an EXIF orientation and {path} has none, so the label may have been drawn "
                "either way up. Save both upright, without the tag."
            )
        if classes.shape == image.shape[::-1]:
            classes = turn_upright(classes, turn)
    if classes.shape != image.shape:
        raise DgsegError(
            f"{path} is {describe(classes.shape)} but {image.name} is {describe(image.shape)} "
            "(rows by columns). Save the label at the size of its picture."
        )
    return Mask(classes)


def _grey_levels(picture: Image.Image, header: PictureHeader, path: Path) -> np.ndarray:
    """One stored value a pixel."""
    if picture.mode.startswith(("L", "I", "F", "1")) and len(picture.getbands()) == 1:
        return np.asarray(picture, np.uint8 if picture.mode == "1" else None)
    rgba = np.asarray(picture.convert("RGBA"))
    colour, alpha = rgba[..., :3], rgba[..., 3]
    if np.ptp(alpha) and (colour == colour[0, 0]).all():
        raise DgsegError(f"{path} is drawn in transparency alone. Save it as grey levels.")
    if np.ptp(colour, axis=2).max() <= (_JPEG_NOISE if header.lossy else 0):
        return colour[..., 1]
    # Labelling tools store class numbers under a palette whose first colour is black.
    if picture.mode == "P" and not any((picture.getpalette() or [])[:3]):
        return np.asarray(picture)
    raise DgsegError(f"{path} is in colour, which does not say what class a pixel is. Save it as grey levels.")


def _snapped(stored: np.ndarray, values: Mapping[int, int], path: Path) -> np.ndarray:
    """Undo JPEG noise by taking the nearest known value, among those that noise cannot confuse."""
    from scipy import ndimage

    known = np.array(sorted(values))
    levels = known[np.r_[True, np.diff(known) > _JPEG_NOISE]]
    if len(levels) < len(known) and 0 < stored.max() <= _JPEG_NOISE:
        raise DgsegError(f"{path} is a JPEG of small class numbers, which JPEG destroys. Export it as PNG.")
    snapped = levels[np.digitize(stored, (levels[1:] + levels[:-1]) / 2)]
    # Noise is thin or changes sign; an area that stays far from its level is another value.
    error = stored - snapped
    for far in (error > _JPEG_NOISE, error < -_JPEG_NOISE):
        area = ndimage.binary_erosion(far, np.ones((5, 5), bool))
        if area.any():
            raise _unknown_values([float(np.median(stored[area]))], values, path)
    return snapped
