"""Writing a structured report, and reading one with pydicom alone."""

from pydicom import dcmread

from common.io import Findings
from common.io.dicom.sr import make_sr
from tests.io.builders import DESCRIBED

ASSESSMENT = {"nearest_site": "Zürich", "novelty": 1.25, "expected_dice": 0.8125}


def saved_report(seg_path, scan, **content):
    usual = {
        "measurements": {"lesion_volume_ml": 1 / 3},
        "needs_review": True,
        "reason": "Why.",
    }
    path = seg_path.with_name("report.dcm")
    make_sr(dcmread(seg_path), scan, Findings(**usual | {"assessment": ASSESSMENT} | content), DESCRIBED).save_as(path)
    return path


def children(item):
    return {child.ConceptNameCodeSequence[0].CodeMeaning: child for child in item.ContentSequence}


def groups_of(path):
    """Each measurement group's items by their names, under the group's tracking identifier."""
    groups = map(children, children(dcmread(path))["Imaging Measurements"].ContentSequence)
    return {group["Tracking Identifier"].TextValue: group for group in groups}


def numbers_of(path):
    """Every number in a report, under its column's name in results.csv."""
    items = [item for group in groups_of(path).values() for item in group.values() if item.ValueType == "NUM"]
    return {
        children(item)["Tracking Identifier"].TextValue: float(item.MeasuredValueSequence[0].NumericValue)
        for item in items
    }


def needs_review(path):
    answer = groups_of(path)["case"]["Needs review"].ConceptCodeSequence[0].CodeValue
    return {"373066001": True, "373067005": False}[answer]
