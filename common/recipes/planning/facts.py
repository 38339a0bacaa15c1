"""What the planner asks of a set of fingerprints."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from common.errors import DgsegError
from common.recipes.planning.fingerprint import Fingerprint

# Of the cases. What holds for this many is taken as the rule.
NEARLY_ALL = 0.9
# The deviation of the logarithm of an organ's area or volume is under this. That of a tumour is more.
_MOST_ORGAN_SPREAD = 0.85
# As a share of a picture's side. A lesion may lie anywhere, and an organ is put in its usual place.
_MOST_ORGAN_WANDERING = 0.1
# The same in a volume, from left to right. Along the other axes, scanners centre and cover a patient less alike.
_MOST_SIDEWAYS_WANDERING = 0.07
# Twins' centres are at least this share of the image's side apart, or this share of their own width.
_APART_IN_IMAGE, _APART_IN_WIDTHS = 0.05, 0.75


class Facts:
    """A data set's fingerprints, and the reasons for each choice that has been made from them."""

    def __init__(self, task: Mapping[str, Any], cases: Sequence[Fingerprint]) -> None:
        self.task = task
        self.cases = cases
        self.labelled = [case for case in cases if case["structures"]]
        self.reasons: list[str] = []
        if not self.labelled:
            raise DgsegError("Every label that may shape the plan is empty, so there is nothing to learn.")

    def percentile(self, value: Callable[[Fingerprint], Any], percent: float = 50) -> Any:
        """Over the cases whose label is not empty."""
        return np.percentile([value(case) for case in self.labelled], percent, axis=0)

    def share(self, key: str) -> float:
        return float(np.mean([case[key] for case in self.labelled]))

    def _of(self, structure: str, key: str) -> np.ndarray:
        return np.array([case["structures"][structure][key] for case in self.cases if structure in case["structures"]])

    def is_organ(self, structure: str) -> bool:
        """Whether every case shows it, in much the same size and place."""
        sizes = self._of(structure, "size")
        if len(sizes) < len(self.cases) or np.log(sizes).std() > _MOST_ORGAN_SPREAD:
            return False
        wandering = self._of(structure, "centre").std(axis=0)
        if self.task["kind"] == "picture":
            return wandering.max() < _MOST_ORGAN_WANDERING
        return wandering[-1] < _MOST_SIDEWAYS_WANDERING

    @property
    def is_one_organ(self) -> bool:
        """Whether the structures together are one piece, of which at least one is an organ."""
        return self.share("is_one_piece") >= NEARLY_ALL and any(map(self.is_organ, self.task["structures"]))

    def described_task(self, measurements: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The task, with what the cases show of each structure."""
        structures = self.task["structures"]
        whole = [name for name in structures if self.is_organ(name)]
        if not self.is_one_organ:
            whole = [name for name in whole if self._of(name, "is_one_piece").mean() >= NEARLY_ALL]
        descriptions: dict[str, dict[str, Any]] = {name: {} for name in structures}
        for name, description in descriptions.items():
            is_cut = self._of(name, "is_cut")
            if (self.task["kind"] != "picture" or name in whole) and is_cut.size and is_cut.mean() > 1 - NEARLY_ALL:
                description["may_be_cut"] = True
                self.reasons.append(
                    f"The edge cuts {name} in {is_cut.mean():.0%} of the images, so that is no reason for review."
                )
            if measurements:
                description["measurements"] = dict(measurements)
        if whole:
            self.reasons.append(
                f"Every case shows {' and '.join(whole)}, so a result without that is marked for review."
            )
        return {**self.task, "always_present": whole, "descriptions": descriptions}

    def mirror_axes(self, axes: Sequence[int]) -> list[int]:
        """Those of ``axes`` along which no two structures are twins, as the left and the right kidney are."""
        kept = [
            axis
            for axis in axes
            if not any(self._are_twins(*pair, axis) for pair in itertools.combinations(self.task["structures"], 2))
        ]
        if len(kept) < len(axes):
            self.reasons.append(
                "Two structures of one size keep to their own sides, so those sides are never mirrored."
            )
        return kept

    def _are_twins(self, first: str, second: str, axis: int) -> bool:
        pairs = [
            (case["structures"][first], case["structures"][second])
            for case in self.cases
            if {first, second} <= case["structures"].keys()
        ]
        if not pairs:
            return False
        apart = np.array([one["centre"][axis] - other["centre"][axis] for one, other in pairs])
        ratio = np.median([one["size"] / other["size"] for one, other in pairs])
        side = self.percentile(lambda case: case["shape"][axis] * case["spacing"][axis])
        width = np.median([one["size"] ** (1 / len(one["centre"])) for one, _ in pairs])
        least = min(_APART_IN_IMAGE, _APART_IN_WIDTHS * width / side)
        keep_sides = max(np.mean(apart > least), np.mean(apart < -least)) >= NEARLY_ALL
        return bool(keep_sides and 0.5 < ratio < 2)


def multiple_of(step: int, value: float, least: int, most: int) -> int:
    return int(np.clip(step * round(value / step), least, most))


def two_digits(value: float) -> float:
    return float(f"{value:.2g}")
