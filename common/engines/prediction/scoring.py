"""Engines that score a predictor on labelled cases."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any

from PIL import Image

from common import io
from common.arguments import as_flag, as_path
from common.data import Task
from common.engines import processes
from common.engines.prediction.case_engine import CaseEngine
from common.engines.prediction.predictor import Predictor
from common.engines.prediction.review import load_calibration
from common.errors import DgsegError
from common.methods import Method
from common.metrics import format_summary, score_case, summarise

logger = logging.getLogger(__name__)


class LabelledScan:
    """A case's image and label, against which a mask on any grid is scored and drawn."""

    def __init__(self, task: Task, case: Mapping[str, Any]) -> None:
        self.task = task
        self.site = case.get("site", "")
        self.name = case.get("case") or io.case_name(case["image"])
        self.scan, label = task.read_labelled(case)
        self.preview_name = Path("previews", self.site, f"{self.name}.png")
        # A label saved as its bounding box must not hide the false positives outside it.
        self.label = io.pad_to_cover(label, self.scan.shape, self.scan.affine)

    def predict(self, predictor: Predictor) -> io.Mask:
        return io.Mask(predictor.classify(self.scan), self.scan.affine)

    def score(self, mask: io.Mask, **options: bool) -> list[dict[str, Any]]:
        """The rows of ``score_case``, which takes ``options``, on the label's grid."""
        label = self.label
        classes = io.regrid(mask, label.classes.shape, label.affine).classes
        rows = score_case(classes, label.classes, structures=self.task.structures, affine=label.affine, **options)
        return [{"site": self.site, "case": self.name} | row for row in rows]

    def preview(self, mask: io.Mask) -> Image.Image:
        classes, reference = (io.regrid(each, self.scan.shape, self.scan.affine).classes for each in (mask, self.label))
        return io.render_preview(classes, self.scan, self.task.structures, reference, descriptions=self.task.described)


def _scoring(predictor: Predictor, predict_another_case: Callable[[], object] | None) -> AbstractContextManager[Any]:
    network = predictor.network
    return network.scoring(predict_another_case) if isinstance(network, Method) else nullcontext()


