"""What the application's operators do, with a log that names no patient."""

import logging
import re
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from common import io
from common.deploy.inbox import numbered_inputs
from common.engines.prediction.dicom_results import dicom_results
from common.engines.prediction.predictor import Prediction, Predictor
from common.errors import DgsegError
from common.io.dicom.series import without_descriptions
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
        objects = dicom_results(self.predictor, prediction, reason=self._without_folders(prediction.reason))
        paths = {name: self._output / f"{objects['seg'].SOPInstanceUID}.{name}.dcm" for name in objects}
        # None appears until all are written. A file of the same name is the same result, and stays.
        with ExitStack() as drafts:
            for name, path in paths.items():
                if not path.is_file():
                    objects[name].save_as(drafts.enter_context(io.atomic_path(path)))
        self._written += 1
        level = logging.WARNING if prediction.status == "review" else logging.INFO
        self._log(level, f"{prediction.scan.name}: {prediction.status}, in {paths['seg'].name}. {prediction.reason}")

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
