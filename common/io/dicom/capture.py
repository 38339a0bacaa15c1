"""A series of Secondary Captures: pictures of the result, which any viewer can show."""

from __future__ import annotations

import copy
from typing import Any

import highdicom as hd
import numpy as np
from PIL import Image
from pydicom import Dataset

from common.io.caption import caption, stacked, write_on
from common.io.dicom.headers import Frame
from common.io.dicom.identity import derived_uid, series_arguments
from common.io.dicom.patient import copy_patient
from common.io.dicom.seg import frame_reference
from common.io.dicom.series import without_descriptions
from common.io.findings import Findings
from common.io.panels import Panels
from common.io.scan import Scan

_SERIES_NUMBER = 9003
_MOST_IMAGES = 40
_SIDES = (512, 1024)  # the least and the most pixels along the longer side
_OPPOSITE = {"L": "R", "P": "A", "I": "S"}
_DICOM_LETTERS = str.maketrans("IS", "FH")


def make_captures(seg: Dataset, panels: Panels, scan: Scan, findings: Findings) -> list[Dataset]:
    """An image for each marked slice or frame, or for 40 that are spread over them. An empty mask gets one."""
    frames: tuple[Frame, ...] = scan.header.frames
    chosen = panels.spread(_MOST_IMAGES if panels.guide.any() else 1)
    side = int(np.clip(max(panels.guide.shape[1:]), *_SIDES))
    size, letters = panels.size(side), side // 32
    details = [without_descriptions(findings.reason)] if findings.needs_review or not panels.guide.any() else []
    model = f"{seg.ManufacturerModelName} {seg.SoftwareVersions}"
    if (marked := np.count_nonzero(panels.guide.any(axis=(1, 2)))) > len(chosen):
        details.append(f"This series shows {len(chosen)} of the {marked} images that are marked.")
    below = caption(findings, panels.colours, max(size[0], side * 3 // 4), letters, details=[*details, model])
    captures: list[Dataset] = []
    for number, (index, panel) in enumerate(zip(chosen, panels.draw(chosen, size), strict=True), 1):
        frame = frames[panels.stored_order[index]]
        _annotate(panel, frame, panels.directions, letters)
        pixels = np.asarray(stacked(panel, below))
        capture = copy.deepcopy(captures[0]) if captures else _first(seg, pixels, frame, panels.directions, findings)
        capture.PixelData = pixels.tobytes() + b"\0" * (pixels.size % 2)
        capture.SOPInstanceUID = derived_uid(capture.SeriesInstanceUID, number)
        capture.file_meta.MediaStorageSOPInstanceUID = capture.SOPInstanceUID
        capture.InstanceNumber = number
        capture.SourceImageSequence = [frame_reference(frame)]
        captures.append(capture)
    return captures


def _annotate(panel: Image.Image, frame: Frame, directions: str, letters: int) -> None:
    """Say which of the source's images this is, and which way round the patient lies."""
    if frame.count > 1:
        write_on(panel, (6, 4), f"Frame {frame.index + 1}", letters)
    elif directions and isinstance(number := frame.get("InstanceNumber"), int):
        write_on(panel, (6, 4), f"Image {number}", letters)
    if directions:
        left, top = (_OPPOSITE[letter].translate(_DICOM_LETTERS) for letter in directions)
        write_on(panel, (6, panel.height / 2), left, letters, "lm")
        write_on(panel, (panel.width / 2, 4), top, letters, "ma")


def _first(seg: Dataset, pixels: np.ndarray, frame: Frame, directions: str, findings: Findings) -> Dataset:
    uid = derived_uid(seg.SOPInstanceUID, "captures")
    series = series_arguments(
        uid,
        _SERIES_NUMBER,
        "outlines",
        algorithm=(seg.ManufacturerModelName, seg.SoftwareVersions),
        needs_review=findings.needs_review,
    )
    capture: Any = hd.sc.SCImage(
        pixels,
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=tuple(directions.translate(_DICOM_LETTERS)) or ("L", "F"),  # type: ignore[arg-type]
        study_instance_uid=seg.StudyInstanceUID,
        **series,
    )
    copy_patient(capture, frame)
    capture.ImageType, capture.ConversionType = ["DERIVED", "SECONDARY"], "WSD"
    capture.ImageComments = capture.SeriesDescription
    side = frame.get("ImageLaterality") or frame.get("Laterality")
    capture.Laterality = side if side in ("L", "R") else None
    if not directions:  # highdicom wants one, which a photograph does not have.
        capture.PatientOrientation = None
    # Whatever is burned into the source's pixels is in these too. What we add names no patient.
    for keyword in ("BurnedInAnnotation", "LossyImageCompression"):
        if frame.get(keyword) in ("YES", "NO", "00", "01"):
            setattr(capture, keyword, frame.get(keyword))
    return capture
