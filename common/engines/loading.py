"""Opening a trained bundle."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser
from torch import Tensor, nn

from common.catalogue import find_bundle
from common.engines.checkpoints import load_tensors
from common.engines.invocation import check_format, read_config
from common.engines.predictor import Predictor
from common.errors import DgsegError, unwrapped


def load_weights(network: nn.Module, bundle_root: str | Path) -> None:
    """Give ``network`` every tensor of the bundle's ``models/model.pt``, or raise: never a partial load."""
    path = Path(bundle_root) / "models" / "model.pt"
    if not path.is_file():
        raise DgsegError(
            f"{bundle_root} has no trained weights: {path} does not exist. Train it with `python -m monai.bundle run "
            f"training --config_file {path.parents[1] / 'configs' / 'train.json'} --dataset_dir DATA --output_dir RUN` "
            "and use RUN/bundle."
        )
    stored = load_tensors(path)
    shapes = _shapes(stored) if isinstance(stored, Mapping) else {}
    wanted = _shapes(network.state_dict())
    if wrong := sorted(name for name in shapes.keys() | wanted.keys() if shapes.get(name) != wanted.get(name)):
        raise DgsegError(
            f"{path} does not fit the bundle's network_def: {len(wrong)} tensors differ, such as {wrong[0]} "
            f"({shapes.get(wrong[0], 'absent')} in the file, {wanted.get(wrong[0], 'absent')} in the network). "
            "Use the model.pt that was written with these configs."
        )
    network.load_state_dict(stored)


def _shapes(state: Mapping[Any, Any]) -> dict[str, Any]:
    return {
        str(name): tuple(value.shape) if isinstance(value, Tensor) else "no tensor" for name, value in state.items()
    }


def open_config(bundle: str | Path, name: str, **overrides: Any) -> ConfigParser:
    """One config of a bundle, which is a folder, a zip or the name of a built-in bundle."""
    root = find_bundle(bundle)
    check_format(root)
    if (root / "scripts").is_dir() and str(root) not in sys.path:
        sys.path.insert(1, str(root))  # As MONAI's runner does, for the bundle's own code.
    parser = ConfigParser(read_config(root, name) | {"_meta_": read_config(root, "metadata.json")})
    parser.update({"bundle_root": str(root), **overrides})
    return parser


def load_bundle(bundle: str | Path, device: str = "auto", precision: str = "auto") -> Predictor:
    """The predictor of a trained bundle. A bundle's configs are code, so open only those that you trust."""
    with unwrapped():
        config = open_config(bundle, "inference.json", device=device, precision=precision)
        predictor = config.get_parsed_content("predictor")
    predictor.require_weights()
    return predictor
