"""The coded concepts that tell a DICOM viewer what a structure or a figure is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import highdicom as hd
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from common.io.description import Description, Descriptions
from common.io.findings import INTERVAL_ENDS, unit_of

PRIVATE_SCHEME = "99DGSEG"
_PRIVATE_MEANINGS = {
    "area_share": "Share of the field of view",
    "lung_share": "Share of the lungs",
    "review": "Needs review",
    "reason": "Reason",
    "use": "Intended use",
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


_CATEGORIES = {
    "anatomy": codes.SCT.AnatomicalStructure,
    "abnormality": codes.SCT.MorphologicallyAbnormalStructure,
    "tissue": codes.SCT.Tissue,
}
# From the standard's context groups 7462 and 7181. A cubic centimetre is a millilitre.
_UNITS = {"ml": codes.UCUM.CubicCentimeter, "share": codes.UCUM.Ratio, None: codes.UCUM.ArbitraryUnit}
# By the end of a column's name.
_QUANTITIES = {
    "volume_ml": (codes.SCT.Volume, _UNITS["ml"]),
    "count": (Code(codes.SCT.NumberOfLesions.value, "SCT", "Number of lesions"), codes.UCUM.NoUnits),
    "area_share": (private_code("area_share"), codes.UCUM.Ratio),
    "lung_share": (private_code("lung_share"), codes.UCUM.Ratio),
    "novelty": (private_code("novelty"), codes.UCUM.NoUnits),
    "expected_dice": (private_code("expected_dice"), codes.UCUM.NoUnits),
}


def quantity_of(column: str, descriptions: Descriptions) -> tuple[Code, Code]:
    """The name and the unit of a column of results.csv. A user's own column keeps its name."""
    measured, _, end = column.rpartition("_")
    if end in INTERVAL_ENDS:
        return private_code(column), quantity_of(measured, descriptions)[1]
    ending = column
    for structure, description in descriptions.items():
        for measurement, its_column in description.columns(structure).items():
            if its_column == column:
                ending = measurement
                if stated := description.measurements[measurement].get("code"):
                    return _code(stated), codes.UCUM.Ratio
    known = (quantity for name, quantity in _QUANTITIES.items() if f"_{ending}".endswith(f"_{name}"))
    return next(known, (private_code(column), _UNITS[unit_of(column)]))


def concept_of(structure: str, descriptions: Descriptions) -> Concept:
    """The codes that the task states. A structure with none is plain tissue, under the label that the user gave."""
    description = descriptions.get(structure, Description())
    return Concept(
        _CATEGORIES[description.category],
        _code(description.code) if description.code else codes.SCT.Tissue,
        _code(description.region) if description.region else None,
    )


def _code(stated: Sequence[str]) -> Code:
    value, scheme, meaning = stated
    return Code(value, scheme, meaning)
