"""Writing the trained bundle: the weights, and configs that state what was really used."""

import copy
import json
import logging
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import monai
import numpy as np
import torch
from monai.bundle import ConfigParser

import common
from common.engines.checkpoints import save_tensors
from common.engines.invocation import current_invocation, read_config
from common.engines.loading import FORMAT, load_weights
from common.errors import DgsegError
from common.io import atomic_path
from common.methods import Method

logger = logging.getLogger(__name__)

# The model itself. Every config of a bundle holds the same, with no reference to a setting of one run.
MODEL_IDS = ("task", "network_def", "preprocessing", "inferer", "postprocessing")

# What may name a path, a case or a held-out site. These go back to the bundle's defaults.
_PRIVATE_IDS = (
    "bundle_root",
    "dataset_dir",
    "output_dir",
    "holdout",
    "device",
    "survey",
    "split",
    "run_folder",
    "train#dataset#data",
    "train#dataset#spill_dir",
    "train#handlers",
    "validate#dataset#data",
    "test",
)


class BundleWriter:
    """Writes ``folder`` whole or not at all, then gives the network the weights exactly as stored.

    Args:
        training: what ``metadata.json`` records of the run.
    """

    def __init__(self, network: Method, bundle_root: str, folder: str | Path, training: Mapping[str, Any]) -> None:
        self.network = network
        self.source = Path(bundle_root)
        self.folder = Path(folder)
        parser = current_invocation().parser
        # Now and not after training, so that a config that cannot be stored costs no hours.
        self.configs = self._configs(parser)
        self.configs["metadata.json"] = self._metadata(parser.get("_meta_"), training, literal(parser, "patch_size"))

    def run(self) -> None:
        if not self.folder.exists():
            draft = Path(tempfile.mkdtemp(prefix=".", suffix="-bundle", dir=self.folder.parent)) / "bundle"
            try:
                self._write(draft)
                draft.rename(self.folder)
            finally:
                shutil.rmtree(draft.parent)
        load_weights(self.network, self.folder)
        self.network.write_pictures(self.folder.parent)
        logger.info(f"The trained bundle is {self.folder}.")

    def _write(self, folder: Path) -> None:
        # Kernels are nearly all of the size. Norm statistics stay exact, as they may not fit float16.
        weights = {
            name: (tensor.half() if tensor.is_floating_point() and tensor.dim() > 1 else tensor).cpu().contiguous()
            for name, tensor in self.network.state_dict().items()
        }
        save_tensors(weights, folder / "models" / "model.pt")
        files = {
            f"configs/{name}": (json.dumps(config, indent=4) + "\n").encode() for name, config in self.configs.items()
        }
        files["docs/README.md"] = self._model_card().encode()
        for name in ("LICENSE", "configs/logging.conf", "configs/paper.json", "docs/data_license.txt"):
            if (self.source / name).is_file():
                files[name] = (self.source / name).read_bytes()
        for name, content in files.items():
            with atomic_path(folder / name) as temporary:
                temporary.write_bytes(content)

    def _configs(self, parser: ConfigParser) -> dict[str, Any]:
        model = {name: literal(parser, name) for name in MODEL_IDS if name != "network_def"}
        model["network_def"] = literal(parser, "network")
        del model["network_def"]["encoder_weights"]
        defaults = ConfigParser(read_config(self.source, "train.json"))
        train = ConfigParser({key: copy.deepcopy(value) for key, value in parser.get().items() if key != "_meta_"})
        for name in _PRIVATE_IDS:
            if name in defaults:
                train[name] = defaults[name]
        if Path(str(train["encoder_weights"])).is_file():
            train["encoder_weights"] = defaults["encoder_weights"]
        others = {name: read_config(self.source, name) for name in ("evaluate.json", "inference.json")}
        return {name: config | model for name, config in {"train.json": train.get(), **others}.items()}

    def _metadata(
        self, given: Mapping[str, Any] | None, training: Mapping[str, Any], patch_size: Sequence[int]
    ) -> dict[str, Any]:
        metadata = read_config(self.source, "metadata.json") | copy.deepcopy(dict(given or {}))
        # A recipe may change what the network takes.
        channels, formats = self.network.backbone.in_channels, metadata["network_data_format"]
        if formats["inputs"]["image"]["num_channels"] != channels:
            names = {str(channel): f"channel {channel}" for channel in range(channels)}
            formats["inputs"]["image"] |= {"num_channels": channels, "channel_def": names}
        for port in (formats["inputs"]["image"], formats["outputs"]["pred"]):
            port["spatial_shape"] = list(patch_size)
        return metadata | {
            "monai_version": monai.__version__,
            "pytorch_version": torch.__version__.split("+")[0],
            "numpy_version": np.__version__,
            "dgseg": {"format": FORMAT, "version": common.__version__, "training": dict(training)},
        }

    def _model_card(self) -> str:
        run = self.configs["metadata.json"]["dgseg"]["training"]
        divider = "\n---\n\n"
        recipe = (self.source / "docs" / "README.md").read_text(encoding="utf-8").split(divider)[-1]
        sites = ", ".join(f"`{site.replace('`', '')}`" for site in run["sites"])
        return (
            f"These weights were trained with `{run['method']}` for {run['steps']} steps (seed {run['seed']}) on "
            f"{run['cases']} cases of {sites}. Their terms of use follow from that data. The card below describes "
            f"the default recipe: its scores were not measured on these weights.\n{divider}{recipe}"
        )


def literal(parser: ConfigParser, name: str) -> Any:
    """The config at ``name``, with each setting and expression in it replaced by its value."""
    node = parser[name]
    if isinstance(node, dict):
        return {key: literal(parser, f"{name}#{key}") for key in node}
    if isinstance(node, list):
        return [literal(parser, f"{name}#{index}") for index in range(len(node))]
    if isinstance(node, str) and node.startswith("@"):
        return node if node[1:] in MODEL_IDS else literal(parser, node[1:])
    if isinstance(node, str) and node.startswith("$") and "@" in node:
        try:
            return json.loads(json.dumps(parser.get_parsed_content(name)))
        except TypeError:
            raise DgsegError(
                f"{name} is an expression whose value cannot be stored in the trained bundle. Write it as a "
                "_target_ component, or without references."
            ) from None
    return node