def partner(case: Mapping[str, Any], cases: Sequence[Mapping[str, Any]]) -> Mapping[str, Any] | None:
    """Another case, of the same site if it has one. Half the list away, as neighbours are often one patient's."""
    for group in ([other for other in cases if other["site"] == case["site"]], list(cases)):
        if len(group) > 1:
            return group[(group.index(case) + len(group) // 2) % len(group)]
    return None


def lacks_masks(folder: Path) -> bool:
    """Whether an :class:`Evaluator` scored a case into ``folder`` and did not keep its mask."""
    table = folder / "cases.csv"
    rows = io.read_table(table, ("site", "case")) if table.exists() else []
    kept = {(path.parent.name.strip(), io.case_name(path).strip()) for path in folder.glob("masks/*/*")}
    return any((row["site"], row["case"]) not in kept for row in rows)


class Validator(CaseEngine):
    """Sets the metric ``validation_dice``: the mean over sites and structures of the mean Dice of a case.

    Several processes share the cases out.

    Example:
        ``ValidationHandler(1, Validator(predictor, split.validation))``
    """

    def process(self, case: Mapping[str, Any]) -> list[dict[str, Any]]:
        if (self.state.iteration - 1) % self.state.epoch_length % processes.count() != processes.rank():
            return []
        with _scoring(self.predictor, None):
            labelled = LabelledScan(self.predictor.task, case)
            return labelled.score(labelled.predict(self.predictor), distances=False)

    def conclude(self) -> None:
        self.rows = [row for rows in processes.from_all(self.rows) for row in rows]
        self.state.metrics["validation_dice"] = dice = fmean(row["dice"] for row in summarise(self.rows))
        logger.info(f"Validation Dice on the source sites: {dice:.3f}")


class Evaluator(CaseEngine):
    """Scores cases on their labels' grids, and writes ``cases.csv``, ``summary.csv`` and ``previews/``.

    Args:
        training: the ``method``, ``seed`` and ``source_sites`` of the model.
        one_way_asd: measure ASD from prediction to label only, as the DCAC paper does.
        gland_slices: add the Dice on the slices that hold the label, the DCAC paper's protocol.
        replace: overwrite the scores that ``output_dir`` already holds.
        masks: also write each prediction, as class numbers on its image's grid, to ``masks/SITE/CASE.ext``.
        bundle: the folder with the weights' calibration, which drops false alarms from the masks as in prediction.

    Example:
        ``Evaluator(predictor, survey.cases_to_score(), "out", metadata["dgseg"]["training"], masks=True).run()``
    """

    def __init__(
        self,
        predictor: Predictor,
        cases: Sequence[Mapping[str, Any]],
        output_dir: Any,
        training: Mapping[str, Any],
        *,
        one_way_asd: bool = False,
        gland_slices: bool = False,
        replace: bool = False,
        val_handlers: Sequence[Any] = (),
        masks: bool = False,
        bundle: str | Path | None = None,
    ) -> None:
        super().__init__(predictor, cases, val_handlers, "Scoring")
        self.folder = as_path(output_dir, "output_dir")
        self.masks = as_flag(masks, "keep_masks")
        for name in ("cases.csv", "masks") if self.masks else ("cases.csv",):
            if not replace and (self.folder / name).exists():
                raise DgsegError(f"{self.folder} already holds {name}. Choose another --output_dir, or remove it.")
        self.training = training
        self.bundle = bundle
        self.options = {"one_way_asd": as_flag(one_way_asd, "one_way_asd"), "gland_slices": gland_slices}

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if processes.is_first():
            if self.bundle:
                self.predictor.calibration = load_calibration(self.bundle)
            super().run(global_epoch)

    def process(self, case: Mapping[str, Any]) -> list[dict[str, Any]]:
        labelled = LabelledScan(self.predictor.task, case)
        with _scoring(self.predictor, lambda: self._predict_partner(case)):
            mask = labelled.predict(self.predictor)
        return self.record(labelled, mask)

    def record(self, labelled: LabelledScan, mask: io.Mask) -> list[dict[str, Any]]:
        """Write a case's files, and return its rows."""
        model = {"method": self.training["method"], "seed": self.training["seed"]}
        protocol = {
            "one_way_asd": self.options["one_way_asd"],
            "site_unseen": labelled.site not in self.training["source_sites"],
        }
        with io.atomic_path(self.folder / labelled.preview_name) as temporary:
            labelled.preview(mask).save(temporary, "PNG", compress_level=3)
        if self.masks:
            self._write_mask(mask, labelled)
        return [model | row | protocol for row in labelled.score(mask, **self.options)]

    def conclude(self) -> None:
        summary = summarise(self.rows)
        io.write_table(self.folder / "summary.csv", list(summary[0]), summary)
        columns = dict.fromkeys(column for row in self.rows for column in row)
        io.write_table(self.folder / "cases.csv", list(columns), self.rows)
        logger.info(f"\n{format_summary(summary)}\nEvery case's scores are in {self.folder / 'cases.csv'}.")
        if sources := sorted({row["site"] for row in self.rows if not row["site_unseen"]}):
            logger.info(f"These sites gave training data, so they do not measure a new site: {', '.join(sources)}.")

    def _write_mask(self, mask: io.Mask, labelled: LabelledScan) -> None:
        name = labelled.name + io.mask_suffix(labelled.scan, nifti=True)
        io.write_mask(
            self.folder / "masks" / labelled.site / name,
            mask.classes,
            labelled.scan,
            structures=labelled.task.structures,
            algorithm=(self.predictor.name[0], self.predictor.name[1]),
            nifti=True,
        )

    def _predict_partner(self, case: Mapping[str, Any]) -> None:
        if other := partner(case, self.cases):
            self.predictor.classify(self.predictor.task.read_labelled(other)[0])
