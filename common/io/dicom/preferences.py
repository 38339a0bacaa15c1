"""A radiologist's order of preference among the series that suit a task."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import NamedTuple

from common.io.anatomy import lies_in, may_show, parts_named
from common.io.dicom.series import Series, word
from common.io.dicom.suitability import other_parts
from common.io.series_rule import SeriesRule

_MONITORING = rf"monitor|bolus|smart.?prep|sure.?start|tracker|{word('locator')}"
_UNCORRECTED = r"^\W*orig(?![a-z])|_nd$"  # GE's and Siemens's copies from before the filters
_REFORMAT = rf"{word('mpr|rfmt')}|reformat"
_THREE_D = word("3d|space|spc|cube|vista")
_FIELDS = {"small": rf"{word('s.?fov')}|small", "large": rf"{word('l.?fov|wide')}|large|whole|full"}
_REPEAT = word("repeat|repeated|rpt|rep|redo|again|wdh|motion") + r"|[\s#_(-]+\d\)?$"
_CLOCKS = (
    ("AcquisitionDateTime",),
    ("AcquisitionDate", "AcquisitionTime"),
    ("SeriesDate", "SeriesTime"),
    ("AcquisitionTime",),
    ("SeriesTime",),
)
_MOST_REPEATS = 3  # More are the time points of a dynamic study.


class Step(NamedTuple):
    """Narrows the candidates. ``why`` finishes "It was preferred because it ...". Keeping none ends the choice."""

    why: str
    keep: Callable[[list[Series]], list[Series]]


def preferred(suited: list[Series], rule: SeriesRule, kind: str) -> tuple[list[Series], list[str]]:
    """The best series, or those between which the rule cannot decide; and why the others were passed over."""
    reasons = []
    for why, keep in _steps(rule, kind):
        if len(suited) == 1 or not (kept := keep(suited)):
            break
        if len(kept) < len(suited):
            reasons.append(why)
        suited = kept
    return suited, reasons


def _steps(rule: SeriesRule, kind: str) -> Iterator[Step]:
    yield _prefer("is not named as another body part", lambda s: not other_parts(s, rule))
    yield _prefer("is not for timing a bolus", lambda s: not s.says(_MONITORING))
    if not rule.body_parts:
        yield _stop_unless(_name_one_part)
    if kind == "mr" and not rule.weighting:
        yield _stop_if_several(lambda s: (s.weighting, s.is_fat_suppressed))
    yield _prefer("has one image at each position", lambda s: s.is_one_stack)
    yield _prefer("is axial", lambda s: s.plane == "axial")
    if kind == "mr":
        yield _prefer("has no fat suppression", lambda s: not s.is_fat_suppressed)
        yield _prefer("is not a single-shot or steady-state sequence", lambda s: not s.is_fast)
    if rule.weighting == "t2":
        yield _prefer("is not a 3D sequence", lambda s: not s.says(_THREE_D, "MRAcquisitionType"))
    if rule.field_of_view:
        yield from _field_steps(rule.field_of_view)
    yield _prefer("is not a reformat", lambda s: not s.says(_REFORMAT, "ImageType"))
    yield _extreme("covers much more of the patient", lambda s: -s.length_mm, 1 / 3)
    yield _prefer("is not the scanner's unfiltered copy", lambda s: not s.says(_UNCORRECTED))
    yield _prefer("is original and not derived", lambda s: s.is_original)
    yield _prefer("is not in expiration or prone", lambda s: not s.says(rf"ex(s?pir|hal)|{word('exp|prone')}"))
    if rule.body_parts:
        part = rule.body_parts[0]
        yield _prefer(f"is named as the {part}", lambda s: _names(s.described_parts | s.coded_parts, part))
    if kind == "ct":
        yield from _kernel_steps(rule)
    if not rule.field_of_view:
        yield _stop_unless(lambda every: _within(every, lambda s: s.field_mm, 1.5) == every)
    if rule.weighting in (None, "t1"):  # Contrast changes little in the others.
        yield _stop_if_several(lambda s: s.phase)
    yield _stop_unless(lambda every: all(map(max(every, key=lambda s: s.length_mm).lies_with, every)))
    if not (rule.weighting if kind == "mr" else rule.kernel):
        yield _stop_if_several(lambda s: _protocol(s, kind))
    yield _extreme("has the thinnest slices", lambda s: s.slice_mm, 1.2)
    yield _extreme("is complete", lambda s: -s.length_mm, 0.75)
    yield Step("is the later one, as a repeat after motion is", _latest)


def _field_steps(wanted: str) -> Iterator[Step]:
    why = f"has the {wanted} field of view"
    if wanted == "small":
        yield _extreme(why, lambda s: s.field_mm, 1.25)
    else:
        yield _extreme(why, lambda s: -s.field_mm, 1 / 1.25)
    other = _FIELDS["large" if wanted == "small" else "small"]
    yield _prefer(why, lambda s: not s.says(other))


def _kernel_steps(rule: SeriesRule) -> Iterator[Step]:
    if not rule.kernel:
        yield _stop_if_several(lambda s: s.is_sharp)
        return
    yield _prefer(f"has a {rule.kernel} kernel", lambda s: s.is_sharp == (rule.kernel == "sharp"))
    if rule.kernel == "sharp" and rule.body_parts:
        part = rule.body_parts[0]
        yield _prefer(f"has a kernel for the {part}", partial(_has_kernel_for, part))


def _has_kernel_for(part: str, series: Series) -> bool:
    return _names(parts_named(str(series.typical.get("ConvolutionKernel", ""))), part)


def _names(named: set[str], part: str) -> bool:
    return any(lies_in(one, part) for one in named)


def _prefer(why: str, test: Callable[[Series], bool]) -> Step:
    return Step(why, lambda every: list(filter(test, every)) or every)


def _within(every: list[Series], measure: Callable[[Series], float], factor: float) -> list[Series]:
    least = min(map(measure, every))
    return [series for series in every if measure(series) <= factor * least]


def _extreme(why: str, measure: Callable[[Series], float], factor: float) -> Step:
    """Keeps those whose measure is at most ``factor`` times the least. A negated measure keeps the greatest."""
    return Step(why, lambda every: _within(every, measure, factor) or every)


def _stop_unless(are_alike: Callable[[list[Series]], bool]) -> Step:
    """Series that differ where the rule is silent show different things, and only the user can choose."""
    return Step("", lambda every: every if are_alike(every) else [])


def _stop_if_several(trait: Callable[[Series], Hashable]) -> Step:
    return _stop_unless(lambda every: len(set(map(trait, every))) == 1)


def _name_one_part(every: list[Series]) -> bool:
    named = [series.described_parts or series.coded_parts for series in every]
    return all(may_show(parts, next(filter(None, named), ())) for parts in named)


def _protocol(series: Series, kind: str) -> str:
    """The description, without what marks a repeat or, in a CT, a thickness."""
    name = re.sub(_REPEAT, "", series.description.lower())
    return re.sub(r"[\W\d_]+|mm|thin|thick" if kind == "ct" else r"[\W_]+", "", name)


def _latest(every: list[Series]) -> list[Series]:
    if len(every) > _MOST_REPEATS:
        return []
    clocks = [[[str(s.typical.get(key, "")).replace(":", "") for key in keys] for s in every] for keys in _CLOCKS]
    numbers = [["" if series.number is None else f"{series.number:012}"] for series in every]
    for times in (*clocks, numbers):
        if all(map(all, times)) and times.count(max(times)) == 1:
            return [every[times.index(max(times))]]
    return []
