"""The loaded bundles, and taking a study through those that suit it."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import common
from common.deploy.job import Job, save_objects
from common.deploy.service.config import Config
from common.deploy.service.record import Recorder
from common.deploy.service.routing import series_for, takes_picture, wanted_by
from common.deploy.service.study import Study
from common.deploy.status import FAILED, UNSUITABLE
from common.engines.prediction.loading import load_bundle, require_own_scripts
from common.engines.prediction.predictor import Predictor
from common.engines.prediction.results.folder import ResultsFolder
from common.errors import DgsegError
from common.io.dicom.headers import read_frames
from common.io.dicom.series import Series
from common.io.dicom.unsegmented import make_unsegmented_report
from common.store.catalogue import built_in_bundles, find_bundle

logger = logging.getLogger(__name__)


class Model(NamedTuple):
    predictor: Predictor
    series: str | None = None

    @property
    def name(self) -> str:
        return " ".join(self.predictor.name)


def load_models(config: Config) -> list[Model]:
    models: list[Model] = []
    for bundle in config.bundles:
        folder = find_bundle(bundle if bundle in built_in_bundles() else config.folder / Path(bundle).expanduser())
        require_own_scripts(folder)
        model = Model(load_bundle(folder, config.device), config.series.get(bundle))
        task = model.predictor.task
        if task.kind != "picture" and task.num_channels > 1:
            raise DgsegError(f"{bundle} takes several channels, which are not read from DICOM. Take it out of bundles.")
        if task.kind == "picture" and model.series is not None:
            raise DgsegError(f"{bundle} takes every photograph, so it has no series to choose. Take it out of series.")
        if model.name in [other.name for other in models]:
            raise DgsegError(f"{bundle} is {model.name}, which bundles already names. Name it once.")
        logger.info(f"Loaded {model.name} on {model.predictor.hardware}, for {wanted_by(task)}.")
        models.append(model)
    return models


@dataclass
class Made:
    """What became of a study.

    Attributes:
        files: each with its model's name; or with "" if it only says why there is no result.
        statuses: a model's name and a status, for each input.
    """

    files: dict[Path, str] = field(default_factory=dict)
    statuses: list[tuple[str, str]] = field(default_factory=list)


class _Input(NamedTuple):
    """``address`` is its path in Orthanc's REST API, and ``digest`` changes with its content."""

    address: str
    digest: str
    sample: Series


class Models:
    """Runs the job of each model that suits a study, and enters the outcomes in the record."""

    def __init__(self, models: Sequence[Model], config: Config, record: ResultsFolder) -> None:
        self._models = {model: Recorder(record, model.predictor) for model in models}
        self._config = config
        self._record = record

    def segment(self, study: Study, scratch: Path, *, refusal: str = "") -> Made:
        """Write the study's results in the empty folder ``scratch``. With ``refusal``, each input fails so."""
        folder, output = scratch / study.id, scratch / "results"
        folder.mkdir()
        samples = study.samples(folder)
        volume_models = [model for model in self._models if model.predictor.task.kind != "picture"]
        taken = {model: _series_taken(model, samples) for model in volume_models}
        # A series that no bundle takes must not undo a person's review in the record.
        of_volumes = study.digest_of(set().union(*taken.values()))
        made = Made()
        for model, recorder in self._models.items():
            predictor = model.predictor
            if model in taken:
                inputs = _fetch_volume(taken[model], of_volumes, study, samples, folder)
            else:
                inputs = _fetch_pictures(model, study, samples, folder)
            job = Job(predictor, list(inputs), output, scratch, series=model.series, rtstruct=self._config.rtstruct)
            for path, (address, digest, sample) in inputs.items():
                if refusal:
                    job.give_up(path, refusal)
                prediction = None if refusal else job.run(path)
                outcome = job.outcomes[path]
                if outcome.status == UNSUITABLE:
                    continue
                if not outcome.files:
                    raise DgsegError(f"Nothing could be written for it. {outcome.logged_reason}")
                if prediction:
                    recorder.add_result(self._config.orthanc + address, digest, outcome, prediction)
                else:
                    recorder.add_failure(self._config.orthanc + address, digest, outcome, sample.frames)
                made.files |= dict.fromkeys(outcome.files, "" if outcome.status == FAILED else model.name)
                made.statuses.append((model.name, outcome.status))
        self._record.flush()
        if not made.statuses:
            logger.info(f"{study.id}: no bundle suits it.")
            if samples and self._config.report_unsuitable:
                made.files = dict.fromkeys(self._report_unsuitable(list(samples.values()), output), "")
        return made

    def _report_unsuitable(self, samples: list[Series], output: Path) -> list[Path]:
        wishes = [f"{model.predictor.name[0]} takes {wanted_by(model.predictor.task)}" for model in self._models]
        reason = f"By its headers, no series of this study suits a bundle: {'; '.join(wishes)}."
        frames = [series.typical for series in samples]
        algorithm = ("dgseg", common.__version__)
        report = make_unsegmented_report(frames, reason, algorithm=algorithm, has_failed=False)
        return save_objects({"unsegmented": report}, output)


def _series_taken(model: Model, samples: dict[str, Series]) -> list[str]:
    taken = series_for(model.predictor.task, list(samples.values()), model.series)
    return [series for series, sample in samples.items() if sample in taken]


def _fetch_volume(
    taken: list[str], digest: str, study: Study, samples: dict[str, Series], folder: Path
) -> dict[Path, _Input]:
    """The reader is given the whole folder, where it sees the other series by their samples."""
    for series in taken:
        for instance in study.sources[series]:
            study.fetch(instance, folder)
    return {folder: _Input(f"/studies/{study.id}", digest, samples[taken[0]])} if taken else {}


def _fetch_pictures(model: Model, study: Study, samples: dict[str, Series], folder: Path) -> dict[Path, _Input]:
    """Each is judged by its own header, as one series may show several organs."""
    inputs = {}
    every = list(samples.values())
    for series, sample in samples.items():
        if not sample.typical.is_photograph:
            continue
        for instance in study.sources[series]:
            path = study.fetch(instance, folder)
            picture = sample  # One that is damaged then fails with its series' bundles.
            with suppress(DgsegError):
                picture = Series(read_frames(path))
            if picture.frames and takes_picture(model.predictor.task, picture, every):
                inputs[path] = _Input(f"/instances/{instance.id}", instance.version, picture)
    return inputs
