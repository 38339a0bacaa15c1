"""Scoring a bundle as it is used: with its review flag and its measurements."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from common import io
from common.engines.prediction.scoring import Evaluator, LabelledScan
from common.errors import DgsegError
from common.evaluation.acceptance.requirements import OVERLAPS

logger = logging.getLogger(__name__)


class AcceptanceEvaluator(Evaluator):
    """Adds to each row what ``dgseg predict`` says of the case, and each measurement of the label as ``label_NAME``.

    A case that cannot be segmented has the status ``failed`` and scores 0, so that it cannot raise a mean.

    Example:
        ``AcceptanceEvaluator(load_bundle("polyp"), survey.cases_to_score(), "OUT", training).run()``
    """

    @property
    def measured(self) -> list[str]:
        return [column for measure in self.predictor.measurements for column in measure.columns]

    def process(self, case: Mapping[str, Any]) -> list[dict[str, Any]]:
        labelled = LabelledScan(self.predictor.task, case)
        scan = labelled.scan
        cells: dict[str, Any] = {"patient": case["patient"], "preview": labelled.preview_name.as_posix()}
        try:
            prediction = self.predictor.segment(scan)
        except DgsegError as error:
            logger.warning(error)
            classes = np.zeros(scan.shape, np.uint8)
            cells |= {"status": "failed", "reason": str(error)} | dict.fromkeys(OVERLAPS, 0.0)
        else:
            classes = prediction.mask
            cells |= {"status": prediction.status, "reason": prediction.reason}
            cells |= prediction.assessment | prediction.measurements
        label = io.regrid(labelled.label, scan.shape, scan.affine)
        for measure in self.predictor.measurements:
            cells |= {f"label_{column}": value for column, value in measure(label, scan).items()}
        return [row | cells for row in self.record(labelled, io.Mask(classes, scan.affine))]
