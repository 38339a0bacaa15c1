"""One run's hold on a results folder."""

import itertools
import logging
import shutil
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from common.engines.prediction.results.journal import JOURNAL, OWN_FOLDER, Journal, Record
from common.engines.prediction.results.ledger import FileChanges, Ledger, Result
from common.engines.prediction.results.rows import FOLDERS
from common.engines.prediction.results.table import TABLE, ResultsTable, TableChangedError
from common.io.files import writing
from common.store.unpacking import sha256

logger = logging.getLogger(__name__)

# Changing an earlier row means writing the whole table. Such results are gathered, to keep that to this share of a run.
_REWRITING_SHARE = 0.03


@contextmanager
def open_results(path: Path, columns: Sequence[str], inputs: Collection[Path]) -> Iterator["ResultsFolder"]:
    """Lock the folder, waiting for any other run that has it, and record every result that was added on leaving."""
    own = path / OWN_FOLDER
    lock, drafts = FileLock(own / "lock"), own / "drafts"
    with writing(path):
        own.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            logger.warning(f"Another run is writing to {path}. Waiting until it ends.")
            lock.acquire()
    try:
        shutil.rmtree(drafts, ignore_errors=True)
        folder = ResultsFolder(path, columns, inputs)
        try:
            yield folder
        except KeyboardInterrupt:
            folder.flush()
            raise
        folder.flush()
    finally:
        shutil.rmtree(drafts, ignore_errors=True)
        lock.release()


class ResultsFolder:
    """Records results one by one: first in the journal, then in the table, and only then do their files appear.

    So wherever a run is stopped, each mask has its row. ``draft`` and ``finished`` may be called from any thread.

    Args:
        columns: those of a new table.
        inputs: the resolved paths of this run's inputs.
    """

    def __init__(self, path: Path, columns: Sequence[str], inputs: Collection[Path]) -> None:
        self.path = path
        self._columns = columns
        self._inputs = inputs
        self._journal = Journal(path / JOURNAL)
        self._ledger: Ledger | None = self._read()
        self._draft_numbers = itertools.count()
        self._entered: dict[tuple[str, str], Result] = {}
        self._waiting: list[Result] = []
        self._next_rewrite = 0.0

    def draft(self, suffix: str) -> Path:
        """Where to write a file of a result that is still to be added."""
        return self.path / OWN_FOLDER / "drafts" / f"{next(self._draft_numbers)}{suffix}"

    def finished(self, case: Path, source: str, settings: str, columns: Collection[str]) -> Record | None:
        """The result of an earlier run for this very content and these settings, if it has a file in each column."""
        record = self._journal.latest(str(case), settings)
        if record is None or not source or record.source != source:
            return None
        names = [record.cells.get(column) for column in columns]
        return record if all(name and self._is_in_place(record, name) for name in names) else None

    def add(self, result: Result) -> None:
        if self._ledger and not self._ledger.has_rows_for(result):
            self._commit([result])
        else:
            self._waiting.append(result)
        if self._waiting and time.monotonic() >= self._next_rewrite:
            self.flush()

    def flush(self) -> None:
        results, self._waiting = self._waiting, []
        self._commit(results)

    def _commit(self, results: Sequence[Result]) -> None:
        while True:
            # Until it is saved, the ledger is ahead of the table and of no use to a later call.
            ledger, self._ledger = self._ledger, None
            earlier: Sequence[Result] = ()
            if ledger is None or ledger.table.is_outdated():
                # A spreadsheet saves the table as it was when opened, without what has been entered since.
                ledger, earlier = self._read(), list(self._entered.values())
            changes = FileChanges()
            for result in earlier:
                ledger.enter(result, FileChanges())
            records = [ledger.enter(result, changes) for result in results]
            self._journal.add(records)
            started = time.monotonic()
            try:
                ledger.table.save()
            except TableChangedError:
                continue
            self._next_rewrite = max(self._next_rewrite, started + (time.monotonic() - started) / _REWRITING_SHARE)
            self._apply(changes)
            for record, result in zip(records, results, strict=True):
                # The service may do an input again. Entering its earlier result too would supersede the later one.
                key = record.cells["input"], record.cells["bundle"]
                self._entered.pop(key, None)
                self._entered[key] = Result(record, is_skipped=result.is_skipped)
            self._ledger = ledger
            return

    def _apply(self, changes: FileChanges) -> None:
        for draft, path in changes.moves.items():
            with writing(path):
                path.parent.mkdir(exist_ok=True)
                shutil.move(draft, path)
        for path in changes.removals:
            with writing(path):
                path.unlink(missing_ok=True)

    def _read(self) -> Ledger:
        return Ledger(ResultsTable(self.path / TABLE, self._columns), self._journal, self.path, self._inputs)

    def _is_in_place(self, record: Record, name: str) -> bool:
        """Whether the file is there, corrected or not, and is not the one before it, as a killed run may leave it."""
        path = self.path / name
        before = self._journal.digests(record.cells, name) - {record.files[name]}
        return path.is_file() and not (before and sha256(path) in before)


def own_paths(path: Path) -> list[Path]:
    """What a run writes in the results folder ``path``."""
    return [path / name for name in (TABLE, *FOLDERS.values())]
