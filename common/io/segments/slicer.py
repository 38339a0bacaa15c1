"""3D Slicer's .seg.nrrd: a label map, or several as layers, whose header names the segments."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from nibabel.affines import from_matvec
from pydicom.sr.coding import Code

from common.errors import DgsegError
from common.io.grid import LPS_TO_RAS, MAX_VOXELS, describe
from common.io.pictures import PictureHeader
from common.io.scan import Scan
from common.io.segments.drawing import Drawing, Segment
from common.io.volumes import itk_reader

# After the terminology's name and the category comes the type, as scheme, value and meaning.
_TYPE = re.compile(r"TerminologyEntry:[^~|]*~[^~|]*~([^~|^]+)\^([^~|^]+)\^([^~|]*)")


def read_slicer(path: Path, image: Scan) -> Drawing:
    reader = itk_reader(path)
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    size, count = reader.GetSize(), reader.GetNumberOfComponents()
    if len(size) != 3 or any(
        "Fractional" in fields.get(f"Segmentation_{word}Representation", "") for word in ("Master", "Source")
    ):
        raise DgsegError(
            f"{path} is a sequence or a fractional label map. Save it from Slicer as one binary label map."
        )
    if np.prod([*size, count], dtype=float) > MAX_VOXELS:
        raise DgsegError(f"{path} is {describe([*size, count])}, over the limit of {MAX_VOXELS:,} voxels. Crop it.")
    layers = sitk.GetArrayFromImage(reader.Execute()).reshape(*size[::-1], count).T
    axes = np.reshape(reader.GetDirection(), (3, 3)) * reader.GetSpacing()
    affine = None if image.affine is None else LPS_TO_RAS @ from_matvec(axes, reader.GetOrigin())
    if affine is None:
        offset = fields.get("Segmentation_ReferenceImageExtentOffset", "0 0 0")
        layers = _on_picture(layers, axes, [int(number) for number in offset.split()], image, path)

    segments, unnamed = [], layers != 0
    for number in sorted(int(found[1]) for key in fields if (found := re.fullmatch(r"Segment(\d+)_Name", key))):
        key = f"Segment{number}_"
        # Before Slicer 4.11, each segment had a layer to itself, and the header gave neither that nor a value.
        value = int(fields[key + "LabelValue"]) if key + "LabelValue" in fields else None
        layer = int(fields.get(key + "Layer", number if value is None and count > 1 else 0))
        segments.append(_segment(fields[key + "Name"], fields.get(key + "Tags", ""), layers[layer], value))
        unnamed[layer] &= ~segments[-1].region()
    if unnamed.any():
        raise DgsegError(
            f"{path} holds the value {layers[unnamed][0]}, which its header gives to no segment. Save it from Slicer "
            "again, or as NIfTI with the bundle's label values."
        )
    return Drawing(path, segments, layers.shape[1:], affine)


def _segment(name: str, tags: str, layer: np.ndarray, value: int | None) -> Segment:
    def region() -> np.ndarray:
        return layer > 0 if value is None else layer == value

    stated = _TYPE.search(tags)
    return Segment(name, Code(stated[2], stated[1], stated[3]) if stated else None, region, lambda: not region().any())


def _on_picture(layers: np.ndarray, axes: np.ndarray, offset: list[int], image: Scan, path: Path) -> np.ndarray:
    """As (layer, row, column). Slicer opens a picture as one slice, and may save only the part that is marked."""
    if isinstance(image.header, PictureHeader) and image.header.orientation != 1:
        raise DgsegError(
            f"{image.name} has an EXIF orientation, so {path} may have been drawn either way up. Save the picture "
            "upright, without the tag, and draw on that."
        )
    whole = np.zeros((len(layers), *image.shape), layers.dtype)
    if layers[0].size == 1 and not layers.any():  # An empty segmentation is saved as one voxel.
        return whole
    (left, top, _), (columns, rows, depth) = offset, layers.shape[1:]
    place = whole[:, top : top + rows, left : left + columns]
    is_upright = np.array_equal(np.sign(axes[:2, :2].round(6)), np.eye(2))
    if (
        depth > 1
        or not is_upright
        or place.shape[1:] != (rows, columns)
        or (place.size < whole.size and not any(offset))
    ):
        raise DgsegError(
            f"{path} is not on the grid of {image.name}, which is {describe(image.shape)} (rows by columns). Save it "
            "from Slicer with that picture as its source, and uncropped."
        )
    place[...] = layers[..., 0].swapaxes(1, 2)
    return whole
