"""The page of a results folder."""

import os
from collections.abc import Collection, Sequence
from datetime import date
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

import common
from common.errors import DgsegError
from common.evaluation.drawing import PALETTE, WIDTH, inline_figure, inline_picture, paper_style, shown
from common.evaluation.monitoring.drift import Drift, find_drift
from common.evaluation.monitoring.periods import FEWEST_CASES
from common.evaluation.monitoring.record import read_record
from common.evaluation.pages import render_page, write_page
from common.evaluation.wording import counted
from common.io.files import reading, real_path

_MOST_PICTURES, _MOST_LISTED, _MOST_TICKS = 48, 2000, 9
_OWN_MARK = b"<title>dgseg report: "
_NO_SCANNER = "Not stated"


def write_report(folder: Path, path: Path) -> list[str]:
    """Write the page of ``folder`` to ``path``, and return its headline and its warnings.

    Example:
        >>> write_report(Path("OUT"), Path("OUT/report.html"))
    """
    results = read_record(folder)
    with reading(path, "a page"):
        if path.exists() and not (path.is_file() and _OWN_MARK in path.read_bytes()):
            raise DgsegError(f"{path} exists, and `dgseg report` did not write it. Name another file with -o.")
    drifts = find_drift(results)
    flagged = results[results["status"].isin(["review", "failed"])]
    flagged = flagged.sort_values(["status", "date", "expected_dice"], ascending=[False, False, True])
    cases = flagged.head(_MOST_LISTED).to_dict("records")
    for place, case in enumerate(cases):
        preview = real_path(folder / case["preview"])
        # The table is anybody's to edit, and must not draw other files into a page that is passed on.
        is_there = preview.is_relative_to(real_path(folder / "previews")) and preview.is_file()
        case["name"] = PurePosixPath(case["input"]).name
        case["link"] = quote(os.fsencode(os.path.relpath(preview, real_path(path.parent)))) if is_there else None
        case["picture"] = inline_picture(preview) if is_there and place < _MOST_PICTURES else None
    judged = results.dropna(subset=["novelty", "flagged"], how="all")
    with paper_style():
        bundles = {name: _trends(rows, drifts or []) for name, rows in judged.groupby("bundle")}
    headline = _headline(results)
    page = render_page(
        "monitoring.html",
        headline=headline,
        results=results,
        drifts=drifts,
        pictured=cases[:_MOST_PICTURES],
        listed=cases[_MOST_PICTURES:],
        unlisted=len(flagged) - len(cases),
        undated=int((judged["month"] == "").sum()),
        bundles=bundles,
        fewest=FEWEST_CASES,
        no_scanner=_NO_SCANNER,
        folder=folder.absolute(),
        versions=f"dgseg {common.__version__} on {date.today()}",
    )
    write_page(path, page)
    return [headline, *(f"Drift: {drift.sentence}" for drift in drifts or [])]


def _headline(results: pd.DataFrame) -> str:
    review, failed = (int((results["status"] == status).sum()) for status in ("review", "failed"))
    failures = f", and {failed} failed" if failed else ""
    return f"{review} of {counted(len(results), 'case')} {'needs' if review == 1 else 'need'} review{failures}."


def _summary(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    columns = {"cases": ("flagged", "size"), "flagged": ("flagged", "sum"), "rate": ("flagged", "mean")}
    return rows.groupby(keys, as_index=False).agg(**columns, novelty=("novelty", "median"))


def _trends(rows: pd.DataFrame, drifts: Sequence[Drift]) -> dict[str, Any]:
    """The tables and the figure of one bundle's rows."""
    own = [drift for drift in drifts if drift.bundle == rows["bundle"].iloc[0]]
    warned = {(month, drift.scanner) for drift in own for month in drift.months}
    scanners = _summary(rows, ["scanner"]).sort_values("cases", ascending=False)
    months = _summary(rows[rows["month"] != ""], ["month", "scanner"])
    pairs = zip(months["month"], months["scanner"], strict=True)
    months["is_warned"] = [pair in warned or (pair[0], None) in warned for pair in pairs]
    # As many scanners as there are colours: those with a warning, and then the busiest.
    drawn = sorted(scanners["scanner"], key=lambda name: all(drift.scanner != name for drift in own))[: len(PALETTE)]
    figure = inline_figure(_by_month(months, drawn)) if months["month"].nunique() > 1 else None
    return {"scanners": scanners, "months": months, "figure": figure}


def _by_month(months: pd.DataFrame, scanners: Collection[str]) -> Figure:
    figure = Figure((WIDTH, 3.8 + 0.06 * len(scanners)))
    panels = figure.subplots(2, sharex=True)
    # Months without cases take no room, so that one wrong date cannot squeeze the rest.
    names = pd.Index(months["month"].unique())
    lines = []
    for scanner, colour in zip(scanners, PALETTE, strict=False):
        rows = months[months["scanner"] == scanner]
        places, warned = names.get_indexer(rows["month"]), rows["is_warned"].to_numpy(bool)
        for axes, column in zip(panels, ("novelty", "rate"), strict=True):
            (line,) = axes.plot(places, rows[column], "o-", color=colour, markersize=3, linewidth=1.1)
            axes.plot(places[warned], rows[column][warned], "o", color=colour, markersize=7, fillstyle="none")
        lines.append(line)
    for axes, label in zip(panels, ("Median novelty", "Flag rate"), strict=True):
        axes.set_ylabel(label)
        axes.grid(axis="y")
    panels[1].set_ylim(-0.01, max(panels[1].get_ylim()[1], 0.2))
    panels[1].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ticks = range(len(names) - 1, -1, -(len(names) // _MOST_TICKS + 1))
    panels[1].set_xticks(ticks, names[ticks])
    figure.legend(lines, [shown(name or _NO_SCANNER) for name in scanners], loc="outside lower center", ncols=3)
    return figure
