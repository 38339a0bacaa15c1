"""Bringing one study to its end: segmented, stored in Orthanc and sent on. Every step may be repeated."""

import logging
import shutil
import time
from collections import defaultdict
from pathlib import Path

from pydicom import dcmread

from common.deploy.service.config import Config
from common.deploy.service.models import Made, Models
from common.deploy.service.monitor import Monitor
from common.deploy.service.orthanc import Orthanc, OrthancError
from common.deploy.service.progress import Progress
from common.deploy.service.study import Study
from common.deploy.status import FAILED
from common.errors import DgsegError
from common.io.files import writing

logger = logging.getLogger(__name__)

# A study that exhausts the memory or crashes a decoder would otherwise be the first after every restart, for ever.
_MOST_STARTS = 3
_REFUSAL = f"The service ended {_MOST_STARTS} times while it worked on this study. It may need more memory."


class Worker:
    """``folder`` holds each study's progress, and a copy of the images of the one that is being segmented."""

    def __init__(self, config: Config, orthanc: Orthanc, models: Models, monitor: Monitor, folder: Path) -> None:
        self._config = config
        self._orthanc = orthanc
        self._models = models
        self._monitor = monitor
        self._folder = folder
        self._scratch = folder / "scratch"
        shutil.rmtree(self._scratch, ignore_errors=True)

    def finish(self, study_id: str) -> None:
        """Do whatever is left to do for a stable study."""
        path = self._folder / "studies" / f"{study_id}.json"
        study, progress = Study(self._orthanc, study_id), Progress.load(path)
        if study.sources and progress.digest != study.digest:
            started = time.monotonic()
            try:
                made = self._segment(study, progress, path)
                self._store(made, study, progress, path)
            finally:
                shutil.rmtree(self._scratch, ignore_errors=True)
            seconds = time.monotonic() - started
            self._monitor.count(made.statuses, seconds)
            logger.info(f"{study_id}: done in {seconds:.1f} s, with {len(made.files)} object(s) in Orthanc.")
            study = Study(self._orthanc, study_id)
        self._send(study, progress, path)

    def _segment(self, study: Study, progress: Progress, path: Path) -> Made:
        refusal = _REFUSAL if progress.starts >= _MOST_STARTS else ""
        progress.starts += 1
        progress.save(path)
        try:
            with writing(self._scratch):
                self._scratch.mkdir(mode=0o700)
            return self._models.segment(study, self._scratch, refusal=refusal)
        finally:
            progress.starts = 0
            progress.save(path)

    def _store(self, made: Made, study: Study, progress: Progress, path: Path) -> None:
        """Add the new results, and then delete those of ours that they replace."""
        present = {instance.uid: instance.id for instance in study.instances}
        uids = {file: str(dcmread(file, specific_tags=["SOPInstanceUID"]).SOPInstanceUID) for file in made.files}
        # What was deleted from Orthanc and is now made again is also sent again.
        progress.sent = {name: [uid for uid in sent if uid in present] for name, sent in progress.sent.items()}
        progress.results |= {uids[file]: model for file, model in made.files.items()}
        progress.save(path)
        for file, uid in uids.items():
            if uid not in present:
                self._orthanc.store(file.read_bytes(), study.id)

        # A failure does not cost a result that was made before it.
        failed = {model for model, status in made.statuses if status == FAILED}
        renewed = {"", *(model for model, _ in made.statuses if model not in failed)}
        for uid in progress.results.keys() - uids.values():
            if progress.results[uid] in renewed:
                if uid in present:
                    self._orthanc.request("DELETE", f"/instances/{present[uid]}")
                del progress.results[uid]
        progress.digest = study.digest
        progress.save(path)

    def _send(self, study: Study, progress: Progress, path: Path) -> None:
        """Series by series, so that a PACS which refuses one kind of object still gets the others."""
        due = [instance for instance in study.instances if instance.uid in progress.results]
        if self._config.send_images:
            due = [instance for instance in study.instances if instance.is_source] + due
        problems = []
        for destination in self._config.send_to:
            sent = progress.sent.setdefault(destination, [])
            known = set(sent)
            by_series = defaultdict(list)
            for instance in due:
                if instance.uid not in known and instance.modality not in self._config.send_except:
                    by_series[instance.series].append(instance)
            for instances in by_series.values():
                try:
                    self._orthanc.send(destination, [instance.id for instance in instances])
                except OrthancError as error:
                    problems.append(f"Its {instances[0].modality} did not reach {destination}: {error}")
                    if not self._orthanc.reaches(destination):
                        break
                else:
                    sent += [instance.uid for instance in instances]
                    progress.save(path)
            if len(sent) > len(known):
                logger.info(f"{study.id}: sent {len(sent) - len(known)} object(s) to {destination}.")
        if problems:
            raise DgsegError(" ".join(problems))
