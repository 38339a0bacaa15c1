"""The RT Structure Set that goes with a DICOM SEG, for planning systems."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import highdicom as hd
import numpy as np
from nibabel.affines import apply_affine
from pydicom import Dataset
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.uid import ImplicitVRLittleEndian, RTStructureSetStorage

from common.io.description import Descriptions, colour_of
from common.io.dicom.codes import private_scheme
from common.io.dicom.identity import derived_uid, series_arguments
from common.io.dicom.patient import copy_patient
from common.io.dicom.seg import frame_reference
from common.io.findings import RESEARCH_ONLY, REVIEW, Findings
from common.io.grid import LPS_TO_RAS
from common.io.polygons import trace
from common.io.scan import Scan
from common.io.segments.label_file import checksum

_SERIES_NUMBER = 9004
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # Retired, but it is what planning systems write and expect here.


def make_rtstruct(
    seg: Dataset,
    classes: np.ndarray,
    scan: Scan,
    *,
    structures: Mapping[str, Sequence[int]],
    findings: Findings,
    descriptions: Descriptions,
) -> Dataset:
    """An ROI for each of the SEG's segments, which encloses exactly the same voxels."""
    uid = derived_uid(seg.SOPInstanceUID, "structure set")
    series = series_arguments(
        uid,
        _SERIES_NUMBER,
        "contours",
        algorithm=(seg.ManufacturerModelName, seg.SoftwareVersions),
        needs_review=findings.needs_review,
    )
    rtstruct = hd.SOPClass(
        study_instance_uid=seg.StudyInstanceUID,
        sop_class_uid=RTStructureSetStorage,
        modality="RTSTRUCT",
        transfer_syntax_uid=ImplicitVRLittleEndian,  # The explicit one limits a contour to 64 kB.
        coding_schemes=[private_scheme()],
        **series,
    )
    copy_patient(rtstruct, scan.header.frames[0])
    rtstruct.update(
        _item(
            StructureSetLabel=f"{REVIEW} research" if findings.needs_review else RESEARCH_ONLY,  # 16 letters
            StructureSetName=rtstruct.SeriesDescription,
            StructureSetDate=seg.ContentDate,
            StructureSetTime=seg.ContentTime,
            ApprovalStatus="UNAPPROVED",
            OperatorsName=None,
            FrameOfReferenceUID=seg.FrameOfReferenceUID,
            PositionReferenceIndicator=None,
            ReferencedFrameOfReferenceSequence=[_frame_of_reference(seg, scan)],
            ROIContourSequence=[
                _roi_contour(classes, scan, members, number, colour_of(name, number - 1, descriptions))
                for number, (name, members) in enumerate(structures.items(), 1)
            ],
            RTROIObservationsSequence=[_observation(segment, descriptions) for segment in seg.SegmentSequence],
        )
    )
    as_written = checksum(rtstruct)
    rtstruct.StructureSetROISequence = [
        _item(
            ROINumber=segment.SegmentNumber,
            ROIName=segment.SegmentLabel,
            ROIDescription=rtstruct.SeriesDescription,
            ReferencedFrameOfReferenceUID=seg.FrameOfReferenceUID,
            ROIGenerationAlgorithm="AUTOMATIC",
            ROIGenerationDescription=as_written,
        )
        for segment in seg.SegmentSequence
    ]
    return rtstruct


def _item(**attributes: Any) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item


def _frame_of_reference(seg: Dataset, scan: Scan) -> Dataset:
    frames = scan.header.frames
    series = _item(
        SeriesInstanceUID=frames[0].get("SeriesInstanceUID"), ContourImageSequence=list(map(frame_reference, frames))
    )
    study = _item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=seg.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    return _item(FrameOfReferenceUID=seg.FrameOfReferenceUID, RTReferencedStudySequence=[study])


def _roi_contour(
    classes: np.ndarray, scan: Scan, members: Sequence[int], number: int, colour: Sequence[int]
) -> Dataset:
    assert scan.affine is not None
    contours = []
    for frame, plane in zip(scan.header.frames, classes.T, strict=True):
        region = np.isin(plane, members, kind="sort")
        # From the slice's own position, which may be rounded, so that a contour lies exactly in its image.
        to_patient = LPS_TO_RAS @ scan.affine
        to_patient[:3, 3] = frame.numbers("ImagePositionPatient", 3)
        for outline in trace(region) if region.any() else ():
            contour = _item(
                ContourImageSequence=[frame_reference(frame)],
                ContourGeometricType="CLOSED_PLANAR",
                NumberOfContourPoints=len(outline),
            )
            _set_points(contour, apply_affine(to_patient, np.pad(outline, ((0, 0), (0, 1)))))
            contours.append(contour)
    roi = _item(ReferencedROINumber=number, ROIDisplayColor=list(colour))
    if contours:
        roi.ContourSequence = contours
    return roi


def _set_points(contour: Dataset, points: np.ndarray) -> None:
    """As the bytes that a file holds. pydicom would make an object of each number, and a CT has a million."""
    text = "\\".join([f"{number:.4f}" for number in points.ravel().tolist()]).encode()
    text += b" " * (len(text) % 2)
    tag = Tag("ContourData")
    contour[tag] = RawDataElement(tag, "DS", len(text), text, 0, is_implicit_VR=True, is_little_endian=True)
    contour.set_original_encoding(is_implicit_vr=True, is_little_endian=True, character_encoding="iso8859")


def _observation(segment: Dataset, descriptions: Descriptions) -> Dataset:
    stated = descriptions.get(segment.TrackingID)
    return _item(
        ObservationNumber=segment.SegmentNumber,
        ReferencedROINumber=segment.SegmentNumber,
        RTROIIdentificationCodeSequence=list(segment.SegmentedPropertyTypeCodeSequence),
        RTROIInterpretedType="ORGAN" if stated and stated.category == "anatomy" else None,
        ROIInterpreter=None,
    )
