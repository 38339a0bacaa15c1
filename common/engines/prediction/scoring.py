"""Engines that score a predictor on labelled cases."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any

from common import io
from common.arguments import as_flag, as_path
from common.engines import processes
from common.engines.prediction.case_engine import CaseEngine
from common.engines.prediction.predictor import Predictor
from common.errors import DgsegError
from common.methods import Method
from common.metrics import format_summary, score_case, summarise

logger = logging.getLogger(__name__)


def _score(
    predictor: Predictor, case: Mapping[str, Any], previews: Path | None = None, **options: bool
) -> list[dict[str, Any]]:
    task = predictor.task
    scan = task.read_scan(case["image"])
    # A label saved as its bounding box must not hide the false positives outside it.
    label = io.pad_to_cover(task.read_label(case["label"], scan), scan.shape, scan.affine)
    classes = predictor.classify(scan)
    names = {"site": case.get("site", ""), "case": case.get("case") or io.case_name(case["image"])}
    if previews:
        reference = io.regrid(label, scan.shape, scan.affine).classes
        io.write_preview(previews / names["site"] / f"{names['case']}.png", classes, scan, task.structures, reference)
    on_label_grid = io.regrid(io.Mask(classes, scan.affine), label.classes.shape, label.affine).classes
    rows = score_case(on_label_grid, label.classes, structures=task.structures, affine=label.affine, **options)
    return [names | row for row in rows]


def _scoring(predictor: Predictor, predict_another_case: Callable[[], object] | None) -> AbstractContextManager[Any]:
    network = predictor.network
    return network.scoring(predict_another_case) if isinstance(network, Method) else nullcontext()


def partner(case: Mapping[str, Any], cases: Sequence[Mapping[str, Any]]) -> Mapping[str, Any] | None:
    """Another case, of the same site if it has one. Half the list away, as neighbours are often one patient's."""
    for group in ([other for other in cases if other["site"] == case["site"]], list(cases)):
        if len(group) > 1:
            return group[(group.index(case) + len(group) // 2) % len(group)]
    return None


class Validator(CaseEngine):
    """Sets the metric ``validation_dice``: the mean over sites and structures of the mean Dice of a case.

    Several processes share the cases out.
    """

    def process(self, case: Mapping[str, Any]) -> list[dict[str, Any]]:
        if (self.state.iteration - 1) % self.state.epoch_length % processes.count() != processes.rank():
            return []
        with _scoring(self.predictor, None):
            return _score(self.predictor, case, distances=False)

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
    """

    def __init__(
        self,
        predictor: Predictor,
        cases: Sequence[Mapping[str, Any]],
        output_dir: Any,
        training: Mapping[str, Any],
        one_way_asd: bool = False,
        gland_slices: bool = False,
        replace: bool = False,
        val_handlers: Sequence[Any] = (),
    ) -> None:
        super().__init__(predictor, cases, val_handlers, "Scoring")
        self.folder = as_path(output_dir, "output_dir")
        if not replace and (self.folder / "cases.csv").exists():
            raise DgsegError(f"{self.folder} already holds cases.csv. Choose another --output_dir, or remove it.")
        self.training = training
        self.options = {"one_way_asd": as_flag(one_way_asd, "one_way_asd"), "gland_slices": gland_slices}

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if processes.is_first():
            super().run(global_epoch)

    def process(self, case: Mapping[str, Any]) -> list[dict[str, Any]]:
        model = {"method": self.training["method"], "seed": self.training["seed"]}
        protocol = {
            "one_way_asd": self.options["one_way_asd"],
            "site_unseen": case["site"] not in self.training["source_sites"],
        }
        with _scoring(self.predictor, lambda: self._predict_partner(case)):
            rows = _score(self.predictor, case, self.folder / "previews", **self.options)
        return [model | row | protocol for row in rows]

    def conclude(self) -> None:
        summary = summarise(self.rows)
        io.write_table(self.folder / "summary.csv", list(summary[0]), summary)
        io.write_table(self.folder / "cases.csv", list(self.rows[0]), self.rows)
        logger.info(f"\n{format_summary(summary)}\nEvery case's scores are in {self.folder / 'cases.csv'}.")
        if sources := sorted({row["site"] for row in self.rows if not row["site_unseen"]}):
            logger.info(f"These sites gave training data, so they do not measure a new site: {', '.join(sources)}.")

    def _predict_partner(self, case: Mapping[str, Any]) -> None:
        if other := partner(case, self.cases):
            self.predictor.classify(self.predictor.task.read_scan(other["image"]))
