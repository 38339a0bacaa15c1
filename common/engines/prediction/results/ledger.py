"""Entering results in the table, and choosing the names of their files."""

import functools
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from common.engines.prediction.results.fingerprints import outline_digest
from common.engines.prediction.results.journal import Journal, Record
from common.engines.prediction.results.rows import FOLDERS, EarlierRow
from common.engines.prediction.results.table import ResultsTable, Row
from common.store.unpacking import sha256

# Room is left for a number and an extension within a file system's 255 bytes.
_MOST_NAME_BYTES = 230


@dataclass(frozen=True)
class Result:
    """What became of one input.

    Attributes:
        record: with ``drafts``, its files are named by those, and get their real names as it is entered.
        name: what its files are called, if that name is free.
        drafts: its files, written but not yet in place, by the column that names each.
        is_skipped: it was finished by an earlier run.
    """

    record: Record
    name: str = ""
    drafts: Mapping[str, Path] = field(default_factory=dict)
    is_skipped: bool = False


@dataclass
class FileChanges:
    """What is to be done once the table is saved."""

    moves: dict[Path, Path] = field(default_factory=dict)
    removals: list[Path] = field(default_factory=list)


class Ledger:
    """Changes the table in memory, and no file.

    Args:
        inputs: the resolved paths of this run's inputs, which are never replaced or removed.
    """

    def __init__(self, table: ResultsTable, journal: Journal, folder: Path, inputs: Collection[Path]) -> None:
        self.table = table
        self._journal = journal
        self._folder = folder
        self._inputs = inputs
        self._real_folder = functools.cache(os.path.realpath)
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._listed: Counter[str] = Counter()
        for row in table.rows:
            self._rows[self._key(table.get(row, "input"))].append(row)
            self._listed.update(self._files(row))

    def has_rows_for(self, result: Result) -> bool:
        return bool(self._rows.get(self._key(result.record.cells["input"])))

    def enter(self, result: Result, changes: FileChanges) -> Record:
        """Make ``result`` the row that holds for its input and model, and return its record as it then stands."""
        new = result.record
        rows = self._rows[self._key(new.cells["input"])]
        earlier = [EarlierRow(row, self.table, self._journal, self._folder) for row in rows]
        if result.is_skipped:
            earlier = [row for row in earlier if row.record]  # The others were added by a person, since.
        rivals = [row for row in earlier if row.is_rival_of(new)]
        heirs = self._heirs(result, rivals)
        for row in heirs:
            self._listed.subtract(self._files(row.row))
        if result.drafts:
            new = self._name_files(result, heirs[0] if heirs else None, changes)
        if heirs:
            new = self._settle_other_files(new, heirs[0], changes)
        for row in earlier:
            if row in heirs:
                row.become(new)
                self._listed.update(self._files(row.row))
            elif row in rivals and not row.output and row.is_untouched():
                rows[:] = [other for other in rows if other is not row.row]
                self.table.remove_row(row.row)
            elif row in rivals or row.is_of_other_content(new):
                row.supersede()
        if not heirs and not (result.is_skipped and self._is_listed_apart_from(new, rivals)):
            rows.append(self._add_row(new))
        return new

    def _heirs(self, result: Result, rivals: list[EarlierRow]) -> list[EarlierRow]:
        """The row that becomes the result's own, with any copy of it that a person made."""
        if result.record.outline and not result.drafts:
            rivals = [row for row in rivals if row.output in ("", result.record.cells["output"])]
        fit = [row for row in rivals if row.may_become(result.record)]
        fit.sort(key=lambda row: (not row.output, row.is_superseded))
        return [row for row in fit if (row.output, row.is_superseded) == (fit[0].output, fit[0].is_superseded)]

    def _name_files(self, result: Result, heir: EarlierRow | None, changes: FileChanges) -> Record:
        """Name the drafts after the row that they take over, or else with the first name that is free for all."""
        new = result.record
        suffixes = {column: "".join(draft.suffixes) for column, draft in result.drafts.items()}
        # A video's output is its table of frames, which lies in the folder of the later column.
        folders = {draft: FOLDERS[column] for column, draft in result.drafts.items()}
        name = os.fsencode(result.name)[-_MOST_NAME_BYTES:].decode(errors="ignore")
        own = [PurePosixPath(heir.output).name.removesuffix(suffixes["output"])] if heir and heir.output else []
        # If the result is the same, a file that a person changed stays as it is, in the row that it belongs to.
        staying = [heir.cells.get(column) for column in FOLDERS] if heir and heir.is_repeated_by(new) else []
        for stem in itertools.chain(own, [name], (f"{name}-{number}" for number in itertools.count(2))):
            names = {column: f"{folders[draft]}/{stem}{suffixes[column]}" for column, draft in result.drafts.items()}
            cells = new.cells | names
            replaced = {column for column in names if self._may_write(new, column, cells, heir)}
            if all(column in replaced or names[column] in staying for column in names):
                break
        changes.moves |= {result.drafts[column]: self._folder / names[column] for column in replaced}
        return replace(new, cells=cells, files={names[column]: new.files[new.cells[column]] for column in names})

    def _may_write(self, new: Record, column: str, cells: Mapping[str, str], heir: EarlierRow | None) -> bool:
        name = cells[column]
        path = self._folder / name
        if self._listed[name.casefold()]:
            return False
        if not os.path.lexists(path):
            return True
        if not path.is_file() or path.resolve() in self._inputs:
            return False
        ours = self._journal.digests(cells, name) | self._journal.digests(heir.cells if heir else {}, name)
        if sha256(path) in {new.files[new.cells[column]], *ours}:
            return True
        # The very same mask, which a killed run of 0.2.0 left with no row.
        return column == "output" and not heir and not ours and outline_digest(path) == new.outline

    def _settle_other_files(self, new: Record, heir: EarlierRow, changes: FileChanges) -> Record:
        """The row's files that were not made again stay in it if they still hold. Otherwise they are removed."""
        if (old := heir.record) is None:
            return new
        still_hold = (old.source, old.settings, old.cells["output"]) == (new.source, new.settings, new.cells["output"])
        for column in FOLDERS:
            name = old.cells.get(column)
            if not name or name in new.files or not (path := self._folder / name).exists():
                continue
            is_needed = self._listed[name.casefold()] or path.resolve() in self._inputs
            if not still_hold and not is_needed and heir.is_as_written(name):
                changes.removals.append(path)
            elif new.outline and not new.cells.get(column):
                new = replace(new, cells=new.cells | {column: name}, files=new.files | {name: old.files[name]})
        return new

    def _is_listed_apart_from(self, new: Record, rivals: list[EarlierRow]) -> bool:
        """Whether the mask is in a row that is no longer known by its input, such as one given a pseudonym."""
        output = new.cells["output"]
        return self._listed[output.casefold()] > sum(row.output == output for row in rivals)

    def _add_row(self, new: Record) -> Row:
        row = self.table.add_row(new.cells)
        for column, value in new.cells.items():
            self.table.put(row, column, value)
        self._listed.update(self._files(row))
        return row

    def _files(self, row: Row) -> list[str]:
        """In lower case, as the folder may be copied to a file system that ignores case."""
        return list({name.casefold() for column in FOLDERS if (name := self.table.get(row, column))})

    def _key(self, path: str) -> str:
        """The same for an input however its folder was spelled."""
        folder, name = os.path.split(path.strip().encode(errors="backslashreplace").decode())
        return f"{self._real_folder(folder)}/{name}"
