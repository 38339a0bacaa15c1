"""Segmentation models that hold at a hospital they never saw. Importing this does not import torch."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from common.errors import DgsegError

if TYPE_CHECKING:
    from common.engines.prediction.loading import load_bundle
    from common.engines.prediction.predictor import Prediction, Predictor

__version__ = "0.3.0"
__all__ = ["DgsegError", "Prediction", "Predictor", "load_bundle"]

# ONNX Runtime reports to its maker unless this is set before it starts. Only an ONNX export loads it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# So does MLflow, which only --tracking mlflow uses.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'common' has no attribute {name!r}")
    return getattr(importlib.import_module("common.engines"), name)
