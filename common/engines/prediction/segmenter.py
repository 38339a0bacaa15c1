"""Segmenting many inputs into one results folder."""

import logging
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser

from common import io
from common.arguments import as_flag, as_path
from common.engines.prediction.case_engine import CaseEngine
from common.engines.prediction.inputs import distinct_names
from common.engines.prediction.loading import joined, member_folders
from common.engines.prediction.predictor import Predictor
from common.engines.prediction.results.cells import columns_of, input_cells, prediction_cells
from common.engines.prediction.results.fingerprints import config_digest, input_digest, outline_digest, settings_digest
from common.engines.prediction.results.folder import TABLE, open_results, own_paths
from common.engines.prediction.results.journal import Record
from common.engines.prediction.results.ledger import Result
from common.engines.prediction.workers import map_in_threads, torch_threads
from common.errors import DgsegError
from common.io.files import claims_dicom, is_folder, real_path, writing
from common.io.probabilities import probabilities_suffix
from common.io.video import is_video, open_video
from common.store.unpacking import sha256

logger = logging.getLogger(__name__)


class Segmenter(CaseEngine):
    """Writes ``masks/``, ``previews/`` and ``results.csv``. A bad input fails alone, and ``run`` raises at the end.

    Each result is recorded as it is made. What an earlier run finished is skipped, and what a person changed stays.

    Args:
        nifti: write a DICOM input's mask as NIfTI, or PNG, and not as DICOM SEG.
        probabilities: also write each class's probability, on the input's grid, to ``probabilities/``.
        masks: also write the masks of a video, which otherwise gets only its tables and previews.
        rtstruct: also write a DICOM series' mask as an RT Structure Set, to ``rtstruct/``.
        with_bundles: other bundles of the task, whose probabilities are averaged with the predictor's.
        series: which series of a DICOM study to take: its number, its UID or a pattern for its description.
        config: the config that built the predictor. An input is segmented again if that has changed.

    Example:
        >>> Segmenter(load_bundle("polyp"), [Path("frame.jpg").absolute()], "OUT").run()
    """

    def __init__(
        self,
        predictor: Predictor,
        inputs: Sequence[Path],
        output_dir: Any,
        *,
        nifti: bool = False,
        previews: bool = True,
        probabilities: bool = False,
        masks: bool = False,
        rtstruct: bool = False,
        with_bundles: Any = (),
        series: str | int | None = None,
        config: ConfigParser | None = None,
        val_handlers: Sequence[Any] = (),
    ) -> None:
        if config is not None:
            predictor.config_digest = config_digest(config)
        predictor = joined(predictor, member_folders(with_bundles))
        super().__init__(predictor, inputs, val_handlers, "Segmenting")
        self.output_dir = output_dir
        self.nifti = as_flag(nifti, "nifti")
        self.previews = as_flag(previews, "previews")
        self.probabilities = as_flag(probabilities, "probabilities")
        self.masks = as_flag(masks, "masks")
        self.rtstruct = as_flag(rtstruct, "rtstruct")
        self.series = series
        self._names = distinct_names(inputs, predictor.task.channels)
        self._not_images = getattr(inputs, "not_images", 0)
        self._columns = columns_of(predictor)

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self.predictor.require_weights()
        self.folder = as_path(self.output_dir, "output_dir")
        if not self.cases:
            raise DgsegError("There is nothing to segment. Pass --dataset_dir with a file or a folder.")
        if self.rtstruct and self.predictor.task.kind == "picture":
            raise DgsegError("An RTSTRUCT outlines a volume, but this bundle takes pictures. Leave out --rtstruct.")
        series = None if self.series is None else str(self.series)
        self._settings = settings_digest(self.predictor, {"nifti": self.nifti, "series": series})
        self._own_paths = own_paths(self.folder.resolve())
        self.rows, self._skipped = [], 0
        try:
            self._segment_all(global_epoch)
        except KeyboardInterrupt:
            logger.warning(f"Interrupted. The same command does the rest. {self._summary()}")
            raise
        except DgsegError as error:
            if not self.rows:
                raise
            raise DgsegError(f"{error} The same command then does the rest. {self._summary()}") from error
        if failed := sum(row["status"] == "failed" for row in self.rows):
            raise DgsegError(f"{failed} of {len(self.rows)} inputs failed. {self._summary()}")
        logger.info(self._summary())

    def process(self, case: Path) -> list[dict[str, Any]]:
        result = self._pending[case].result()
        del self._pending[case]
        return [self._record(result)]

    def conclude(self) -> None:
        self._results.flush()

    def _segment_all(self, global_epoch: int) -> None:
        self._pending = {}
        self._threads, self._one_video, self._stop = torch.get_num_threads(), threading.Lock(), threading.Event()
        with open_results(self.folder, self._columns, set(map(real_path, self.cases))) as self._results:
            try:
                with map_in_threads(self._result, self.predictor, self.cases) as self._pending:
                    try:
                        super().run(global_epoch)
                    finally:
                        self._stop.set()  # Cases that have begun are finished, but a video may take an hour.
            except KeyboardInterrupt:
                done = [future for future in self._pending.values() if future.done() and not future.cancelled()]
                self.rows += [self._record(future.result()) for future in done if not future.exception()]
                raise

    def _record(self, result: Result) -> dict[str, Any]:
        self._results.add(result)
        row = result.record.cells
        if result.is_skipped:
            self._skipped += 1
        elif row["status"] != "ok":
            logger.warning(row["reason"] if row["status"] == "failed" else f"Review {row['input']}: {row['reason']}")
        return row

    def _summary(self) -> str:
        statuses = Counter(row["status"] for row in self.rows)
        parts = [", ".join(f"{statuses[status]} {status}" for status in ("ok", "review", "failed"))]
        if self._skipped:
            parts.append(f"{self._skipped} skipped as finished and unchanged")
        parts.append(
            "1 file was not an image" if self._not_images == 1 else f"{self._not_images} files were not images"
        )
        return f"{'; '.join(parts)}: see {self.folder / TABLE}"

    def _result(self, predictor: Predictor, case: Path) -> Result:
        # Before it is read, so that an input which changes meanwhile is not taken for finished.
        source = input_digest(case, self._own_paths, predictor.task.channels)
        is_stream = predictor.task.kind == "picture" and self.series is None and is_video(case)
        if record := self._results.finished(case, source, self._settings, self._file_columns(case, is_stream)):
            return Result(record, is_skipped=True)
        cells = input_cells(predictor, str(case))
        try:
            found, drafts = (self._segment_video if is_stream else self._segment_image)(predictor, case)
        except CancelledError:
            raise
        except _FolderError as error:
            with writing(self.folder):
                raise error.fault from None
        except Exception as error:
            reason = str(error) if isinstance(error, DgsegError) else f"{case}: {type(error).__name__}: {error}"
            return Result(Record(cells | {"status": "failed", "reason": reason}, source, self._settings))
        cells |= found
        cells |= {column: draft.name for column, draft in drafts.items()}
        files = {draft.name: sha256(draft) for draft in drafts.values()}
        record = Record(cells, source, self._settings, outline_digest(drafts["output"]), files)
        return Result(record, self._names[case], drafts)

    def _file_columns(self, case: Path, is_stream: bool) -> list[str]:
        wanted = {"output": True, "preview": self.previews, "probabilities": self.probabilities}
        wanted["rtstruct"] = self.rtstruct and (is_folder(case) or claims_dicom(case))
        if is_stream:
            wanted |= {"frames": True, "findings": True, "video": self.previews, "masks": self.masks}
        return [column for column, is_wanted in wanted.items() if is_wanted]

    def _segment_video(self, predictor: Predictor, case: Path) -> tuple[dict[str, Any], dict[str, Path]]:
        from common.engines.prediction.video.files import VideoFiles

        video = open_video(case, rule=predictor.task.rule)
        options = {name: getattr(self, name) for name in ("previews", "masks", "probabilities", "nifti")}
        files = VideoFiles(predictor, video, self._results.draft, **options)
        # One video keeps every core busy.
        with self._one_video, torch_threads(self._threads), _folder_faults():
            files.write(self._stop)
        counts = {"frame_count": files.result.frame_count, "finding_count": len(files.result.findings)}
        return prediction_cells(files.result) | counts, files.drafts

    def _segment_image(self, predictor: Predictor, case: Path) -> tuple[dict[str, Any], dict[str, Path]]:
        prediction = predictor.segment(case, series=self.series, probabilities=self.probabilities)
        drafts = {"output": self._results.draft(io.mask_suffix(prediction.scan, self.nifti))}
        with _folder_faults():
            predictor.save(prediction, drafts["output"], self.nifti)
            if self.previews:
                drafts["preview"] = self._results.draft(".png")
                io.write_preview(
                    drafts["preview"],
                    prediction.mask,
                    prediction.scan,
                    predictor.task.structures,
                    descriptions=predictor.task.described,
                    findings=predictor.findings(prediction),
                )
            if self.probabilities:
                drafts["probabilities"] = self._results.draft(probabilities_suffix(prediction.scan))
                predictor.save_probabilities(prediction, drafts["probabilities"])
            if self.rtstruct and io.mask_suffix(prediction.scan) == ".dcm":
                from common.engines.prediction.dicom_results import save_rtstruct

                drafts["rtstruct"] = self._results.draft(".dcm")
                save_rtstruct(predictor, prediction, drafts["rtstruct"])
            elif self.rtstruct:
                logger.warning(f"{case} gets no RTSTRUCT, as it has no DICOM images for one to refer to.")
        return prediction_cells(prediction), drafts


@contextmanager
def _folder_faults() -> Iterator[None]:
    try:
        yield
    except DgsegError as error:
        if isinstance(error.__cause__, OSError):
            raise _FolderError(error.__cause__) from error
        raise


class _FolderError(Exception):
    """A fault of the results folder, such as a full disk. It is not the input's, and stops the run."""

    def __init__(self, fault: OSError) -> None:
        self.fault = fault
