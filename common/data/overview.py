"""What a data set looks like: a table of its sites, and a contact sheet of each."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from common import io
from common.data.cases import Case, site_names
from common.data.survey import Survey

_CASES_A_SHEET = 36
_SHEET_WIDTH = 1440
_CAPTION = 16


def _readable(survey: Survey, site: str) -> list[Case]:
    return [case for case in survey.cases if case["site"] == site and case["image"] in survey.findings]


def site_rows(survey: Survey) -> list[dict[str, Any]]:
    task, rows = survey.task, []
    for site in site_names(survey.cases):
        cases = [case for case in survey.cases if case["site"] == site]
        found = [survey.findings[case["image"]] for case in _readable(survey, site)]
        shares = [findings.foreground_share for findings in found]
        rows.append(
            {
                "site": site,
                "cases": len(cases),
                "patients": len({case["patient"] for case in cases}),
                "unreadable": len(cases) - len(found),
                "empty_labels": shares.count(0),
                **({"channels": ", ".join(task.channels)} if task.kind != "picture" and len(task.channels) > 1 else {}),
                "median_size": _median([findings.shape for findings in found], 4),
                "median_spacing_mm": _median([findings.spacing for findings in found if findings.spacing], 3),
                "median_foreground_percent": _median([(100 * share,) for share in shares], 3),
            }
        )
    return rows


def _median(values: list[Any], digits: int) -> str:
    return " x ".join(f"{value:.{digits}g}" for value in np.median(values, axis=0)) if values else ""


def format_sites(survey: Survey) -> str:
    import pandas as pd

    rows = site_rows(survey)
    return pd.DataFrame(rows).to_string(index=False) if rows else ""


def write_overview(survey: Survey, folder: Path) -> None:
    """Write ``problems.csv``, ``sites.csv`` and ``sheets/SITE.png`` with cases from all through each site."""
    levels = (("error", survey.errors), ("warning", survey.warnings))
    problems = [{"level": level, "problem": message} for level, messages in levels for message in messages]
    io.write_table(folder / "problems.csv", ["level", "problem"], problems)
    if rows := site_rows(survey):
        io.write_table(folder / "sites.csv", list(rows[0]), rows)
    for site in site_names(survey.cases):
        if cases := _readable(survey, site):
            with io.atomic_path(folder / "sheets" / f"{site}.png") as temporary:
                _contact_sheet(survey, cases[:: math.ceil(len(cases) / _CASES_A_SHEET)]).save(temporary)


def _contact_sheet(survey: Survey, cases: list[Case]) -> Image.Image:
    task = survey.task
    columns = 6 if task.kind == "picture" else 2
    width = _SHEET_WIDTH // columns
    captions, tiles = [], []
    for case in cases:
        scan, classes = task.read_case(case)
        for caption, shown in _views(case["case"], scan, task.channels):
            preview = io.render_preview(classes, shown, task.structures, descriptions=task.described)
            captions.append(caption)
            tiles.append(ImageOps.contain(preview, (width - 4, width - 4)))
    height = max(tile.height for tile in tiles) + _CAPTION
    sheet = Image.new("RGB", (_SHEET_WIDTH, height * math.ceil(len(tiles) / columns)))
    for index, (caption, tile) in enumerate(zip(captions, tiles, strict=True)):
        left, top = index % columns * width, index // columns * height
        sheet.paste(tile, (left, top + _CAPTION))
        ImageDraw.Draw(sheet).text((left + 2, top + 3), caption, fill="white")
    return sheet


def _views(name: str, scan: io.Scan, channels: Sequence[str]) -> list[tuple[str, io.Scan]]:
    """A volume's channels one by one, so that two in the wrong order show."""
    if scan.affine is None or len(channels) == 1:
        return [(name, scan)]
    return [
        (f"{name}: {channel}", replace(scan, pixels=voxels[None]))
        for channel, voxels in zip(channels, scan.pixels, strict=True)
    ]
