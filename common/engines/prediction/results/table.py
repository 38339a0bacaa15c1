"""``results.csv``, which people edit while dgseg adds to it."""

import csv
import io
import itertools
import math
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from common.engines.prediction.results.appending import append_lines
from common.errors import DgsegError
from common.io.files import atomic_path, reading
from common.io.tables import as_cell, cell_text

Row = list[str]

TABLE = "results.csv"
_REQUIRED = {"input", "output", "status", "bundle"}
_MOST_TITLE_ROWS = 50
_REMOVED = "\0"
_BOM = "\ufeff"
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+([eE][-+]?\d+)?")
_DATE = re.compile(r"(\d{1,4})[-./] ?(\d{1,2})[-./] ?(\d{1,4})\.?")
# An editor may empty the file before it writes it.
_SETTLING_SECONDS = 0.2


class TableChangedError(Exception):
    """Somebody saved the table after it was read."""


class ResultsTable:
    """The table as it was last saved: its cells, its columns' names and order, its delimiter and its decimal mark.

    Every cell stays as it is unless ``put`` changes it, formulas and the rows above the header included.

    Args:
        columns: those of a new table.
    """

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path = path
        self._version = self._settled_version()
        text = self._read() if self._version else ""
        self._start = _BOM if text.startswith(_BOM) else ""
        self._newline = "\n" if "\n" in text and "\r\n" not in text else "\r\n"
        text = text.removeprefix(_BOM)
        self._needs_rewriting = not text.strip()
        if self._needs_rewriting:
            text = ",".join(columns)
        self._delimiter, self._title, self._header, self.rows = self._split(text)
        self._header += [""] * (max(map(len, self.rows), default=0) - len(self._header))
        self._places: dict[str, int] = {}
        for place, name in enumerate(name.strip().lower() for name in self._header):
            self._places[name if name and name not in self._places else f"unnamed {place}"] = place
        ours = [self._places[name] for name in columns if name in self._places]
        cells = (row[place] for row in self.rows for place in ours if place < len(row))
        self._decimal_mark = "," if any(map(_DECIMAL_COMMA.fullmatch, cells)) else "."
        self._unsaved: dict[int, Row] = {}

    def cells(self, row: Row) -> dict[str, str]:
        """The text of each of the row's cells, by its column's name in lower case."""
        return {name: self.get(row, name) for name in self._places}

    def get(self, row: Row, column: str) -> str:
        place = self._places.get(column, len(row))
        return cell_text(row[place].strip()) if place < len(row) else ""

    def put(self, row: Row, column: str, value: Any) -> None:
        if holds(self.get(row, column.lower()), value):
            return
        place = self._place(column)
        row += [""] * (len(self._header) - len(row))
        row[place] = as_cell(value).replace(".", self._decimal_mark) if isinstance(value, float) else as_cell(value)
        self._needs_rewriting |= id(row) not in self._unsaved

    def add_row(self, columns: Iterable[str]) -> Row:
        """A blank row at the end, in a table that then has ``columns``."""
        for column in columns:
            self._place(column)
        row = [""] * len(self._header)
        self.rows.append(row)
        self._unsaved[id(row)] = row
        return row

    def remove_row(self, row: Row) -> None:
        row[:] = [_REMOVED]
        self._needs_rewriting = True

    def is_outdated(self) -> bool:
        return self._version_on_disk() != self._version

    def save(self) -> None:
        """Append the new rows, or write the file anew if any other cell has changed."""
        if self._needs_rewriting:
            self.rows = [row for row in self.rows if row != [_REMOVED]]
            rows = [row + [""] * (len(self._header) - len(row)) if row else row for row in self.rows]
            content = self._start.encode() + self._encode([*self._title, self._header, *rows])
            with atomic_path(self.path) as temporary:
                temporary.write_bytes(content)
                self._require_unchanged()
            self._saved(len(content))
        elif self._unsaved:
            content = self._encode(self._unsaved.values())
            self._require_unchanged()
            size = self.path.stat().st_size
            append_lines(self.path, content, self._newline.encode())
            self._saved(size + len(content))

    def _saved(self, size: int) -> None:
        version = self._version_on_disk()
        # Any other size means that somebody else wrote too, so the table is then read again.
        self._version = version if version and version[0] == size else ()
        self._needs_rewriting, self._unsaved = False, {}

    def _require_unchanged(self) -> None:
        if self.is_outdated():
            raise TableChangedError

    def _place(self, column: str) -> int:
        if column.lower() not in self._places:
            self._places[column.lower()] = len(self._header)
            self._header.append(as_cell(column))
            self._needs_rewriting = True
        return self._places[column.lower()]

    def _encode(self, rows: Iterable[Row]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=self._delimiter, lineterminator=self._newline).writerows(rows)
        return text.getvalue().encode(errors="backslashreplace")  # File names need not be valid Unicode.

    def _version_on_disk(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns, status.st_ino

    def _settled_version(self) -> tuple[int, ...] | None:
        version = self._version_on_disk()
        if version and version[0] == 0:
            time.sleep(_SETTLING_SECONDS)
        return self._version_on_disk()

    def _read(self) -> str:
        with reading(self.path, "a CSV table"):
            try:
                return self.path.read_bytes().decode()
            except UnicodeDecodeError as error:
                raise DgsegError(f"{self.path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error

    def _split(self, text: str) -> tuple[str, list[Row], Row, list[Row]]:
        """The delimiter, the rows above the header, the header and the rows below it."""
        for delimiter in ",;\t":
            with reading(self.path, "a CSV table"):
                rows = _parse(text, delimiter)
                for number, header in enumerate(itertools.islice(rows, _MOST_TITLE_ROWS)):
                    if {name.strip().lower() for name in header} >= _REQUIRED:
                        # Some programs put a space after each delimiter. Elsewhere such a space is a person's.
                        padded = all(name.startswith(" ") for name in header[1:])
                        table = list(_parse(text, delimiter, skipinitialspace=padded, strict=not padded))
                        return delimiter, table[:number], table[number], table[number + 1 :]
        raise DgsegError(
            f"{self.path} is not a table of dgseg's, which has the columns {', '.join(sorted(_REQUIRED))}. "
            "Restore those names, or choose another output folder."
        )


def _parse(text: str, delimiter: str, **options: Any) -> Iterator[Row]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, **options)


def holds(cell: str, value: Any) -> bool:
    """Whether a cell's text is ``value``, allowing for how a spreadsheet rounds and spells a number or a date."""
    text = cell_text(as_cell(value)).strip()
    if cell == text or not text:
        return cell == text
    if (ours := _DATE.fullmatch(text)) and (theirs := _DATE.fullmatch(cell)):
        return sorted(int(part) % 100 for part in ours.groups()) == sorted(int(part) % 100 for part in theirs.groups())
    if isinstance(value, str):
        return cell.split() == text.encode(errors="backslashreplace").decode().split()
    try:
        return math.isclose(float(cell.replace(",", ".")), value, rel_tol=1e-6, abs_tol=1e-9)
    except ValueError:
        return False
