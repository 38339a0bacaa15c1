"""Writing the trained bundle: the weights, and configs that state what was really used."""

import copy
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import monai
import numpy as np
import torch

import common
from common.engines import processes
from common.engines.invocation import current_invocation
from common.engines.prediction.review import Calibration
from common.io import atomic_path
from common.io.files import new_folder
from common.methods import Method
from common.store.catalogue import find_bundle
from common.store.configs import FORMAT, read_config
from common.store.documents import trained_documents
from common.store.resolver import literal
from common.store.stored_configs import stored_configs
from common.store.unpacking import sha256
from common.store.weights import load_weights, save_tensors

logger = logging.getLogger(__name__)

_COPIED = (
    "configs/logging.conf",
    "configs/multi_gpu_train.json",
    "configs/paper.json",
)


class BundleWriter:
    """Writes ``folder`` whole or not at all, then gives the network the weights exactly as stored.

    Args:
        training: what ``metadata.json`` records of the run.
        calibrator: fits the review flag to the network, once that has the stored weights.
    """

    def __init__(
        self,
        network: Method,
        bundle_root: str,
        folder: str | Path,
        training: Mapping[str, Any],
        calibrator: Callable[[], Calibration | None] | None = None,
    ) -> None:
        self.network = network
        self.calibrator = calibrator
        self.source = Path(bundle_root)
        self.folder = Path(folder)
        parser = current_invocation().parser
        # Now and not after training, so that a config that cannot be stored costs no hours.
        self.configs = stored_configs(parser, self.source)
        self.configs["metadata.json"] = self._metadata(parser.get("_meta_"), training, literal(parser, "patch_size"))
        start = parser.get_parsed_content("start#bundle", default=None)
        self.documents = trained_documents(
            self.source,
            self.configs["metadata.json"],
            encoder_weights=literal(parser, "encoder_weights"),
            start=find_bundle(start) if start else None,
        )

    def run(self) -> None:
        if not processes.is_first():
            return
        if not self.folder.exists():
            with new_folder(self.folder) as draft:
                self._write(draft)
                load_weights(self.network, draft)
                if calibration := self.calibrator and self.calibrator():
                    calibration.save(draft)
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
        metadata = self.configs["metadata.json"]
        digest = sha256(folder / "models" / "model.pt")
        metadata["dgseg"]["model"] = f"{metadata['version']}+{digest[:10]}"
        files = {
            f"configs/{name}": (json.dumps(config, indent=4) + "\n").encode() for name, config in self.configs.items()
        }
        files |= self.documents
        scripts = [path.relative_to(self.source).as_posix() for path in self.source.glob("scripts/**/*.py")]
        for name in (*_COPIED, *scripts):
            if (self.source / name).is_file():
                files[name] = (self.source / name).read_bytes()
        for name, content in files.items():
            with atomic_path(folder / name) as temporary:
                temporary.write_bytes(content)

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
            "required_packages_version": metadata.get("required_packages_version", {}) | {"dgseg": common.__version__},
            "dgseg": {"format": FORMAT, "version": common.__version__, "training": dict(training)},
        }
