"""The service's record: a results folder, as ``dgseg predict`` writes one."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from common import io
from common.deploy.job import Outcome
from common.engines.prediction.predictor import Prediction, Predictor
from common.engines.prediction.results.cells import input_cells, prediction_cells
from common.engines.prediction.results.fingerprints import outline_digest, settings_digest
from common.engines.prediction.results.folder import ResultsFolder
from common.engines.prediction.results.journal import Record
from common.engines.prediction.results.ledger import Result
from common.engines.prediction.results.origin import origin_of
from common.io.dicom.headers import DicomHeader, Frame
from common.store.unpacking import sha256


class Recorder:
    """Enters one bundle's results. An input that is done again keeps one row."""

    def __init__(self, folder: ResultsFolder, predictor: Predictor) -> None:
        self._folder = folder
        self._predictor = predictor
        self._settings = settings_digest(predictor, {})

    def add_result(self, url: str, digest: str, outcome: Outcome, prediction: Prediction) -> None:
        """``url`` is the input's address in Orthanc, and ``digest`` changes with its content."""
        drafts = {"output": self._folder.draft(".dcm"), "preview": self._folder.draft(".png")}
        with io.atomic_path(drafts["output"]) as copy:
            shutil.copyfile(outcome.files[0], copy)
        task = self._predictor.task
        io.write_preview(
            drafts["preview"],
            prediction.mask,
            prediction.scan,
            task.structures,
            descriptions=task.described,
            findings=self._predictor.findings(prediction),
        )
        cells = input_cells(self._predictor, url) | prediction_cells(prediction) | {"reason": outcome.reason}
        cells |= {column: draft.name for column, draft in drafts.items()}
        files = {draft.name: sha256(draft) for draft in drafts.values()}
        record = Record(cells, digest, self._settings, outline_digest(drafts["output"]), files)
        self._folder.add(Result(record, Path(url).name, drafts))

    def add_failure(self, url: str, digest: str, outcome: Outcome, frames: Sequence[Frame]) -> None:
        """``frames`` give the row its date and its scanner."""
        cells = input_cells(self._predictor, url) | {"status": outcome.status, "reason": outcome.reason}
        cells |= origin_of(io.Scan(np.empty(0), header=DicomHeader(tuple(frames))))
        self._folder.add(Result(Record(cells, digest, self._settings)))
