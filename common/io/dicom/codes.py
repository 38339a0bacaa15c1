"""The coded concepts that tell a DICOM viewer what a structure is."""

from __future__ import annotations

from typing import NamedTuple

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

PRIVATE_SCHEME = "99DGSEG"


class Concept(NamedTuple):
    category: Code
    type: Code
    region: Code | None = None


_ANATOMY, _ABNORMAL = codes.SCT.AnatomicalStructure, codes.SCT.MorphologicallyAbnormalStructure
_CONCEPTS = {
    "gland": Concept(_ANATOMY, codes.SCT.Prostate),
    "lesion": Concept(_ABNORMAL, codes.SCT.Lesion, codes.SCT.Lung),
    "disc": Concept(_ANATOMY, codes.SCT.OpticNerveHead, codes.SCT.Eye),
    "cup": Concept(_ANATOMY, Code("cup", PRIVATE_SCHEME, "Optic cup"), codes.SCT.OpticNerveHead),
    "polyp": Concept(_ABNORMAL, codes.SCT.PolypOfColon, codes.SCT.Colon),
    "barrett": Concept(_ABNORMAL, Code("302914006", "SCT", "Barrett's esophagus"), codes.SCT.Esophagus),
}


def concept_of(structure: str, modality: str | None) -> Concept:
    """A built-in structure's codes. Any other name is plain tissue, under the label that the user gave."""
    concept = _CONCEPTS.get(structure, Concept(codes.SCT.Tissue, codes.SCT.Tissue))
    # Only on CT is a lesion the chest bundle's; a prostate bundle can be fine-tuned on lesions too.
    return concept._replace(region=None) if structure == "lesion" and modality != "CT" else concept
