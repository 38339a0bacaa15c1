"""MIDRC-RICORD-1a: chest CT as DICOM, with lesions as polygons in an MD.ai export."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from nibabel.affines import apply_affine
from skimage.draw import polygon

from common.data.layouts.dataset import Case
from common.data.layouts.download import Download
from common.errors import DgsegError
from common.io import Mask, Scan, read_scan
from common.io.files import reading
from common.io.grid import LPS_TO_RAS

_PATIENT = re.compile(r"MIDRC-RICORD-1A-(?P<site>\w+)-\d+")
_LESION_PREFIX = "Infectious"
_OFF_GRID = 0.25  # voxels by which a slice's pixel may miss the volume's, as positions are rounded


class _Outline(NamedTuple):
    instance: str
    vertices: np.ndarray  # (column, row) pairs


def ricord(download: Download) -> Iterator[Case]:
    """Every series with a polygon on it. Its label is the union of all readers' lesion polygons."""
    folders = _series_folders(download)
    if not folders:
        return
    export = _find_export(download)
    lesions = _read_lesions(download, export)
    found, series_of_patient = set(), Counter[str]()
    for folder, files in folders.items():
        download.take(*files)
        headers = [_header(file) for file in files]
        uids = {header.get("SeriesInstanceUID") for header in headers}
        found |= uids
        if uids.isdisjoint(lesions):
            download.note(folder, "series left out as not annotated")
            continue
        try:
            if len(uids) > 1:
                raise DgsegError(f"{folder} holds several series. Give each a folder of its own.")
            scan = read_scan(folder, "ct")
            mask = _fill(lesions[uids.pop()], {header.SOPInstanceUID: header for header in headers}, scan)
        except DgsegError as error:
            # One series with a gap should not cost the user the other hundred.
            download.note(folder, "annotated series left out as unusable", str(error))
            continue
        patient = folder.parents[1].name
        series_of_patient[patient] += 1
        name = f"{patient}_{series_of_patient[patient]}"
        yield Case(_PATIENT.sub(r"\g<site>", patient), name, scan, mask, original=folder, patient=patient)
    for uid in sorted(lesions.keys() - found):
        download.note(export, "annotated series missing from the download", uid)


def _series_folders(download: Download) -> dict[Path, list[Path]]:
    folders = defaultdict(list)
    for file in download.files:
        above = file.relative_to(download.root).parts[:-1]
        if file.suffix.lower() == ".dcm" and len(above) >= 3 and _PATIENT.fullmatch(above[-3]):
            folders[file.parent].append(file)
    return folders


def _header(file: Path) -> Any:
    import pydicom  # slow to import, and no other layout needs it

    with reading(file, "DICOM"):
        return pydicom.dcmread(file, stop_before_pixels=True)


def _find_export(download: Download) -> Path:
    exports = [file for file in download.files if file.suffix.lower() == ".json"]
    if len(exports) != 1:
        raise DgsegError(
            f"{download.root} holds {len(exports)} JSON files. "
            "Put RICORD's MD.ai annotation file in it, and no other JSON."
        )
    download.take(*exports)
    return exports[0]


def _read_lesions(download: Download, export: Path) -> dict[str, list[_Outline]]:
    """Lesion outlines by series. A series that has only other findings outlined gets an empty list."""
    lesions: dict[str, list[_Outline]] = {}
    with reading(export, "an MD.ai annotation export"):
        project = json.loads(export.read_bytes())
        names = {label["id"]: label["name"] for group in project["labelGroups"] for label in group["labels"]}
        for annotation in (entry for dataset in project["datasets"] for entry in dataset["annotations"]):
            name = names[annotation["labelId"]]
            vertices = (annotation.get("data") or {}).get("vertices") or []
            if len(vertices) < 3:
                download.note(export, "annotations left out as not polygons", name)
                continue
            outlines = lesions.setdefault(annotation["SeriesInstanceUID"], [])
            if name.startswith(_LESION_PREFIX):
                points = np.array(vertices, float).reshape(len(vertices), 2)
                outlines.append(_Outline(annotation["SOPInstanceUID"], points))
            else:
                download.note(export, "polygons left out as other findings", name)
    return lesions


def _fill(outlines: Sequence[_Outline], headers: Mapping[str, Any], scan: Scan) -> Mask:
    """Pixels reach the volume through patient space, so its order of axes and slices does not matter."""
    assert scan.affine is not None
    classes = np.zeros(scan.shape, np.uint8)
    ras_to_voxel = np.linalg.inv(scan.affine)
    for instance, vertices in outlines:
        if instance not in headers:
            raise DgsegError(f"{scan.name} lacks the annotated slice {instance}. Download the series again.")
        header = headers[instance]
        rows, columns = polygon(vertices[:, 1], vertices[:, 0], (header.Rows, header.Columns))
        along_row, down_column = np.array(header.ImageOrientationPatient, float).reshape(2, 3)
        row_step, column_step = map(float, header.PixelSpacing)
        lps = np.outer(rows, row_step * down_column) + np.outer(columns, column_step * along_row)
        exact = apply_affine(ras_to_voxel @ LPS_TO_RAS, lps + np.array(header.ImagePositionPatient, float))
        voxels = np.rint(exact).astype(int)
        if (np.abs(exact - voxels) > _OFF_GRID).any() or ((voxels < 0) | (voxels >= scan.shape)).any():
            raise DgsegError(f"{scan.name} has an annotated slice, {instance}, that is off its volume's grid.")
        classes[tuple(voxels.T)] = 1
    return Mask(classes, scan.affine)
