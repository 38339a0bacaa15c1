"""The measurement report (TID 1500) that goes with a DICOM SEG."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

from common.io.description import Descriptions
from common.io.dicom.codes import concept_of, private_code, private_scheme, quantity_of
from common.io.dicom.headers import Frame
from common.io.dicom.identity import derived_uid, series_arguments
from common.io.dicom.patient import NO_PATIENT, copy_patient
from common.io.dicom.seg import REFERENCED
from common.io.findings import RESEARCH_ONLY, Figures, Findings, rounded
from common.io.scan import Scan

_SERIES_NUMBER = 9002
_PROCEDURES = {"CT": codes.LN.CTUnspecifiedBodyRegion, "MR": codes.LN.MRIUnspecifiedBodyRegion}
_SIDES = {"R": codes.SCT.Right, "L": codes.SCT.Left}

Group = hd.sr.MeasurementsAndQualitativeEvaluations | hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations


def make_sr(seg: Dataset, scan: Scan, findings: Findings, descriptions: Descriptions | None = None) -> Dataset:
    """A report in the SEG's study: a group for each segment, and a last one for the case as a whole.

    A measurement goes with the structure whose description has it, or else with the one that its column names.
    """
    uid = derived_uid(seg.SOPInstanceUID, "report")
    frames = scan.header.frames
    name, version = seg.ManufacturerModelName, seg.SoftwareVersions
    algorithm = hd.sr.AlgorithmIdentification(name, version)
    structures = [segment.TrackingID for segment in seg.SegmentSequence]
    figures: dict[str | None, dict[str, str | float | None]] = defaultdict(dict)
    stated = descriptions or {}
    owners = {column: structure for structure in stated for column in stated[structure].columns(structure).values()}
    for column, value in findings.measurements.items():
        named = [structure for structure in structures if f"_{structure}_" in f"_{column}_"]
        figures[owners.get(column) or max(named, key=len, default=None)][column] = value

    groups = [
        _with_figures(_segment_group(seg, segment, scan, algorithm, stated), figures[segment.TrackingID], stated, uid)
        for segment in seg.SegmentSequence
    ]
    answer = codes.SCT.Yes if findings.needs_review else codes.SCT.No
    case = hd.sr.MeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(derived_uid(uid, "case"), "case"),
        algorithm_id=algorithm,
        qualitative_evaluations=[hd.sr.QualitativeEvaluation(private_code("review"), answer)],
    )
    of_the_case = {"use": RESEARCH_ONLY, "reason": findings.reason or None, **findings.assessment, **figures[None]}
    groups.append(_with_figures(case, of_the_case, stated, uid))

    device = hd.sr.DeviceObserverIdentifyingAttributes(
        generate_uid(entropy_srcs=["dgseg", name, version]), manufacturer_name="dgseg", model_name=name
    )
    report = hd.sr.MeasurementReport(
        hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device)),
        procedure_reported=_PROCEDURES.get(frames[0].get("Modality"), codes.SCT.ImagingProcedure),
        imaging_measurements=groups,
    )
    stand_in = Dataset()
    stand_in.update(NO_PATIENT)
    stand_in.update({seg[keyword].tag: seg[keyword] for keyword in REFERENCED})
    document = hd.sr.ComprehensiveSR(
        evidence=[stand_in, *(frame.dataset for frame in frames if frame.index == 0)],
        content=report,
        is_complete=True,
        coding_schemes=[private_scheme()],
        **series_arguments(
            uid, _SERIES_NUMBER, "measurements", algorithm=(name, version), needs_review=findings.needs_review
        ),
    )
    copy_patient(document, frames[0])
    return document


def _segment_group(
    seg: Dataset, segment: Dataset, scan: Scan, algorithm: hd.sr.AlgorithmIdentification, descriptions: Descriptions
) -> Group:
    first: Frame = scan.header.frames[0]
    concept = concept_of(segment.TrackingID, descriptions)
    if scan.affine is None:
        image = hd.sr.SourceImageForSegmentation(first.get("SOPClassUID"), first.get("SOPInstanceUID"))
        source: dict[str, Any] = {"source_images": [image]}
        side = _SIDES.get(str(first.get("ImageLaterality") or first.get("Laterality")))
    else:
        source, side = {"source_series": hd.sr.SourceSeriesForSegmentation(first.get("SeriesInstanceUID"))}, None
    return hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(segment.TrackingUID, segment.TrackingID),
        referenced_segment=hd.sr.ReferencedSegment(
            seg.SOPClassUID, seg.SOPInstanceUID, segment.SegmentNumber, **source
        ),
        finding_category=concept.category,
        finding_type=concept.type,
        finding_sites=[hd.sr.FindingSite(concept.region, side)] if concept.region else None,
        algorithm_id=algorithm,
    )


def _with_figures(group: Group, figures: Figures, descriptions: Descriptions, uid: str) -> Group:
    content = group[0].ContentSequence
    for column, value in figures.items():
        if isinstance(value, str):
            content.append(hd.sr.TextContentItem(private_code(column), value, "CONTAINS"))
        elif value is not None and math.isfinite(value):
            name, unit = quantity_of(column, descriptions)
            tracking = hd.sr.TrackingIdentifier(derived_uid(uid, "figure", column), column)
            content.extend(hd.sr.Measurement(name, rounded(value), unit, tracking_identifier=tracking))
    return group
