"""A training run's folder: whose it is, and whether it is finished."""

import hashlib
import json
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from monai.bundle import ConfigParser
from tqdm.contrib.logging import logging_redirect_tqdm

from common import io
from common.arguments import as_flag, as_path
from common.data import Split
from common.engines import processes
from common.engines.prediction.scoring import Evaluator, lacks_masks
from common.engines.training.fine_tuning import StartingPoint
from common.errors import DgsegError
from common.io.files import writing
from common.store.configs import canonical
from common.store.documents import record_scores
from common.store.runs import read_record, run_settings
from common.store.weights import load_weights

logger = logging.getLogger(__name__)

_RESULTS = ("checkpoint.pt", "bundle", "cases.csv", "summary.csv", "previews")
_LEFTOVERS = (".*-checkpoint.pt", ".*-bundle")
_DATA_LISTS = ("train#dataset#data", "validate#dataset#data")


class OtherSettingsError(DgsegError):
    """The folder holds a run that was made with other settings."""


@contextmanager
def _logged_to(path: Path) -> Iterator[None]:
    with closing(logging.FileHandler(path, encoding="utf-8")) as log, logging_redirect_tqdm():
        log.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        logging.getLogger("common").addHandler(log)
        try:
            yield
        finally:
            logging.getLogger("common").removeHandler(log)


def _check_data_list(name: str, cases: list[Any], split: Split) -> None:
    """A list written in place of the split's own, as MONAI Label writes it, may hold no case that is tested."""
    if split.survey.dataset_dir is None:
        raise DgsegError(
            f"{name} is a list of files, as MONAI Label sets it, but dgseg needs each case's site and patient and "
            "writes a new bundle. Copy the files to DATA/SITE/images and DATA/SITE/labels, and train with "
            "--dataset_dir DATA --output_dir RUN."
        )
    unseen = [case for case in split.survey.usable_cases() if case["site"] in split.held_out]
    tested = {Path(case["image"]).resolve() for case in unseen + split.source_test}
    for case in cases:
        if isinstance(case, dict) and Path(case["image"]).resolve() in tested:
            raise DgsegError(f"{name} lists {case['image']}, which is held out for testing. Remove it from the list.")


class RunFolder:
    """Refuses a folder that holds another run's work. Nothing is written before ``complete``.

    Args:
        config: the run's config, which must be the same when the run is resumed.

    Example:
        ``RunFolder("RUN", split).complete([trainer, bundle_writer])``
    """

    def __init__(self, output_dir: Any, split: Split, *, config: ConfigParser | None = None) -> None:
        self._output_dir = output_dir
        # MONAI builds a bundle's components, with no folders given, just to check them.
        self.path = Path() if output_dir is None else as_path(output_dir, "output_dir")
        self.split = split
        config = ConfigParser({}) if config is None else config
        keeps_masks = as_flag(config.get_parsed_content("keep_masks", default=False), "keep_masks")
        self._keeps_best = config.get("keep") == "best"
        self._also_written = ["run.json", "split.csv", *(["masks"] if keeps_masks else [])]
        for name in _DATA_LISTS:
            if isinstance(cases := config.get(name), list):
                _check_data_list(name, cases, split)
        settings = run_settings(config.get()) | {"holdout": split.held_out}
        if processes.count() > 1:
            settings["processes"] = processes.count()
        self._record: dict[str, Any] = {"settings": settings, "data": self._data_digest()}
        if output_dir is not None:
            processes.require_joined()
            if len(set(processes.from_all(self._record["data"]))) > 1:
                raise DgsegError("The processes see different data. Give every machine the same --dataset_dir.")
            if processes.is_first():
                self._is_finished()

    def complete(self, stages: Sequence[Any]) -> None:
        """Call ``run`` on each stage, unless the run is already finished."""
        self.split.require_data()
        as_path(self._output_dir, "output_dir")
        if processes.from_first(processes.is_first() and self._is_finished()):
            outcome = "has gained its masks" if self._add_masks(stages) else "was left as it is"
            logger.info(f"This run is already finished, and {outcome}. Its bundle is {self.path / 'bundle'}.")
            return
        with self._in_use() if processes.is_first() else nullcontext():
            for stage in stages:
                stage.run()
            start = next((stage for stage in stages if isinstance(stage, StartingPoint)), None)
            scorer = next((stage for stage in stages if isinstance(stage, Evaluator)), None)
            if start and scorer and processes.is_first():
                start.compare(scorer.predictor, self.split, self.path, keeps_best=self._keeps_best)

    def _add_masks(self, stages: Sequence[Any]) -> bool:
        """Score a finished run again, if masks are asked for that it did not keep. Returns whether it did."""
        for stage in stages:
            if isinstance(stage, Evaluator) and stage.masks and processes.is_first() and lacks_masks(stage.folder):
                load_weights(stage.predictor.network, self.path / "bundle")
                stage.run()
                return True
        return False

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        try:
            with writing(self.path), FileLock(self.path / ".lock", timeout=0), _logged_to(self.path / "train.log"):
                self._begin()
                yield
                record_scores(self.path / "bundle", self.path / "summary.csv")
                self._write_record(finished=True)
        except DgsegError as error:
            if isinstance(error.__cause__, Timeout):
                raise DgsegError(f"Another process is training in {self.path}. Stop it or wait for it.") from None
            raise

    def _begin(self) -> None:
        for leftover in (path for pattern in _LEFTOVERS for path in self.path.glob(pattern)):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        self._write_record(finished=False)
        rows = [{**case, "role": role} for role, case in self.split.roles()]
        io.write_table(self.path / "split.csv", ["site", "case", "patient", "role"], rows)
        if not self.split.validation:
            logger.info("No patient is set aside for validation, so the last weights are kept.")

    def _is_finished(self) -> bool:
        results = [name for name in _RESULTS if (self.path / name).exists()]
        present = results + [name for name in self._also_written if (self.path / name).exists()]
        earlier = read_record(self.path)
        if present and earlier is None:
            raise DgsegError(
                f"{self.path} already holds {present[0]}, from no run of ours. Choose another --output_dir."
            )
        if earlier is None or not results:
            return False
        old, new = run_settings(earlier["settings"]), run_settings(self._record["settings"])
        if changed := sorted(
            key for key in old.keys() | new.keys() if canonical(old.get(key)) != canonical(new.get(key))
        ):
            difference = f"other settings ({', '.join(changed)})"
        elif earlier["data"] != self._record["data"]:
            difference = "other data"
        else:
            # As it was written, so that a run of an earlier release is still known for one.
            self._record["settings"] = earlier["settings"]
            return earlier["finished"] and "bundle" in results
        raise (OtherSettingsError if changed else DgsegError)(
            f"{self.path} holds a run made with {difference}. Choose another --output_dir, or repeat that run's "
            f"command, whose settings are in {self.path / 'run.json'}."
        )

    def _data_digest(self) -> str:
        digest = hashlib.sha256()
        for role, case in self.split.roles():
            found = self.split.survey.findings[case["image"]]
            digest.update(repr((role, case["site"], case["case"], found)).encode())
        return digest.hexdigest()

    def _write_record(self, finished: bool) -> None:
        with io.atomic_path(self.path / "run.json") as temporary:
            temporary.write_text(json.dumps({"finished": finished, **self._record}, indent=2))
