"""The columns of results.csv, and what a prediction puts in them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from common.engines.prediction.predictor import Prediction, Predictor
from common.engines.prediction.results.origin import ORIGIN, origin_of

if TYPE_CHECKING:
    from common.engines.prediction.video.stream import VideoPrediction

_COLUMNS = ["input", "output", "status", "reason", "preview", "bundle"]


def columns_of(*predictors: Predictor) -> list[str]:
    """Those of a table that holds the results of these predictors."""
    measured = [column for one in predictors for measure in one.measurements for column in measure.columns]
    assessed = [column for one in predictors for column in one.assessed]
    return list(dict.fromkeys([*_COLUMNS, *measured, *assessed, *ORIGIN]))


def input_cells(predictor: Predictor, name: str) -> dict[str, Any]:
    """The row of an input that has no result yet."""
    return dict.fromkeys(columns_of(predictor)) | {"input": name, "bundle": " ".join(predictor.name)} | origin_of()


def prediction_cells(prediction: "Prediction | VideoPrediction") -> dict[str, Any]:
    figures = {column: _plain(value) for column, value in (prediction.measurements | prediction.assessment).items()}
    return {"status": prediction.status, "reason": prediction.reason} | origin_of(prediction.scan) | figures


def _plain(value: Any) -> Any:
    """As JSON holds it, and with nothing in place of NaN."""
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and np.isnan(value) else value
