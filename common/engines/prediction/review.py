"""The review flag: how far to trust a mask, judged with no label."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from common.engines.prediction.candidates import Sieve
from common.engines.prediction.evidence import Evidence
from common.engines.prediction.plausibility import ShapeLimits
from common.errors import DgsegError
from common.store.unpacking import sha256
from common.store.weights import load_tensors, save_tensors

ASSESSMENT = ("nearest_site", "novelty", "expected_dice")
UNCALIBRATED = "This bundle has no calibration, so neither the image nor the mask's quality was assessed."
FEWEST_VALIDATION_CASES = 2
FAILING_DICE = 0.5
_MOST_AXES = 32
# MONAI Label offers every .pt file as a model. Bundles of 0.2.0 have the older name.
_FILE, _OLDER_FILE = "review.pth", "review.pt"


@dataclass(frozen=True)
class FeatureSpread:
    """A Gaussian over encoder features: a few principal axes, and one variance for all the rest."""

    mean: Tensor
    scale: Tensor
    axes: Tensor

    @classmethod
    def fit(cls, features: np.ndarray) -> "FeatureSpread":
        mean, deviation = features.mean(axis=0), features.std(axis=0)
        scale = deviation + 0.1 * np.median(deviation) + 1e-6
        _, lengths, axes = np.linalg.svd((features - mean) / scale, full_matrices=False)
        kept = min(_MOST_AXES, len(features) // 3)
        rest = (lengths[kept:] ** 2).sum() / features.shape[1] + 1e-6
        explained = lengths[:kept] / np.sqrt(lengths[:kept] ** 2 + rest)
        return cls(*(torch.tensor(part).float() for part in (mean, scale, axes[:kept] * explained[:, None])))

    def distance(self, features: np.ndarray) -> np.ndarray:
        """The Mahalanobis distance from the mean, up to a constant factor."""
        offset = (features.astype(np.float64) - self.mean.numpy()) / self.scale.numpy()
        squared = (offset**2).sum(axis=-1) - ((offset @ self.axes.numpy().T) ** 2).sum(axis=-1)
        return np.sqrt(np.maximum(squared, 1e-12))


@dataclass(frozen=True)
class Calibration:
    """What one set of weights did on its source sites. It holds statistics over cases, and no case.

    Attributes:
        site_means: the mean features of each of ``sites``.
        within_sites: the spread of cases about their own site's mean.
        typical_distance: that of a validation case from the training cases, which is a novelty of 1.
        exponent: the expected Dice is the certainty to this power.
        empty_dice: the mean Dice of the validation cases in which nothing was found; 0 if there were none.
        shape_limits: for each organ, the lowest and highest credible size and proportions.
        structure_limits: in a task with several structures, each one's exponent and certainty limit, in order.
        error_limits: by column, the largest error that a measurement's interval holds.
        sieve: in a task with lesions alone, what tells them from false alarms.
        clean_spread: that of the lesion-free parts of training pictures, scaled so that distances are novelties.
        by_foreground: see :class:`Evidence`.
    """

    spread: FeatureSpread
    sites: Sequence[str]
    site_means: Tensor
    within_sites: FeatureSpread
    typical_distance: float
    novelty_limit: float
    exponent: float
    certainty_limit: float
    empty_dice: float
    validation_cases: int
    shape_limits: ShapeLimits = field(default_factory=dict)
    structure_limits: Mapping[str, Sequence[float]] = field(default_factory=dict)
    error_limits: Mapping[str, float] = field(default_factory=dict)
    sieve: Sieve | None = None
    clean_spread: FeatureSpread | None = None
    by_foreground: bool = True

    def assess(self, evidence: Evidence, is_empty: bool) -> tuple[dict[str, str | float | None], list[str]]:
        """The values of ``ASSESSMENT``, and the doubts that they raise."""
        features, code = evidence.features, evidence.domain_code
        if code is None:
            nearest = self.within_sites.distance(features - self.site_means.numpy()).argmin()
        else:
            nearest = code.argmax()
        novelty = float(self.spread.distance(features)) / self.typical_distance
        if is_empty and self.clean_spread:
            novelty = min(novelty, float(self.clean_spread.distance(features)))
        doubts = []
        if self.validation_cases < FEWEST_VALIDATION_CASES:
            doubts.append("This bundle's calibration rests on one validation case, which is too few to judge by.")
        if novelty > self.novelty_limit:
            doubts.append(
                f"The image is unlike the training data (novelty {novelty:.2f}, limit {self.novelty_limit:.2f}). "
                "Check that it shows the right anatomy and modality."
            )
        expected_dice: float | None = self.empty_dice if is_empty else evidence.certainty**self.exponent
        if not is_empty:
            doubts += self._uncertainties(evidence)
        elif self.sieve and self.sieve.trusts_none:
            expected_dice = None
        elif self.empty_dice < FAILING_DICE:
            doubts.append("The mask is empty, and validation did not show this model's empty masks to be right.")
        return dict(zip(ASSESSMENT, (self.sites[int(nearest)], novelty, expected_dice), strict=True)), doubts

    def _uncertainties(self, evidence: Evidence) -> list[str]:
        """Each structure is judged alone, or a good disc would hide a bad cup."""
        limits = self.structure_limits or {"": (self.exponent, self.certainty_limit)}
        certainties = evidence.certainties if self.structure_limits else [evidence.certainty]
        return [
            f"The model is unsure of {f'the {name}' if name else 'this mask'} (expected Dice {certainty**power:.2f})."
            for (name, (power, limit)), certainty in zip(limits.items(), certainties, strict=False)
            if certainty < limit or certainty**power < FAILING_DICE
        ]

    def save(self, bundle_root: Path) -> None:
        models = bundle_root / "models"
        save_tensors(asdict(self) | {"weights": sha256(models / "model.pt")}, models / _FILE)


def load_calibration(bundle_root: str | Path) -> Calibration | None:
    """The bundle's calibration; None if it has none, or only one that was made for other weights."""
    weights, path, older = (Path(bundle_root) / "models" / name for name in ("model.pt", _FILE, _OLDER_FILE))
    path = path if path.is_file() else older
    if not (weights.is_file() and path.is_file()):
        return None
    stored = load_tensors(path)
    try:
        made_for = stored.pop("weights")
        spreads = {
            name: FeatureSpread(**stored[name])
            for name in ("spread", "within_sites", "clean_spread")
            if stored.get(name)
        }
        sieve = Sieve(**stored["sieve"]) if stored.get("sieve") else None
        calibration = Calibration(**stored | spreads | {"sieve": sieve})
    except (AttributeError, KeyError, TypeError) as error:
        raise DgsegError(f"{path} is not a calibration. Restore it from a copy of the bundle, or remove it.") from error
    return calibration if made_for == sha256(weights) else None
