"""What dgseg itself wrote into a results folder. Whatever differs from that is a person's work."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from common.engines.prediction.results.appending import append_lines
from common.engines.prediction.results.table import holds
from common.io.files import reading

OWN_FOLDER = ".dgseg"
JOURNAL = f"{OWN_FOLDER}/journal.jsonl"


@dataclass(frozen=True)
class Record:
    """One result, as it was written.

    Attributes:
        cells: its row.
        source: a digest of the input's content; empty if that could not be read.
        settings: a digest of the model, the options and the version of dgseg.
        outline: a digest of what the mask marks; empty for a failure.
        files: the SHA-256 of each of its files, by its path in the folder.
    """

    cells: dict[str, Any]
    source: str
    settings: str
    outline: str = ""
    files: dict[str, str] = field(default_factory=dict)

    def edits(self, cells: Mapping[str, str]) -> set[str]:
        """The columns in which a row differs from this record, those that a person added included."""
        written = {column.lower(): value for column, value in self.cells.items()}
        return {column for column, cell in cells.items() if not holds(cell, written.get(column))}


def _slot(cells: Mapping[str, Any]) -> tuple[str, ...]:
    texts = (cells.get(column) or "" for column in ("input", "bundle", "output"))
    return tuple(text.strip().encode(errors="backslashreplace").decode() for text in texts)


class Journal:
    """A line of JSON for each result. A line is written before the row and the files that it describes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._versions: dict[tuple[str, ...], list[Record]] = defaultdict(list)
        self._latest: dict[tuple[str, str], Record] = {}
        self._writers: dict[str, Record] = {}
        if path.exists():
            with reading(path, "a journal of results"), path.open("rb") as lines:
                for line in lines:
                    try:
                        self._index(Record(**json.loads(line)))
                    except (ValueError, TypeError):
                        continue  # Cut short by a power failure. Its result is then treated as a person's.

    def add(self, records: Sequence[Record]) -> None:
        if new := [record for record in records if record != self.latest(record.cells["input"], record.settings)]:
            append_lines(self._path, "".join(json.dumps(vars(record)) + "\n" for record in new).encode())
            for record in new:
                self._index(record)

    def latest(self, source: str, settings: str) -> Record | None:
        """The last result for the input at the path ``source``, unless one of its files has gone to another since."""
        record = self._latest.get((source, settings))
        return record if record and all(self._writers[name] is record for name in record.files) else None

    def behind(self, cells: Mapping[str, str]) -> Record | None:
        """The record of a row. That is an earlier one if a spreadsheet saved the row as it was before a rerun."""
        versions = self._versions.get(_slot(cells), [])
        if len(versions) > 1:
            return min(reversed(versions), key=lambda record: len(record.edits(cells)))
        return versions[0] if versions else None

    def digests(self, cells: Mapping[str, Any], name: str) -> set[str]:
        """Every content that dgseg gave the file ``name`` of a row."""
        return {record.files[name] for record in self._versions.get(_slot(cells), []) if name in record.files}

    def _index(self, record: Record) -> None:
        self._versions[_slot(record.cells)].append(record)
        self._latest[record.cells["input"], record.settings] = record
        self._writers |= dict.fromkeys(record.files, record)
