"""The coded concepts that tell a DICOM viewer what a structure or a figure is."""

from __future__ import annotations

from typing import NamedTuple

import highdicom as hd
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

PRIVATE_SCHEME = "99DGSEG"
_PRIVATE_MEANINGS = {
    "cup": "Optic cup",
    "area_share": "Share of the field of view",
    "vertical_cdr": "Vertical cup to disc ratio",
    "review": "Needs review",
    "reason": "Reason",
    "nearest_site": "Nearest training site",
    "novelty": "Novelty",
    "expected_dice": "Expected Dice",
}


def private_code(value: str) -> Code:
    """For a concept that DICOM's dictionaries lack."""
    return Code(value, PRIVATE_SCHEME, _PRIVATE_MEANINGS.get(value, value[:64]))


def private_scheme() -> hd.coding_schemes.CodingSchemeIdentificationItem:
    return hd.coding_schemes.CodingSchemeIdentificationItem(PRIVATE_SCHEME, name="dgseg")


class Concept(NamedTuple):
    category: Code
    type: Code
    region: Code | None = None


_ANATOMY, _ABNORMAL = codes.SCT.AnatomicalStructure, codes.SCT.MorphologicallyAbnormalStructure
_CONCEPTS = {
    "gland": Concept(_ANATOMY, codes.SCT.Prostate),
    "lesion": Concept(_ABNORMAL, codes.SCT.Lesion, codes.SCT.Lung),
    "disc": Concept(_ANATOMY, codes.SCT.OpticNerveHead, codes.SCT.Eye),
    "cup": Concept(_ANATOMY, private_code("cup"), codes.SCT.OpticNerveHead),
    "polyp": Concept(_ABNORMAL, codes.SCT.PolypOfColon, codes.SCT.Colon),
    # Not in pydicom's dictionaries. The Human Phenotype Ontology gives this number.
    "barrett": Concept(_ABNORMAL, Code("302914006", "SCT", "Barrett's esophagus"), codes.SCT.Esophagus),
}
# By the end of a column's name.
_QUANTITIES = {
    "volume_ml": (codes.SCT.Volume, Code("ml", "UCUM", "milliliter")),
    "count": (Code(codes.SCT.NumberOfLesions.value, "SCT", "Number of lesions"), codes.UCUM.NoUnits),
    "area_share": (private_code("area_share"), codes.UCUM.Ratio),
    "vertical_cup_to_disc_ratio": (private_code("vertical_cdr"), codes.UCUM.Ratio),
    "novelty": (private_code("novelty"), codes.UCUM.NoUnits),
    "expected_dice": (private_code("expected_dice"), codes.UCUM.NoUnits),
}


def quantity_of(column: str) -> tuple[Code, Code]:
    """The name and the unit of a column of results.csv. A user's own column keeps its name, and claims no unit."""
    known = (quantity for ending, quantity in _QUANTITIES.items() if f"_{column}".endswith(f"_{ending}"))
    return next(known, (private_code(column), codes.UCUM.ArbitraryUnit))


def concept_of(structure: str, modality: str | None) -> Concept:
    """A built-in structure's codes. Any other name is plain tissue, under the label that the user gave."""
    concept = _CONCEPTS.get(structure, Concept(codes.SCT.Tissue, codes.SCT.Tissue))
    # Only on CT is a lesion the chest bundle's; a prostate bundle can be fine-tuned on lesions too.
    return concept._replace(region=None) if structure == "lesion" and modality != "CT" else concept
