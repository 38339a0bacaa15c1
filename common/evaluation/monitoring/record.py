"""The results that hold in a folder, read as people and spreadsheets leave them."""

import math
import re
from collections.abc import Collection
from contextlib import suppress
from datetime import date, datetime, timedelta
from pathlib import Path

import pandas as pd

from common.engines.prediction.results.journal import JOURNAL, Journal
from common.engines.prediction.results.table import TABLE, ResultsTable, holds
from common.errors import DgsegError
from common.io.files import existing

_TEXTS = ("input", "status", "reason", "preview", "bundle", "date", "scanner", "series_uid")
_NUMBERS = ("novelty", "expected_dice")
_IS_FLAG = {"ok": 0.0, "review": 1.0}
_DAYS = ("%d.%m.", "%d/%m/", "%m/%d/", "%d-%m-", "%d-%b-", "%d %b ", "%d %B ")
_SPELLINGS = ("%Y/%m/%d", "%Y.%m.%d", *(day + year for day in _DAYS for year in ("%Y", "%y")))
_TIME = re.compile(r"[ T]+\d\d?:.*")
# In a cell that has lost its format, a spreadsheet gives the number of days since then.
_DAY_ZERO = date(1899, 12, 30)


def read_record(folder: Path) -> pd.DataFrame:
    """A row for each result that is not superseded.

    ``status`` is as the table has it now. ``flagged`` is 1 or 0 as dgseg set it, whatever a person made of it since,
    and NaN for a failure. ``date`` and ``month`` are empty where they are unknown.
    """
    path = existing(folder) / TABLE
    if not path.is_file():
        raise DgsegError(f"{folder} holds no {TABLE}. Give the folder that `dgseg predict` or `dgseg serve` wrote.")
    table, journal = ResultsTable(path, ["input", "output", "status", "bundle"]), Journal(folder / JOURNAL)
    rows = []
    for cells in map(table.cells, table.rows):
        status = cells["status"].lower()
        written = record.cells if (record := journal.behind(cells)) else {}
        # People add rows of their own, such as sums.
        is_result = written or status in (*_IS_FLAG, "failed") or (status and cells["bundle"])
        if not is_result or status == "superseded" or cells.get("superseded"):
            continue
        row = {name: cells.get(name, "") for name in _TEXTS} | {name: _number(cells.get(name, "")) for name in _NUMBERS}
        if holds(cells.get("date", ""), day := written.get("date") or ""):
            row["date"] = day
        # It stands in for a date that cannot be read. Other inputs are only dated by the day of their run.
        row["dicom_date"] = day if written.get("series_uid") else ""
        rows.append(row | {"status": status, "flagged": _IS_FLAG.get(written.get("status", status), math.nan)})
    results = pd.DataFrame(rows, columns=[*_TEXTS, *_NUMBERS, "flagged", "dicom_date"])
    # One case's masks in two formats.
    results = results[~results.duplicated(list({*results} - {"preview"})) | (results["input"] == "")]
    days = _days(set(results["date"]), path)
    dates = [days.get(text, day) for text, day in zip(results["date"], results.pop("dicom_date"), strict=True)]
    return results.assign(date=dates, month=[day[:7] for day in dates])


def _number(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text.replace(",", "."))):
            return number
    return math.nan


def _days(texts: Collection[str], path: Path) -> dict[str, str]:
    """Each date as YYYY-MM-DD. A spreadsheet spells all of those that it saves in one way, that of its country."""
    numbers = {text: str(_DAY_ZERO + timedelta(int(text))) for text in texts if re.fullmatch(r"\d{5}", text)}
    plain = _parsed(texts, "%Y-%m-%d") | _parsed([text for text in texts if len(text) == 8], "%Y%m%d") | numbers
    others = [text for text in texts if text not in plain]
    readings = [_parsed(others, spelling) for spelling in _SPELLINGS]
    best = max(readings, key=len)
    if any(len(reading) == len(best) and reading != best for reading in readings):
        raise DgsegError(
            f"{path} has dates such as {min(best)}, which may begin with the day or with the month. "
            "Give the date column the format YYYY-MM-DD, and save it again."
        )
    return plain | best


def _parsed(texts: Collection[str], spelling: str) -> dict[str, str]:
    days = {}
    for text in texts:
        with suppress(ValueError):
            days[text] = datetime.strptime(_TIME.sub("", text), spelling).date().isoformat()
    return days
