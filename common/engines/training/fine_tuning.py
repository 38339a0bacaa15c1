"""Starting a run from a trained bundle's weights."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import Tensor

from common.arguments import as_path
from common.data import Split
from common.engines.prediction.loading import load_bundle
from common.engines.prediction.predictor import Predictor
from common.engines.prediction.review import Calibration, load_calibration
from common.engines.training.before_and_after import report_change
from common.errors import DgsegError
from common.methods import Method
from common.store.catalogue import find_bundle
from common.store.configs import open_config, read_config
from common.store.weights import load_weights

logger = logging.getLogger(__name__)

# The rest may be blocks that only one of the two methods puts in its backbone.
_LEAST_SHARE_OF_BACKBONE = 0.9


def _part(name: str) -> str:
    return name.split(".")[0]


def _parts(names: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(map(_part, names))) or "none"


class StartingPoint:
    """Gives ``network`` those weights of ``bundle`` that fit it. With no bundle, it does nothing.

    A part outside the backbone is taken whole or not at all: DCAC's heads are as wide as the number of sites.

    Attributes:
        model: the name and version of the weights that were loaded.
        source_sites: every site that has shaped the weights, those of ``bundle`` included.
        calibration: that of the weights that were loaded.

    Example:
        ``StartingPoint(network, "prostate_mri", split).source_sites``
    """

    def __init__(self, network: Method, bundle: Any, split: Split) -> None:
        self.model: str | None = None
        self.source_sites = split.source_sites
        self.calibration: Calibration | None = None
        if bundle is None:
            return
        as_path(bundle, "init_from")
        root = find_bundle(bundle)
        earlier = open_config(root, "inference.json").get_parsed_content("network_def")
        load_weights(earlier, root)
        metadata = read_config(root, "metadata.json")
        self.model = f"{metadata['name']} {metadata['dgseg']['model']}"
        earlier_sites = set((metadata["dgseg"]["training"] or {}).get("source_sites", ()))
        if seen := sorted(earlier_sites & set(split.held_out)):
            raise DgsegError(
                f"{bundle} was trained on {', '.join(seen)}, which would then not be unseen. Start from other "
                "weights, or hold out another site."
            )
        self._root, self._earlier_sites = root, earlier_sites
        self.source_sites = sorted(earlier_sites.union(split.source_sites))
        self.calibration = load_calibration(root)
        self._report = self._load(network, earlier.state_dict(), Path(bundle))

    def run(self) -> None:
        if self.model:
            logger.info(self._report)

    def compare(self, trained: Predictor, split: Split, folder: Path, *, keeps_best: bool) -> None:
        """Report the Dice of the bundle that was started from, as it is, beside that of ``trained``."""
        if self.model:
            first = load_bundle(self._root, str(trained.hardware.device), trained.hardware.precision)
            report_change(first, trained, split, folder, seen=self._earlier_sites, keeps_best=keeps_best)

    def _load(self, network: Method, stored: dict[str, Tensor], bundle: Path) -> str:
        wanted = network.state_dict()
        # A method's own top-level buffers, such as DoFE's pool, describe the earlier sites.
        fits = {name for name in wanted if "." in name and name in stored and stored[name].shape == wanted[name].shape}
        broken = {_part(name) for name in wanted.keys() - fits} - {"backbone"}
        taken = {name: stored[name] for name in wanted if name in fits and _part(name) not in broken}
        backbone = dict(network.backbone.named_parameters(prefix="backbone"))
        fitting = sum(parameter.numel() for name, parameter in backbone.items() if name in taken)
        if fitting < _LEAST_SHARE_OF_BACKBONE * sum(parameter.numel() for parameter in backbone.values()):
            raise DgsegError(
                f"{bundle} has another backbone than this config's. Use that bundle's own configs/train.json, or "
                "give its backbone as --network_def#backbone."
            )
        network.load_state_dict(taken, strict=False)
        network.backbone.mark_pretrained()
        network.pretrained_parameters = list(network.backbone.stages.parameters())
        fresh = [name for name in wanted if name not in taken]
        unused = [name for name in stored if name not in wanted]
        return (
            f"Started from {self.model}. Loaded {len(taken)} of {len(wanted)} tensors ({_parts(taken)}). "
            f"New: {len(fresh)} ({_parts(fresh)}). Not in this network: {len(unused)} ({_parts(unused)})."
        )
