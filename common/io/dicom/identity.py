"""The UIDs and the series of result objects.

No UID is random. The same images and model give the same UIDs, so a PACS keeps one set of results.
"""

from __future__ import annotations

import hashlib
import uuid
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from common.io.dicom.headers import MANUFACTURER
from common.io.findings import RESEARCH_ONLY, REVIEW, Findings
from common.io.notes import Doubt
from common.io.scan import Scan

_LONGEST_LO = 64
# With the patient, because careless de-identification gives many patients the same UIDs.
_OF_THE_SOURCE = (
    *("PatientID", "PatientName", "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"),
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"),
)


def derived_uid(*parts: Any) -> str:
    """A UID that follows from plain values: a name-based UUID, in the form of PS3.5 B.2."""
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, ascii(['dgseg', *parts])).int}"


def result_uid(segments: np.ndarray, scan: Scan, findings: Findings, *settings: Any) -> str:
    """The UID from which all others of a result follow.

    A model's mask does not count: another processor or number of threads moves a few voxels, and that must not put a
    second set in a PACS. Any other mask does, with what is said of it.
    """
    sources = [[str(frame.get(keyword)) for keyword in _OF_THE_SOURCE] for frame in scan.header.frames]
    # A clip that is streamed does not keep its pixels.
    pixels = None if scan.is_clip else zlib.crc32(scan.pixels.ravel(order="K").data)
    is_in_doubt = any(isinstance(note, Doubt) for note in scan.notes)
    maker = findings.model or (hashlib.sha256(segments.data).hexdigest(), findings.measurements, findings.needs_review)
    return derived_uid(sources, pixels, is_in_doubt, maker, *settings)


def long_string(text: str, longest: int = _LONGEST_LO) -> str:
    """Text that fits DICOM's LO: 64 bytes, and no backslash."""
    return text.replace("\\", "/").encode()[:longest].decode(errors="ignore")


def series_arguments(
    uid: str, number: int, content: str, *, algorithm: Sequence[str], needs_review: bool
) -> dict[str, Any]:
    """What highdicom's constructors take for the object ``uid``, as the first of a series of its own.

    Args:
        content: what a viewer's list of series calls it. A long name of a bundle is cut there, and never the warnings.
        algorithm: the bundle's name and version.
    """
    name, version = map(long_string, algorithm)
    before, after = f"{REVIEW}: " if needs_review else "", f" {content}, {RESEARCH_ONLY}"
    return {
        "sop_instance_uid": uid,
        "instance_number": 1,
        "series_instance_uid": derived_uid(uid, "series"),
        "series_number": number,
        "series_description": before + long_string(name, _LONGEST_LO - len(before) - len(after)) + after,
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": name,
        "software_versions": version,
        "specific_character_set": "ISO_IR 192",
    }
