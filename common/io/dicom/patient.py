"""Putting a new object in its source's study, without inheriting the faults of the source's header."""

from __future__ import annotations

import copy
from typing import Any

import highdicom as hd
from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_has_tag, dictionary_VM
from pydicom.uid import CTImageStorage
from pydicom.valuerep import STR_VR, validate_value

from common.io.dicom.headers import Frame

# A PACS files an object by these. Mending one would part the result from its images, or give it to another patient.
_IDENTIFIERS = ("PatientID", "IssuerOfPatientID", "PatientName", "StudyInstanceUID", "StudyID", "AccessionNumber")
# What highdicom's constructors are shown at first: they refuse some real values, and quote others in warnings.
NO_PATIENT: dict[Any, Any] = {"PatientName": None} | dict.fromkeys(
    ("PatientID", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"), ""
)
_ENUMERATED = {"PatientSex": ("M", "F", "O"), "PatientIdentityRemoved": ("YES", "NO")}


def copy_patient(target: hd.SOPClass, frame: Frame) -> None:
    """Copy the patient's and the study's identifiers exactly, and their other details where those are valid."""
    source = copy.deepcopy(frame.dataset)
    source.remove_private_tags()
    source.decode()
    for element in list(source):
        if element.keyword not in _IDENTIFIERS and not _is_valid(element):
            del source[element.tag]
    has_method = source.get("DeidentificationMethod") or source.get("DeidentificationMethodCodeSequence")
    if source.get("PatientIdentityRemoved") == "YES" and not has_method:
        source.DeidentificationMethod = "As for the source images"
    source.SOPClassUID = CTImageStorage  # highdicom looks up the modules by class, and knows no private one
    source.SOPInstanceUID = frame.dataset.SOPInstanceUID
    target.copy_patient_and_study_information(source)


def _is_valid(element: DataElement) -> bool:
    if element.VR == "SQ":
        return not element.is_empty and all(map(_is_valid_item, element.value))
    if element.is_empty or element.VR not in STR_VR:
        return True
    if element.keyword in _ENUMERATED:
        return element.value in _ENUMERATED[element.keyword]
    if element.VM > 1 and dictionary_has_tag(element.tag) and dictionary_VM(element.tag) == "1":
        return False
    try:
        for value in element.value if element.VM > 1 else [element.value]:
            validate_value(element.VR, str(value), config.RAISE)
    except ValueError:
        return False
    return True


def _is_valid_item(item: Dataset) -> bool:
    if "CodeValue" in item or "CodeMeaning" in item:
        value = item.get("CodeValue") or item.get("LongCodeValue")
        if not (
            item.get("CodeMeaning") and (item.get("URNCodeValue") or (value and item.get("CodingSchemeDesignator")))
        ):
            return False
    return len(item) > 0 and all(map(_is_valid, item))
