"""An earlier row of the table: whether a person has worked on it, and so whether a new result may take its place."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from common.engines.prediction.results.fingerprints import outline_digest
from common.engines.prediction.results.journal import Journal, Record
from common.engines.prediction.results.origin import ORIGIN
from common.engines.prediction.results.table import ResultsTable, Row, holds
from common.engines.prediction.review import ASSESSMENT
from common.store.unpacking import sha256

# The columns that name a file, and the folder of each.
FOLDERS = {"output": "masks", "preview": "previews", "probabilities": "probabilities", "rtstruct": "rtstruct"}
FOLDERS |= {"frames": "frames", "findings": "findings", "video": "previews", "masks": "masks"}  # Those of a video.
_STATUSES = ("ok", "review", "failed")
_SUPERSEDED = "superseded"
_NOTE = "A later row of this input holds instead. The status was '{}'."
_NOTE_PATTERN = re.compile(_NOTE.format("(.*?)") + r"\s*")


class EarlierRow:
    """A row beside what dgseg wrote in it.

    Attributes:
        cells: the row as it was before it was superseded, if it has been.
        record: None for a row that a person added, or that dgseg 0.2.0 wrote.
    """

    def __init__(self, row: Row, table: ResultsTable, journal: Journal, folder: Path) -> None:
        self.row = row
        self._table = table
        self._journal = journal
        self._folder = folder
        self.cells = table.cells(row)
        note = _NOTE_PATTERN.match(self.cells.get(_SUPERSEDED, ""))
        self.is_superseded = bool(note)
        if note:
            self.cells[_SUPERSEDED] = note.string[note.end() :]
            if self.cells["status"] == _SUPERSEDED:
                self.cells["status"] = note[1]
        self.output = self.cells["output"]
        self.record = journal.behind(self.cells)

    def is_rival_of(self, new: Record) -> bool:
        """Whether only one of the two can hold: they are of one model, and not masks in two formats."""
        formats = {PurePosixPath(output).suffix for output in (self.output, new.cells["output"]) if output}
        return holds(self.cells["bundle"], new.cells["bundle"]) and len(formats) < 2

    def is_of_other_content(self, new: Record) -> bool:
        """Whether the input is known to have changed since."""
        return bool(self.record and self.record.source and new.source and self.record.source != new.source)

    def is_untouched(self) -> bool:
        if self.record is None or self.record.edits(self.cells):
            return False
        return all(self.is_as_written(name) or not (self._folder / name).exists() for name in self.record.files)

    def is_as_written(self, name: str) -> bool:
        path = self._folder / name
        return path.is_file() and sha256(path) in self._journal.digests(self.cells, name)

    def may_become(self, new: Record) -> bool:
        """Whether all that a person may have done to this row and its files is as true of ``new``."""
        if self.record is None:
            return self._agrees_with(new)
        if not self.output:
            # A note on a failure is about the input.
            return not new.outline or not self.record.edits(self.cells) & self.record.cells.keys()
        if not new.outline:
            # An input that is only out of reach for now must not cost its mask.
            return self.is_of_other_content(new) and self.is_untouched()
        return self.is_repeated_by(new) or self.is_untouched()

    def is_repeated_by(self, new: Record) -> bool:
        """Whether ``new`` is this very result, made again."""
        if (old := self.record) is None:
            return self._agrees_with(new)
        return old.source == new.source and (old.settings == new.settings or old.outline == new.outline)

    def become(self, new: Record) -> None:
        """Give the row the values of ``new``, but for the cells that a person filled in."""
        if self.is_superseded:
            for column in ("status", _SUPERSEDED):
                self._table.put(self.row, column, self.cells[column])
        old: Mapping[str, Any] = self.record.cells if self.record else {}
        for column in {**old, **new.cells}:
            cell = self.cells.get(column.lower())
            is_unedited = column not in old if cell is None else holds(cell, old.get(column))
            if is_unedited:
                self._table.put(self.row, column, new.cells.get(column))

    def supersede(self) -> None:
        """Mark the row as no longer holding. A status in a person's own words stays where it is."""
        if not self.is_superseded:
            status = self.cells["status"]
            self._table.put(self.row, _SUPERSEDED, f"{_NOTE.format(status)} {self.cells.get(_SUPERSEDED, '')}".strip())
            if status.lower() in _STATUSES:
                self._table.put(self.row, "status", _SUPERSEDED)

    def _agrees_with(self, new: Record) -> bool:
        """With no record, a difference may be a person's work. So the mask and the figures must be the new ones."""
        if bool(self.output) != bool(new.outline):
            return False
        if self.output:
            path = self._folder / self.output
            if path.parent != self._folder / FOLDERS["output"]:
                return False
            if path.exists() and outline_digest(path) != new.outline:
                return False
        if self.cells["status"].lower() == "ok" and new.cells["status"] != "ok":
            return False
        figures = new.cells.keys() - {"input", "status", "reason", *FOLDERS, *ASSESSMENT, *ORIGIN}
        return all(holds(cell, new.cells[column]) for column in figures if (cell := self.cells.get(column.lower())))
