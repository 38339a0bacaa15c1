"""DICOM Segmentation objects, through highdicom.

highdicom refuses sources that hospitals do have: de-identified ones, orientations that differ by rounding,
enhanced files with their geometry in each frame, and clips. So it is given one tidy stand-in slice for each
frame, and the patient and the references to the real images are put in afterwards.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.tag import Tag
from pydicom.uid import CTImageStorage, generate_uid
from pydicom.valuerep import format_number_as_ds

from common.errors import DgsegError
from common.io.description import Descriptions, colour_of
from common.io.dicom.codes import concept_of, private_scheme
from common.io.dicom.headers import Frame
from common.io.dicom.identity import derived_uid, long_string, result_uid, series_arguments
from common.io.dicom.patient import NO_PATIENT, copy_patient
from common.io.findings import Findings
from common.io.scan import Scan
from common.io.segments.label_file import checksum
from common.regions import select

_SERIES_NUMBER = 9001
REFERENCED = ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID", "SOPInstanceUID")


def make_seg(
    classes: np.ndarray,
    scan: Scan,
    structures: Mapping[str, Sequence[int]],
    algorithm: tuple[str, str],
    descriptions: Descriptions | None = None,
    *,
    findings: Findings | None = None,
) -> Dataset:
    """A binary SEG in the scan's study, with a segment for each structure, in order."""
    frames: Sequence[Frame] = scan.header.frames
    for frame in frames:
        for keyword in REFERENCED:
            if not frame.get(keyword):
                raise DgsegError(f"{frame} has no {keyword} for a DICOM SEG to refer to. Ask for NIfTI output.")
    planes = classes.reshape(-1, *classes.shape[-2:]) if scan.affine is None else classes.T
    segments = np.empty((*planes.shape, len(structures)), np.uint8)
    for number, members in enumerate(structures.values()):
        for plane, segment in zip(planes, segments, strict=True):
            segment[..., number] = select(plane, members)

    findings, stated = findings or Findings(), descriptions or {}
    uid = result_uid(segments, scan, findings, list(algorithm), [(name, stated.get(name)) for name in structures])
    name, version = map(long_string, algorithm)
    series = series_arguments(
        uid, _SERIES_NUMBER, "segmentation", algorithm=algorithm, needs_review=findings.needs_review
    )
    stand_ins = _stand_ins(frames, scan.affine)
    seg = hd.seg.Segmentation(
        source_images=stand_ins,
        pixel_array=segments,
        segmentation_type="BINARY",
        segment_descriptions=_descriptions(list(structures), name, version, stated, uid),
        content_description=series["series_description"],
        device_serial_number="none",
        omit_empty_frames=bool(segments.any()),
        content_label="SEGMENTATION",
        coding_schemes=[private_scheme()],
        **series,
    )
    for item in (*seg.DimensionOrganizationSequence, *seg.DimensionIndexSequence):
        item.DimensionOrganizationUID = derived_uid(uid, "dimensions")
    as_written = checksum(seg)
    for segment in seg.SegmentSequence:
        segment.SegmentationAlgorithmIdentificationSequence[0].AlgorithmParameters = as_written
    copy_patient(seg, frames[0])
    _refer(seg, {stand_in.SOPInstanceUID: frame for stand_in, frame in zip(stand_ins, frames, strict=True)})
    if scan.affine is None:
        _unplace(seg, frames[0])
    return seg


def _descriptions(
    structures: list[str], name: str, version: str, stated: Descriptions, uid: str
) -> list[hd.seg.SegmentDescription]:
    algorithm = hd.AlgorithmIdentificationSequence(name, codes.DCM.ArtificialIntelligence, version)
    descriptions = []
    for number, structure in enumerate(structures, 1):
        concept = concept_of(structure, stated)
        descriptions.append(
            hd.seg.SegmentDescription(
                segment_number=number,
                segment_label=long_string(structure),
                segmented_property_category=concept.category,
                segmented_property_type=concept.type,
                algorithm_type="AUTOMATIC",
                algorithm_identification=algorithm,
                tracking_uid=derived_uid(uid, "segment", structure),
                tracking_id=structure,
                anatomic_regions=[concept.region] if concept.region else None,
                display_color=hd.color.CIELabColor.from_rgb(*colour_of(structure, number - 1, stated)),
            )
        )
    return descriptions


