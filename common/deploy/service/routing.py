"""Which bundles a study goes to.

``dgseg predict`` takes a lone series that the user gave it, and has doubts. Here nobody has chosen, so what the
header says against a bundle keeps the series from it.
"""

from collections.abc import Sequence
from dataclasses import replace

from common.data import Task
from common.io.anatomy import may_show
from common.io.dicom.choice import matching
from common.io.dicom.series import Series
from common.io.dicom.suitability import is_of_the_kind, patient_doubts, target

_CAMERAS = ("ES", "OP", "XC", "GM", "DMS")


def series_for(task: Task, samples: Sequence[Series], asked: str | None = None) -> list[Series]:
    """The series among which a volume is to be chosen.

    Args:
        samples: an image of each series of a study.
        asked: the config's choice of series, which stands in for the task's plane and weighting.
    """
    offered = samples if asked is None else matching(list(samples), asked)
    found = []
    for series in offered:
        if series.typical.get("Modality") != task.kind.upper() or series.is_localiser:
            continue
        # De-identification may have removed what tells a lone series' weighting. The reader then has a doubt.
        rule = replace(task.rule, weighting=None) if len(samples) == 1 and not series.weighting else task.rule
        if (asked is not None or is_of_the_kind(series, rule, task.kind)) and not patient_doubts(series, rule):
            found.append(series)
    return found


def takes_picture(task: Task, picture: Series, samples: Sequence[Series]) -> bool:
    """Whether one image of the study that has these ``samples`` is a photograph for the task."""
    modality = picture.typical.get("Modality")
    # Beside a scan, a picture that no camera made is a dose report or a scanned form.
    if modality not in _CAMERAS and not all(series.typical.is_photograph for series in samples):
        return False
    parts = task.rule.body_parts
    if modality == "ES" and parts and all(may_show([part], ["eye", "skin"]) for part in parts):
        return False
    if modality not in ("ES", "OP") and parts and not _names_a_part(picture):
        return False
    return picture.typical.is_photograph and not patient_doubts(picture, task.rule)


def wanted_by(task: Task) -> str:
    """As in "an axial T2 of the prostate" or "a photograph of the colon"."""
    what = "a photograph" if task.kind == "picture" else target(task.rule, task.kind)
    parts = task.rule.body_parts
    return f"{what} of the {parts[0]}" if parts and parts[0] not in what else what


def _names_a_part(picture: Series) -> bool:
    return bool(picture.described_parts or picture.coded_parts or picture.study_parts)
