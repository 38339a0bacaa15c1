"""The report that goes to a PACS in place of results, and says why there are none."""

from __future__ import annotations

from collections.abc import Sequence

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from common.io.dicom.codes import PRIVATE_SCHEME, private_code, private_scheme
from common.io.dicom.headers import Frame, study_of
from common.io.dicom.identity import derived_uid, long_string, series_arguments
from common.io.dicom.patient import NO_PATIENT, copy_patient
from common.io.dicom.seg import REFERENCED
from common.io.findings import RESEARCH_ONLY

_SERIES_NUMBER = 9009
_TITLE = Code("not_segmented", PRIVATE_SCHEME, f"Not segmented, {RESEARCH_ONLY}")


def make_unsegmented_report(
    frames: Sequence[Frame], reason: str, *, algorithm: Sequence[str], has_failed: bool
) -> Dataset:
    """A structured report in the study of ``frames``, whose UID follows from them and from all that it says.

    Args:
        frames: images of one study, each of which has the UIDs in ``REFERENCED``.
        algorithm: the bundle's name and version.
        has_failed: the images should have been segmented, so the report is marked for review.

    Example:
        ``make_unsegmented_report(frames, "Slices are missing.", algorithm=predictor.name, has_failed=True)``
    """
    name, version = map(long_string, algorithm)
    images = sorted({tuple(str(frame.get(keyword)) for keyword in REFERENCED) for frame in frames})
    uid = derived_uid("not segmented", study_of(frames[0]), images, list(algorithm), reason)

    content = hd.sr.ContainerContentItem(_TITLE, is_content_continuous=False)
    content.ContentSequence = hd.sr.ContentSequence(
        [
            hd.sr.TextContentItem(codes.DCM.AlgorithmName, name, "CONTAINS"),
            hd.sr.TextContentItem(codes.DCM.AlgorithmVersion, version, "CONTAINS"),
            hd.sr.TextContentItem(private_code("reason"), reason, "CONTAINS"),
        ]
    )
    stand_ins = [Dataset() for _ in images]
    for stand_in, image in zip(stand_ins, images, strict=True):
        stand_in.update(NO_PATIENT)
        for keyword, value in zip(REFERENCED, image, strict=True):
            setattr(stand_in, keyword, value)
    report = hd.sr.ComprehensiveSR(
        evidence=stand_ins,
        content=content,
        is_complete=True,
        coding_schemes=[private_scheme()],
        **series_arguments(uid, _SERIES_NUMBER, "not segmented", algorithm=algorithm, needs_review=has_failed),
    )
    copy_patient(report, frames[0])
    return report


def can_be_referred_to(frame: Frame) -> bool:
    return all(frame.get(keyword) for keyword in REFERENCED)
