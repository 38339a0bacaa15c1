"""What the network's work on one image shows, beside the mask."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from common.methods import Method
from common.networks.norms import spatial_mean

_POSSIBLE, _SURE = 0.1, 0.9
# So that an image in which nothing is found still has features.
_LEAST_WEIGHT = 1e-3


class Evidence:
    """Watches the network during one image's inference.

    Args:
        structures: the classes that make up each structure.
        by_foreground: each window counts by the foreground it shows. A healthy image would then seem unfamiliar.

    Attributes:
        before_mask: what postprocessing held just before it made the mask.
    """

    def __init__(self, structures: Iterable[Sequence[int]], *, by_foreground: bool = True) -> None:
        self.by_foreground = by_foreground
        self.before_mask: Mapping[str, Any] = {}
        self.structures = [list(classes) for classes in structures]
        self._features: list[Tensor] = []
        self._codes: list[Tensor] = []
        self._weights: list[Tensor] = []
        self._sure_and_possible = np.zeros((len(self.structures), 2))

    def infer(self, network: Method, windows: Tensor, *, first_only: bool = False) -> Tensor:
        if first_only and self._features:
            return network.infer(windows)
        stages = network.backbone.stages
        outputs: dict[object, Tensor] = {}
        hooks = [stage.register_forward_hook(lambda stage, _, out: outputs.update({stage: out})) for stage in stages]
        try:
            logits = network.infer(windows)
        finally:
            for hook in hooks:
                hook.remove()
        encoded = [outputs[stage] for stage in stages]
        # The last stage describes the finding more than the image: to it, an optic disc is one more polyp.
        self._features.append(torch.cat([spatial_mean(level[..., ::2, ::2].float()) for level in encoded[:-1]], dim=1))
        if (code := network.domain_code(encoded)) is not None:
            self._codes.append(code.float())
        if self.by_foreground:
            coarse = logits[..., ::4, ::4]
            shown = (coarse[:, 1:].amax(dim=1) > coarse[:, 0]).flatten(1).float().mean(dim=1)
            self._weights.append(shown + _LEAST_WEIGHT)
        return logits

    def count(self, probabilities: Tensor) -> None:
        for counts, classes in zip(self._sure_and_possible, self.structures, strict=True):
            inside = sum((probabilities[number] for number in classes[1:]), probabilities[classes[0]])
            counts += [int((inside > level).count_nonzero()) for level in (_SURE, _POSSIBLE)]

    @property
    def features(self) -> np.ndarray:
        """The mean of each channel of each encoder stage but the last."""
        return self._weighted(self._features)

    @property
    def domain_code(self) -> np.ndarray | None:
        return self._weighted(self._codes) if self._codes else None

    @property
    def certainty(self) -> float:
        """The Dice between where the network is sure of a structure and where it holds it possible."""
        return float(np.nan_to_num(self.certainties).mean())

    @property
    def certainties(self) -> np.ndarray:
        """That of each structure, which is NaN where the network holds it possible nowhere."""
        sure, possible = self._sure_and_possible.T
        return 2 * sure / np.where(possible, sure + possible, np.nan)

    def _weighted(self, rows: list[Tensor]) -> np.ndarray:
        weights = torch.cat(self._weights).cpu().numpy() if self.by_foreground else None
        return np.average(torch.cat(rows).cpu().numpy(), axis=0, weights=weights)
