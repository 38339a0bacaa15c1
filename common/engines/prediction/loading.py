"""Opening a trained bundle."""

from pathlib import Path

from common.engines.prediction.predictor import Predictor
from common.errors import unwrapped
from common.store.configs import open_config


def load_bundle(bundle: str | Path, device: str = "auto", precision: str = "auto") -> Predictor:
    """The predictor of a trained bundle. A bundle's configs are code, so open only those that you trust."""
    with unwrapped():
        config = open_config(bundle, "inference.json", device=device, precision=precision)
        predictor = config.get_parsed_content("predictor")
    predictor.require_weights()
    return predictor
