"""What the Deploy application and the service do with DICOM inputs, with a log that names no patient."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydicom import Dataset

from common import io
from common.deploy.log import without_message
from common.deploy.status import FAILED, UNSUITABLE
from common.engines.prediction.dicom_results import dicom_results
from common.engines.prediction.predictor import Prediction, Predictor
from common.errors import DgsegError, UnsuitableError
from common.io.dicom.headers import Frame, read_frames, study_of
from common.io.dicom.series import without_descriptions
from common.io.dicom.unsegmented import can_be_referred_to, make_unsegmented_report
from common.io.files import is_dicom, is_out_of_reach

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """What became of one input.

    Attributes:
        status: the prediction's, or else ``FAILED`` or ``UNSUITABLE``.
        reason: as the input's report gives it. It may quote the descriptions of series.
        logged_reason: the same, without anything that may name a patient.
        files: its results with the SEG first, or else the reports that say why it has none.
    """

    status: str
    reason: str
    logged_reason: str
    files: Sequence[Path] = field(default_factory=list)


class Job:
    """One bundle's run over some inputs. A bad input fails alone, and gets a report that says why.

    Args:
        inputs: paths in ``scratch``, whose names there may be logged.
        series: the series to take of each study: its number, its UID or a pattern for its description.
        rtstruct: a volume also gets an RT Structure Set.

    Example:
        >>> job = Job(load_bundle("prostate_mri"), [scratch / "study"], Path("OUT"), scratch)
        >>> job.run(scratch / "study")
        >>> job.outcomes[scratch / "study"].files
    """

    def __init__(
        self,
        predictor: Predictor,
        inputs: Sequence[Path],
        output: Path,
        scratch: Path,
        *,
        series: str | None = None,
        rtstruct: bool = False,
    ) -> None:
        self.predictor = predictor
        self.inputs = inputs
        self.outcomes: dict[Path, Outcome] = {}
        self._every_input = set(inputs)
        self._output = output.absolute()
        self._scratch = scratch
        self._series = series
        self._rtstruct = rtstruct

    def run(self, path: Path) -> Prediction | None:
        """Take one input through every step."""
        with self.attempt(path):
            prediction = self.predictor.segment(self.read(path))
            self.write(prediction)
            return prediction
        return None

    def read(self, path: Path) -> io.Scan:
        if path.is_symlink() and is_out_of_reach(path):
            raise DgsegError(f"{path} is a dead link, or a folder that cannot be opened. Repair or remove it.")
        if path.is_file() and not is_dicom(path):
            raise DgsegError(f"{path} is not DICOM, though it is named so. It may be damaged: export it again.")
        return self.predictor.task.read_scan(path, series=self._series)

    def write(self, prediction: Prediction) -> None:
        reason = self.without_folders(prediction.reason)
        objects = dicom_results(self.predictor, prediction, reason=reason, rtstruct=self._rtstruct)
        files = save_objects(objects, self._output)
        path = Path(prediction.scan.name)
        outcome = self.outcomes[path] = Outcome(prediction.status, reason, without_descriptions(reason), files)
        level = logging.WARNING if prediction.status == "review" else logging.INFO
        self._log(level, path, f"{outcome.status}, in {files[0].name}. {outcome.logged_reason}")

    @contextmanager
    def attempt(self, path: str | Path) -> Iterator[None]:
        """Note why a step failed for one input, and carry on. Other libraries' messages may quote its header."""
        try:
            yield
        except DgsegError as error:
            reason = str(error).replace(str(self._output), "output")
            if error.__cause__ and not isinstance(error.__cause__, DgsegError):
                reason = re.sub(r"\(.*\)", f"({type(error.__cause__).__name__})", reason, flags=re.DOTALL)
            status = UNSUITABLE if isinstance(error, UnsuitableError) else FAILED
            # A report would blame the images for a full disk.
            self.give_up(Path(path), reason, status=status, report=not isinstance(error, _OutputError))
        except Exception as error:
            self.give_up(Path(path), f"{path} met an unforeseen {type(error).__name__}. `dgseg predict` says more.")
            self._log(logging.ERROR, Path(path), without_message(error))

    def give_up(self, path: Path, reason: str, *, status: str = FAILED, report: bool = True) -> None:
        """Log why an input has no results, and write that in a report for each study that it holds."""
        logged_reason = without_descriptions(self.without_folders(reason))
        self._log(logging.ERROR if status == FAILED else logging.WARNING, path, f"{status}. {logged_reason}")
        files = []
        try:
            studies = self._studies_in(path) if report else []
            reason = _in_a_viewers_terms(reason, path, [frame for frames in studies for frame in frames])
            reason = self.without_folders(reason)
            for frames in studies:
                made = make_unsegmented_report(
                    frames, reason, algorithm=self.predictor.name, has_failed=status == FAILED
                )
                files += save_objects({"unsegmented": made}, self._output)
        except Exception as error:
            self._log(logging.ERROR, path, f"its report could not be written: {without_message(error)}")
        self.outcomes[path] = Outcome(status, reason, logged_reason, files)

    def without_folders(self, text: str | Path) -> str:
        return str(text).replace(f"{self._scratch}/", "")

    def _studies_in(self, path: Path) -> list[list[Frame]]:
        """The first frame of each file whose header can be read. A subfolder may be an input of its own."""
        studies = defaultdict(list)
        for file in io.input_files(path):
            if next(place for place in (file, *file.parents) if place in self._every_input) == path:
                with suppress(DgsegError):
                    for frame in filter(can_be_referred_to, read_frames(file)[:1]):
                        studies[study_of(frame)[:2]].append(frame)  # A PACS does not file by the patient's name.
        return list(studies.values())

    def _log(self, level: int, path: Path, message: str) -> None:
        logger.log(level, f"{self.without_folders(path)}: {message}".strip())


class _OutputError(DgsegError):
    """A fault of the output folder, and not of an input."""


def save_objects(objects: Mapping[str, Dataset], folder: Path) -> list[Path]:
    """None appears until all are written. A file of the same name is the same result, and stays."""
    uid = next(iter(objects.values())).SOPInstanceUID
    paths = {name: folder / f"{uid}.{name}.dcm" for name in objects}
    try:
        with ExitStack() as drafts:
            for name, path in paths.items():
                if not path.is_file():
                    objects[name].save_as(drafts.enter_context(io.atomic_path(path)))
    except DgsegError as error:
        raise _OutputError(str(error)) from error.__cause__
    return list(paths.values())


def _in_a_viewers_terms(reason: str, path: Path, frames: Sequence[Frame]) -> str:
    """The reader of a report sees no files, so each is named by its image's and its series' number."""
    names = {str(path): "The study"} | {
        str(frame.path): f"image {frame.get('InstanceNumber', '?')} of series {frame.get('SeriesNumber', '?')}"
        for frame in frames
    }
    reason = re.sub(rf"{re.escape(str(path))}(/[\w/-]+\.dcm)?", lambda found: names.get(found[0], "an image"), reason)
    return reason[:1].upper() + reason[1:]
