"""CSV files that survive a spreadsheet, in both directions."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from common.errors import DgsegError
from common.io.files import PathLike, atomic_path, reading

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(path: PathLike, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write UTF-8 CSV. None and NaN are empty cells; text that would run as a formula gets an apostrophe."""
    # File names need not be valid Unicode.
    with (
        atomic_path(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(as_cell, columns))
        writer.writerows([as_cell(row.get(column)) for column in columns] for row in rows)


def as_cell(value: Any) -> str:
    if isinstance(value, int | float | np.number):
        return "" if math.isnan(value) else str(value)
    text = "" if value is None else str(value)
    return "'" + text if text.startswith(_FORMULA_STARTS) else text


def read_table(path: PathLike, required: Sequence[str] = ()) -> list[dict[str, str]]:
    """Rows of stripped text under lower-case column names, without the blank rows.

    Args:
        required: columns that the header must have. Rows above that header, such as a title, are passed over.
    """
    with reading(path, "a CSV table"):
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise DgsegError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
        header, rows = _split(text, path, required)
    table = []
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise DgsegError(f"{path}, line {line} has more cells than the header. Quote or remove them.")
        cells += [""] * (len(header) - len(cells))
        table.append({name: cell_text(cell) for name, cell in zip(header, cells, strict=False) if name})
    return table


def cell_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def _split(text: str, path: PathLike, required: Sequence[str]) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header and the numbered rows under it, by the delimiter that gives the header the most names."""
    readings = []
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        rows = [(line, cells) for line, cells in rows if any(cell.strip(",;\t") for cell in cells)]
        for index, (_, cells) in enumerate(rows):
            header = [cell.lower() for cell in cells]
            if set(required) <= set(header):
                readings.append((header, rows[index + 1 :]))
                break
    if not readings:
        wanted = f" with the columns {', '.join(required)}" if required else ""
        raise DgsegError(f"{path} has no header row{wanted}. Add one above the data.")
    header, rows = max(readings, key=lambda found: len(found[0]))
    for name in header:
        if name and header.count(name) > 1:
            raise DgsegError(f"{path} has two columns named '{name}'. Remove or rename one.")
    return header, rows
