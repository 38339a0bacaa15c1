"""Segmenting many inputs into one output folder."""

import itertools
import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from common import io
from common.arguments import as_flag, as_path
from common.engines.prediction.case_engine import CaseEngine
from common.engines.prediction.inputs import distinct_names
from common.engines.prediction.predictor import Predictor
from common.engines.prediction.review import ASSESSMENT
from common.engines.prediction.workers import map_in_threads
from common.errors import DgsegError

logger = logging.getLogger(__name__)

_COLUMNS = ["input", "output", "status", "reason", "preview", "bundle"]


class Segmenter(CaseEngine):
    """Writes ``masks/``, ``previews/`` and ``results.csv``. A bad input fails alone, and ``run`` raises at the end.

    Earlier results in the folder stay. Only those of the same input, model and format are replaced.

    Args:
        nifti: write a DICOM input's mask as NIfTI, or PNG, and not as DICOM SEG.
    """

    def __init__(
        self,
        predictor: Predictor,
        inputs: Sequence[Path],
        output_dir: Any,
        nifti: bool = False,
        previews: bool = True,
        val_handlers: Sequence[Any] = (),
    ) -> None:
        super().__init__(predictor, inputs, val_handlers, "Segmenting")
        self.output_dir = output_dir
        self.nifti = as_flag(nifti, "nifti")
        self.previews = as_flag(previews, "previews")
        self._bundle = " ".join(predictor.name)
        self._inputs = {path.resolve() for path in inputs}
        self._names = distinct_names(inputs)

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self.predictor.require_weights()
        self.folder = as_path(self.output_dir, "output_dir")
        if not self._inputs:
            raise DgsegError("There is nothing to segment. Pass --dataset_dir with a file or a folder.")
        self._table = self.folder / "results.csv"
        try:
            earlier = io.read_table(self._table, _COLUMNS) if self._table.exists() else []
        except DgsegError as error:
            raise DgsegError(f"{self._table} is not a table of dgseg's. Choose another output folder.") from error
        self._results: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
        for row in earlier:
            self._results[row["input"], row["bundle"]].append(row)
        for case in self.cases:
            self._results.setdefault((str(case), self._bundle), [])  # So that rows stand in the inputs' order.
        self._claimed: set[str] = set()
        self._claiming = threading.Lock()
        try:
            with map_in_threads(self._record, self.predictor, self.cases) as self._pending:
                super().run(global_epoch)
        finally:
            # Also after an interruption, so that no finished mask goes unlisted.
            rows = list(itertools.chain(*self._results.values()))
            measured = [column for measure in self.predictor.measurements for column in measure.columns]
            columns = dict.fromkeys(itertools.chain(_COLUMNS, measured, ASSESSMENT, *rows))
            io.write_table(self._table, list(columns), rows)
        if failed := sum(row["status"] == "failed" for row in self.rows):
            raise DgsegError(f"{failed} of {len(self.rows)} inputs failed. The reasons are in {self._table}.")

    def process(self, case: Path) -> list[dict[str, Any]]:
        row = self._pending[case].result()
        if row["status"] != "ok":
            logger.warning(row["reason"] if row["status"] == "failed" else f"Review {case}: {row['reason']}")
        return [row]

    def conclude(self) -> None:
        counts = Counter(row["status"] for row in self.rows)
        logger.info(f"{', '.join(f'{count} {status}' for status, count in counts.items())}: see {self._table}")

    def _record(self, predictor: Predictor, case: Path) -> dict[str, Any]:
        key = str(case), self._bundle
        row: dict[str, Any] = {"input": key[0], "bundle": key[1]}
        try:
            row |= self._segment(predictor, case, self._results[key])
        except Exception as error:
            reason = str(error) if isinstance(error, DgsegError) else f"{case}: {type(error).__name__}: {error}"
            row |= {"status": "failed", "reason": reason}
        still_on_disk = [old for old in self._results[key] if old.get("output") not in (None, "", row.get("output"))]
        self._results[key] = [*still_on_disk, row]
        return row

    def _segment(self, predictor: Predictor, path: Path, earlier: list[dict[str, Any]]) -> dict[str, Any]:
        prediction = predictor.segment(path)
        suffix = io.mask_suffix(prediction.scan, self.nifti)
        mask, preview = self._claim_paths(self._names[path], suffix, earlier)
        predictor.save(prediction, self.folder / mask, self.nifti)
        if self.previews:
            io.write_preview(self.folder / preview, prediction.mask, prediction.scan, predictor.task.structures)
        written = {"output": mask, "preview": preview if self.previews else None}
        verdict = {"status": prediction.status, "reason": prediction.reason}
        return written | verdict | prediction.measurements | prediction.assessment

    def _claim_paths(self, name: str, suffix: str, earlier: list[dict[str, Any]]) -> tuple[str, str]:
        def is_free(relative: str) -> bool:
            path = self.folder / relative
            replaces_its_own = any(relative in (row.get("output"), row.get("preview")) for row in earlier)
            is_taken = relative.casefold() in self._claimed or path.resolve() in self._inputs
            return (replaces_its_own or not path.exists()) and not is_taken

        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        pairs = ((f"masks/{stem}{suffix}", f"previews/{stem}.png") for stem in names)
        with self._claiming:
            mask, preview = next(pair for pair in pairs if all(map(is_free, pair)))
            self._claimed |= {mask.casefold(), preview.casefold()}
        return mask, preview
