"""Choosing, among a study's series, the one that a bundle is for."""

from __future__ import annotations

import re
from collections import defaultdict
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from common.errors import DgsegError, UnsuitableError
from common.io.dicom.headers import Frame, study_of
from common.io.dicom.preferences import preferred
from common.io.dicom.series import Series
from common.io.dicom.suitability import patient_doubts, suits, target
from common.io.notes import Doubt
from common.io.series_rule import SeriesRule


def choose_series(
    frames: list[Frame], kind: str, path: Path, *, rule: SeriesRule, asked: str | int | None
) -> tuple[list[Frame], tuple[str, ...]]:
    """The frames of the series that suits ``kind`` and ``rule``, with notes on the choice.

    Args:
        asked: what the user gave as ``--series``. Messages do not repeat it, since it may be a UID.
    """
    if (studies := len({study_of(frame) for frame in frames})) > 1:
        raise DgsegError(f"{path} mixes {studies} DICOM studies or patients. Give each a folder of its own.")
    groups = defaultdict(list)
    for frame in frames:
        groups[frame.get("SeriesInstanceUID")].append(frame)
    every = [Series(group) for group in groups.values()]
    offered = every if asked is None else matching(every, str(asked).strip())
    if not offered:
        raise UnsuitableError(
            f"{path} holds no series that matches --series: {_listed(every, path)}. "
            "Give one's number, its UID or a part of its description."
        )
    wanted = target(rule, kind)
    volumes = [s for s in offered if s.typical.get("Modality") == kind.upper() and not s.is_localiser]
    suited = [series for series in volumes if suits(series, rule, kind)]
    # A series given alone is the user's choice, and de-identification may have removed what identifies it.
    candidates = suited or (volumes if len(every) == 1 or asked is not None else [])
    if not candidates:
        raise UnsuitableError(
            f"{path} holds no series that looks like {wanted}, which this bundle takes: {_listed(offered, path)}. "
            "Check the bundle, or name the right series with --series."
        )
    best, reasons = preferred(candidates, rule, kind) if suited else (candidates, [])
    if len(best) > 1:
        which = f"look like {wanted}" if asked is None else "match --series"
        raise DgsegError(
            f"{path} holds several series that {which}: {_listed(best, path)}. Name one by its number or UID with "
            "--series, or give a folder that holds only that one."
        )
    notes: list[str] = []
    if len(every) > 1:
        how = f"as {wanted}" if asked is None else "as --series asks"
        notes.append(f"Of {len(every)} series, {best[0]} was taken {how}.")
    if reasons:
        others = " and ".join(str(series) for series in candidates if series is not best[0])
        notes.append(f"It was preferred to {others} because it {' and '.join(dict.fromkeys(reasons))}.")
    if not suited:
        notes.append(Doubt(f"By its header, {best[0]} does not look like {wanted}."))
    return best[0].frames, (*notes, *patient_doubts(best[0], rule))


def matching(every: list[Series], asked: str) -> list[Series]:
    """By number or UID; else by description: the whole of it, a part, a wildcard or a regular expression."""
    if named := [series for series in every if series.typical.get("SeriesInstanceUID") == asked]:
        return named
    if asked.isdecimal():
        return [series for series in every if series.number == int(asked)]
    texts = {series: series.description.casefold() for series in every}
    wanted = asked.casefold()
    found = (
        [series for series, text in texts.items() if text == wanted]
        or [series for series, text in texts.items() if wanted in text]
        or [series for series, text in texts.items() if fnmatchcase(text, wanted)]
    )
    with suppress(re.error):
        found = found or [series for series in every if re.search(asked, series.description, re.IGNORECASE)]
    return found


def _listed(every: list[Series], path: Path) -> str:
    places = [series.typical.path.parent for series in every]
    return "; ".join(
        f"{series} in {place.relative_to(path)}" if path in place.parents else str(series)
        for series, place in zip(every, places, strict=True)
    )
