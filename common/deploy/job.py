"""What the application's operators do, with a log that names no patient."""

import logging
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from common import io
from common.deploy.inbox import numbered_inputs
from common.engines.prediction.predictor import Prediction, Predictor
from common.errors import DgsegError
from common.io.dicom.seg import make_seg
from common.io.dicom.series import without_descriptions
from common.io.dicom.sr import make_sr
from common.io.files import is_dicom, is_out_of_reach

logger = logging.getLogger(__name__)


class Job:
    """One run over an input folder. A bad input fails alone, and ``conclude`` raises at the end.

    Args:
        scratch: an empty folder, which must last as long as the job.
        series: the series to take of each study: its number, its UID or a pattern for its description.
    """

    def __init__(
        self, predictor: Predictor, source: Path, output: Path, scratch: Path, *, series: str | None = None
    ) -> None:
        self.predictor = predictor
        self.inputs = numbered_inputs(source, predictor.task.kind, scratch / "input")
        self._output = output.absolute()
        self._scratch = scratch
        self._series = series
        self._written = 0
        logger.info(f"Segmenting {len(self.inputs)} input(s) with {' '.join(predictor.name)} on {predictor.hardware}.")

    def read(self, path: Path) -> io.Scan:
        if path.is_symlink() and is_out_of_reach(path):
            raise DgsegError(f"{path} is a dead link, or a folder that cannot be opened. Mend or remove it.")
        if path.is_file() and not is_dicom(path):
            raise DgsegError(f"{path} is not DICOM, though it is named so. It may be damaged: export it again.")
        return self.predictor.task.read_scan(path, series=self._series)

    def write(self, prediction: Prediction) -> None:
        name, version = self.predictor.name
        task = self.predictor.task
        seg = make_seg(prediction.mask, prediction.scan, task.structures, (name, version), task.described)
        report = make_sr(
            seg,
            prediction.scan,
            measurements=prediction.measurements,
            needs_review=prediction.status == "review",
            reason=self._without_folders(prediction.reason),
            assessment=prediction.assessment,
            descriptions=task.described,
        )
        # Named by a new UID, so that nothing is overwritten. Neither appears until both are written.
        seg_path, report_path = (self._output / f"{seg.SOPInstanceUID}.{kind}.dcm" for kind in ("seg", "sr"))
        with io.atomic_path(seg_path) as seg_draft, io.atomic_path(report_path) as report_draft:
            seg.save_as(seg_draft)
            report.save_as(report_draft)
        self._written += 1
        level = logging.WARNING if prediction.status == "review" else logging.INFO
        self._log(level, f"{prediction.scan.name}: {prediction.status}, in {seg_path.name}. {prediction.reason}")

    @contextmanager
    def attempt(self, name: str | Path) -> Iterator[None]:
        """Log why a step failed for one input, and carry on. Other libraries' messages may quote its header."""
        try:
            yield
        except DgsegError as error:
            reason = str(error).replace(str(self._output), "output")
            if error.__cause__ and not isinstance(error.__cause__, DgsegError):
                reason = re.sub(r"\(.*\)", f"({type(error.__cause__).__name__})", reason, flags=re.DOTALL)
            self._log(logging.ERROR, f"{name}: failed. {reason}")
        except Exception as error:
            where = "".join(traceback.format_tb(error.__traceback__))
            self._log(logging.ERROR, f"{name}: failed with {type(error).__name__}. `dgseg predict` says more.\n{where}")

    def conclude(self) -> None:
        if missing := len(self.inputs) - self._written:
            raise DgsegError(f"{missing} of {len(self.inputs)} inputs got no result.")

    def _without_folders(self, text: str) -> str:
        return text.replace(f"{self._scratch}/", "")

    def _log(self, level: int, message: str) -> None:
        logger.log(level, without_descriptions(self._without_folders(message)).strip())