def _stand_ins(frames: Sequence[Frame], affine: np.ndarray | None) -> list[Dataset]:
    first = frames[0]
    shared: dict[Any, Any] = NO_PATIENT | {"SOPClassUID": CTImageStorage}
    shared |= {key: first.get(key) for key in ("StudyInstanceUID", "SeriesInstanceUID", "Rows", "Columns")}
    shared["FrameOfReferenceUID"] = first.get("FrameOfReferenceUID") or derived_uid(first.get("SeriesInstanceUID"))
    for key in ("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod"):
        if first.get(key) is not None:
            shared[key] = first.get(key)
    if affine is None:
        cosines, spacing, gap = [1, 0, 0, 0, 1, 0], [1, 1], 1.0
        positions = [[0, 0, -index] for index in range(len(frames))]  # highdicom sorts against the normal
    else:
        cosines, spacing = first.get("ImageOrientationPatient"), first.get("PixelSpacing")
        gap = abs(np.linalg.det(affine)) / np.prod(first.numbers("PixelSpacing", 2))
        positions = [frame.get("ImagePositionPatient") for frame in frames]
    # A mask's voxels fill the gap between slices, whatever the thickness of the images.
    shared["SliceThickness"] = shared["SpacingBetweenSlices"] = format_number_as_ds(round(float(gap), 6))
    shared |= {"ImageOrientationPatient": cosines, "PixelSpacing": spacing}

    stand_ins = [Dataset() for _ in frames]
    for stand_in, position in zip(stand_ins, positions, strict=True):
        stand_in.update(shared)
        stand_in.SOPInstanceUID, stand_in.ImagePositionPatient = generate_uid(), position
    return stand_ins


def _refer(seg: Dataset, real: dict[str, Frame]) -> None:
    """Replace each reference to a stand-in by one to its real image and frame."""
    for groups in seg.PerFrameFunctionalGroupsSequence:
        (derivation,) = groups.DerivationImageSequence
        reference = copy.deepcopy(derivation.SourceImageSequence[0])  # segments share this item
        frame = real[reference.ReferencedSOPInstanceUID]
        reference.update(frame_reference(frame))
        derivation.SourceImageSequence = [reference]
    files = [frame for frame in real.values() if frame.index == 0]
    seg.SourceImageSequence = list(map(_reference, files))
    seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = list(map(_reference, files))


def frame_reference(frame: Frame) -> Dataset:
    reference = _reference(frame)
    if frame.count > 1:
        reference.ReferencedFrameNumber = frame.index + 1
    return reference


def _reference(frame: Frame) -> Dataset:
    reference = Dataset()
    reference.ReferencedSOPClassUID = frame.dataset.SOPClassUID
    reference.ReferencedSOPInstanceUID = frame.dataset.SOPInstanceUID
    return reference


def _unplace(seg: Dataset, frame: Frame) -> None:
    """Take the stand-ins' geometry out again: a picture's frames are ordered in time and not in space."""
    del seg.FrameOfReferenceUID, seg.PositionReferenceIndicator
    seg.pop("DimensionOrganizationType", None)
    seg.PatientOrientation = frame.get("PatientOrientation")
    shared = seg.SharedFunctionalGroupsSequence[0]
    del shared.PlaneOrientationSequence, shared.PixelMeasuresSequence
    dimension = seg.DimensionIndexSequence[-1]
    dimension.DimensionIndexPointer = Tag("TemporalPositionIndex")
    dimension.FunctionalGroupPointer = Tag("FrameContentSequence")
    dimension.DimensionDescriptionLabel = "Frame"
    for groups in seg.PerFrameFunctionalGroupsSequence:
        del groups.PlanePositionSequence
        source = groups.DerivationImageSequence[0].SourceImageSequence[0]
        (content,) = groups.FrameContentSequence
        content.TemporalPositionIndex = int(source.get("ReferencedFrameNumber", 1))
        content.DimensionIndexValues = [content.DimensionIndexValues[0], content.TemporalPositionIndex]
