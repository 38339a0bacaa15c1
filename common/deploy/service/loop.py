"""The service from its start to its stop."""

import logging
import threading
from collections import Counter

from common.deploy.log import without_message
from common.deploy.service.changes import RECHECK_SECONDS, Changes
from common.deploy.service.config import Config
from common.deploy.service.models import Models, load_models
from common.deploy.service.monitor import Monitor, published
from common.deploy.service.orthanc import Orthanc, OrthancError
from common.deploy.service.worker import Worker
from common.engines.prediction.results.cells import columns_of
from common.engines.prediction.results.folder import open_results
from common.errors import DgsegError
from common.io.files import writing

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_LONGEST_RETRY_SECONDS = 300


def serve(config: Config, stop: threading.Event) -> None:
    """Run until ``stop`` is set. The study in hand is finished first."""
    orthanc, monitor = Orthanc(config.orthanc, config.credentials), Monitor()
    _check_connection(orthanc, config)
    with writing(config.record):
        config.record.mkdir(mode=0o700, parents=True, exist_ok=True)  # Its SEGs name their patients.
    with published(monitor, config.monitor) as url:
        models = load_models(config)
        with open_results(config.record, columns_of(*(model.predictor for model in models)), ()) as record:
            own = config.record / ".dgseg" / "service"
            changes = Changes(orthanc, own / "changes.json")
            worker = Worker(config, orthanc, Models(models, config, record), monitor, own)
            logger.info(f"Following Orthanc at {orthanc.url}. Health and metrics are at {url}.")
            Loop(orthanc, changes, worker, monitor).run(stop)
    logger.info("Stopped.")


def _check_connection(orthanc: Orthanc, config: Config) -> None:
    """A mistake in the config stops the service. An Orthanc that is still starting does not."""
    try:
        known = orthanc.get("/modalities")
    except OrthancError as error:
        if error.status in (401, 403):
            raise DgsegError(f"{error} Check user and password_file against Orthanc's RegisteredUsers.") from None
        return
    except ValueError:
        raise DgsegError(f"What answers at {orthanc.url} is not Orthanc's REST API. Check the address.") from None
    if unknown := [name for name in config.send_to if name not in known]:
        raise DgsegError(
            f"send_to names {unknown[0]!r}, which is not among Orthanc's DicomModalities "
            f"({', '.join(known) or 'it has none'}). Add it there, and restart Orthanc."
        )


class Loop:
    """Takes one study at a time. One that cannot be finished now is tried again, and holds up no other."""

    def __init__(self, orthanc: Orthanc, changes: Changes, worker: Worker, monitor: Monitor) -> None:
        self._orthanc = orthanc
        self._changes = changes
        self._worker = worker
        self._monitor = monitor
        self._failures: Counter[str] = Counter()
        self._problem = ""

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            if not self.step():
                stop.wait(_POLL_SECONDS)
        self._changes.save()

    def step(self) -> bool:
        """Read the change log, and look at the next study. False if there is none."""
        self._follow()
        self._monitor.update(
            place=self._changes.place, waiting=len(self._changes), retried=len(self._failures), problem=self._problem
        )
        study = None if self._problem else self._changes.next_study()
        if study:
            self._visit(study)
        return study is not None

    def _follow(self) -> None:
        problem = ""
        try:
            self._changes.follow()
        except Exception as error:
            problem = _described(error)
        if problem and problem != self._problem:
            logger.error(f"{problem} Waiting until that is corrected.")
        elif self._problem and not problem:
            logger.info("Following Orthanc again.")
        self._problem = problem

    def _visit(self, study: str) -> None:
        try:
            found = self._orthanc.find(f"/studies/{study}")
            if found and not found["IsStable"]:
                self._changes.postpone(study, RECHECK_SECONDS)
                return
            if found:
                self._worker.finish(study)
        except Exception as error:
            self._failures[study] += 1
            seconds = min(2 ** self._failures[study], _LONGEST_RETRY_SECONDS)
            logger.error(f"{study}: {_described(error)} It is tried again in {seconds} s.")
            self._changes.postpone(study, seconds)
        else:
            del self._failures[study]
            self._changes.finish(study)


def _described(error: Exception) -> str:
    return str(error) if isinstance(error, DgsegError) else f"An unforeseen {without_message(error)}\n"
