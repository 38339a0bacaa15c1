"""Per-case scores reduced to one row for each site and structure."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from common.errors import DgsegError
from common.metrics.scores import overlap_scores

_OVERLAPS = ("dice", "dice_gland_slices", "iou", "precision", "recall", "accuracy")
_DISTANCES = ("asd", "hd95")


def summarise(rows: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Means, counts of empty masks and pooled scores, in the order in which sites first appear.

    Args:
        rows: rows of ``score_case`` with ``site`` and ``case`` added, from one model.

    NaN is left out of a mean. ``undefined_distances`` counts the cases that ASD and HD95 leave
    out, and ``missed`` the empty predictions whose label is not empty.
    """
    groups = defaultdict(list)
    for row in rows:
        groups[row["site"], row["structure"]].append(row)
    return [_summarise_group(site, structure, cases) for (site, structure), cases in groups.items()]


def _summarise_group(site: str, structure: str, cases: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    if len({case["unit"] for case in cases}) > 1:
        raise DgsegError(f"Site {site} mixes pixels and millimetres. Summarise pictures and volumes apart.")
    empty = [case["empty"] for case in cases]
    pooled = overlap_scores(*(sum(case[count] for case in cases) for count in ("tp", "fp", "fn")))
    return {
        "site": site,
        "structure": structure,
        "cases": len(cases),
        **{key: _mean(case[key] for case in cases) for key in _OVERLAPS + _DISTANCES if key in cases[0]},
        "unit": cases[0]["unit"],
        "empty_predictions": empty.count("prediction") + empty.count("both"),
        "empty_labels": empty.count("label") + empty.count("both"),
        "missed": empty.count("prediction"),
        "undefined_distances": sum(math.isnan(case["asd"]) for case in cases),
        **{f"pooled_{key}": pooled[key] for key in ("iou", "precision", "recall")},
    }


def _mean(values: Iterable[float]) -> float:
    defined = [value for value in values if not math.isnan(value)]
    return fmean(defined) if defined else math.nan


def format_summary(summary: Sequence[Mapping[str, Any]]) -> str:
    """An aligned table, with a note under it for every row whose cases include an empty mask."""
    if not summary:
        return "No cases were scored."
    import pandas as pd

    rows, notes = [], []
    for row in summary:
        star = "*" if row["empty_predictions"] or row["empty_labels"] else ""
        names = {key: row[key] for key in ("site", "structure", "cases")}
        overlaps = {key: _cell(row[key], 3) for key in _OVERLAPS if key in row}
        distances = {key: _cell(row[key], 2) + star for key in _DISTANCES}
        rows.append(names | overlaps | distances | {"unit": row["unit"]})
        if star:
            notes.append(
                f"* {row['site']} {row['structure']}: distances leave out {row['undefined_distances']} of "
                f"{row['cases']} cases (empty predictions {row['empty_predictions']}, of which missed "
                f"{row['missed']}; empty labels {row['empty_labels']})"
            )
    return "\n".join([pd.DataFrame(rows).to_string(index=False), *notes])


def _cell(value: float, decimals: int) -> str:
    return "-" if math.isnan(value) else f"{value:.{decimals}f}"
