"""The names that configs use. They are part of the stored format, so files move beneath them and the names stay.

Each is imported on first use, so that prediction does not load the trainer.
"""

import importlib
from typing import Any

_MODULES = {
    "BundleWriter": "common.engines.training.bundle_writer",
    "Calibrator": "common.engines.training.calibrator",
    "Checkpoints": "common.engines.training.checkpoints",
    "DiscInferer": "common.engines.inferers.disc",
    "Evaluator": "common.engines.prediction.scoring",
    "Hardware": "common.engines.hardware",
    "MethodHandler": "common.engines.training.method_handler",
    "MirroredInferer": "common.engines.inferers.mirrored",
    "OrganInferer": "common.engines.inferers.organ",
    "PolynomialDecay": "common.engines.training.schedule",
    "Prediction": "common.engines.prediction.predictor",
    "Predictor": "common.engines.prediction.predictor",
    "Progress": "common.engines.training.progress",
    "RunFolder": "common.engines.training.run_folder",
    "SecondLookInferer": "common.engines.inferers.second_look",
    "Segmenter": "common.engines.prediction.segmenter",
    "SliceWiseInferer": "common.engines.inferers.mirrored",
    "StartingPoint": "common.engines.training.fine_tuning",
    "Trainer": "common.engines.training.trainer",
    "Validator": "common.engines.prediction.scoring",
    "check_invocation": "common.engines.invocation",
    "find_bundle_root": "common.engines.invocation",
    "join_processes": "common.engines.processes",
    "leave_processes": "common.engines.processes",
    "list_inputs": "common.engines.prediction.inputs",
    "load_bundle": "common.engines.prediction.loading",
    "load_calibration": "common.engines.prediction.review",
    "seed_weights": "common.engines.training.trainer",
    "load_weights": "common.store.weights",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
