"""Whether a series, or a photograph, is what a task's rule asks for."""

from __future__ import annotations

from common.io.anatomy import are_neighbours, may_show
from common.io.dicom.series import Series
from common.io.notes import Doubt
from common.io.series_rule import SeriesRule


def target(rule: SeriesRule, kind: str) -> str:
    """What the rule asks for, as in "an axial T2" or "a chest CT"."""
    if kind == "mr" and rule.weighting:
        what = rule.weighting.upper().replace("STAR", "*")
    else:
        what = f"{rule.body_parts[0]} {kind.upper()}" if rule.body_parts else f"{kind.upper()} volume"
    name = f"{rule.plane} {what}" if rule.plane else what
    return f"{'an' if name[0] in 'aeiouAM' else 'a'} {name}"


def suits(series: Series, rule: SeriesRule, kind: str) -> bool:
    return series.is_volume and is_of_the_kind(series, rule, kind)


def is_of_the_kind(series: Series, rule: SeriesRule, kind: str) -> bool:
    """As far as one of its images can tell."""
    return (
        rule.plane in (None, series.plane)
        and (kind != "mr" or rule.weighting in (None, series.weighting))
        and may_show(series.described_parts, rule.body_parts, rule.sex)
    )


def other_parts(series: Series, rule: SeriesRule) -> set[str]:
    """The body parts that the header names, if they rule out the task's."""
    described, coded = series.described_parts, series.coded_parts
    # A study of several regions often codes one of them for all its series.
    if described and are_neighbours(coded, rule.body_parts):
        coded = set()
    statements = [described, coded] if described or coded else [series.study_parts]
    return next((named for named in statements if not may_show(named, rule.body_parts, rule.sex)), set())


def patient_doubts(series: Series, rule: SeriesRule) -> tuple[Doubt, ...]:
    """In our own words and never the header's, since they reach logs."""
    doubts = []
    if named := other_parts(series, rule):
        doubts.append(
            f"Its header names another body part: the {' and '.join(sorted(named))}, where this bundle is for the "
            f"{' or '.join(rule.body_parts)}."
        )
    sex = str(series.typical.get("PatientSex", "")).strip().upper()[:1]
    if rule.sex and sex in ("M", "F") and sex != rule.sex:
        doubts.append("The patient's sex, by the header, is at odds with the organ that this bundle segments.")
    return tuple(map(Doubt, doubts))
