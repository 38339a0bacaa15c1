"""Writing the trained bundle: the weights, and configs that state what was really used."""

import copy
import logging
from collections.abc import Callable, Mapping
from importlib import metadata as packages
from pathlib import Path
from typing import Any

import monai
import numpy as np
import torch
from monai.bundle import ConfigParser

import common
from common.data.metadata import data_metadata
from common.engines import processes
from common.engines.prediction.review import Calibration
from common.errors import DgsegError
from common.io.files import new_folder
from common.methods import Method
from common.store.catalogue import find_bundle
from common.store.configs import FORMAT, read_config
from common.store.documents import trained_documents
from common.store.resolver import literal
from common.store.stored_configs import stored_configs
from common.store.weights import load_weights
from common.store.writing import write_bundle

logger = logging.getLogger(__name__)


class BundleWriter:
    """Writes ``folder`` whole or not at all, then gives the network the weights exactly as stored.

    Args:
        training: what ``metadata.json`` records of the run.
        calibrator: fits the review flag to the network, once that has the stored weights.
        config: the training config from which the network and its preprocessing were built.

    Example:
        ``BundleWriter(network, root, "RUN/bundle", record, config=open_config(root, "train.json")).run()``
    """

    def __init__(
        self,
        network: Method,
        bundle_root: str,
        folder: str | Path,
        training: Mapping[str, Any],
        calibrator: Callable[[], Calibration | None] | None = None,
        *,
        config: ConfigParser | None = None,
    ) -> None:
        if config is None:
            raise DgsegError("BundleWriter needs the run's config. Pass config=, or run the config's initialize first.")
        self.network = network
        self.calibrator = calibrator
        self.source = Path(bundle_root)
        self.folder = Path(folder)
        # Now and not after training, so that a config that cannot be stored costs no hours.
        self.configs = stored_configs(config, self.source, num_sites=network.num_sites)
        self.configs["metadata.json"] = self._metadata(config, training)
        start = config.get_parsed_content("start#bundle", default=None)
        self.documents = trained_documents(
            self.source,
            self.configs["metadata.json"],
            encoder_weights=literal(config, "encoder_weights"),
            start=find_bundle(start) if start else None,
        )

    def run(self) -> None:
        if not processes.is_first():
            return
        if not self.folder.exists():
            with new_folder(self.folder) as draft:
                write_bundle(
                    draft, self.source, self.network.state_dict(), configs=self.configs, documents=self.documents
                )
                load_weights(self.network, draft)
                if calibration := self.calibrator and self.calibrator():
                    calibration.save(draft)
        load_weights(self.network, self.folder)
        self.network.write_pictures(self.folder.parent)
        logger.info(f"The trained bundle is {self.folder}.")

    def _metadata(self, config: ConfigParser, training: Mapping[str, Any]) -> dict[str, Any]:
        metadata = read_config(self.source, "metadata.json") | copy.deepcopy(dict(config.get("_meta_") or {}))
        task, model = config.get_parsed_content("task"), self.configs["inference.json"]
        if list(task.structures) != list(read_config(self.source, "train.json")["task"]["structures"]):
            metadata["task"] = metadata["description"] = f"Segmentation of {', '.join(task.structures)}"
        modality = metadata["network_data_format"]["inputs"]["image"].get("modality", task.kind)
        in_channels = self.network.backbone.in_channels
        return metadata | {
            **data_metadata(
                task, modality=modality, in_channels=in_channels, patch_size=model["patch_size"], model=model
            ),
            "monai_version": monai.__version__,
            "pytorch_version": torch.__version__.split("+")[0],
            "numpy_version": np.__version__,
            "required_packages_version": metadata.get("required_packages_version", {}) | _packages_of(self.network),
            "dgseg": {"format": FORMAT, "version": common.__version__, "training": dict(training)},
        }


def _packages_of(network: Method) -> dict[str, str]:
    """dgseg, and the installed package that defines the method if that is a user's own."""
    module = type(network).__module__.split(".")[0]
    names = [] if module == "common" else packages.packages_distributions().get(module, [])
    return {"dgseg": common.__version__} | {name: packages.version(name) for name in names}
