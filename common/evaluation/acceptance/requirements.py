"""What a site demands of a bundle, as ``--require`` states it."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from common.errors import DgsegError

OVERLAPS = {"dice": "Dice", "iou": "IoU", "precision": "precision", "recall": "recall"}
DISTANCES = {"asd": "ASD", "hd95": "HD95"}
SCORES = OVERLAPS | DISTANCES


@dataclass(frozen=True)
class Requirement:
    """The least mean of an overlap score, or the most of a distance. With no ``structure``, it holds for each.

    Example:
        ``Requirement.parse("cup.dice=0.8").is_met_by(0.83)``
    """

    score: str
    limit: float
    structure: str = ""

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        name, _, number = text.rpartition("=")
        structure, _, score = name.strip().rpartition(".")
        if (score := score.lower()) not in SCORES:
            raise DgsegError(
                f"--require {text} names no score. Write dice=0.85, or cup.dice=0.8 for one structure, with one of "
                f"{', '.join(SCORES)}."
            )
        try:
            limit = float(number)
        except ValueError:
            limit = math.nan
        if score in OVERLAPS and not 0 <= limit <= 1:
            raise DgsegError(f"--require {text} needs a number from 0 to 1, as in {score}=0.85.")
        if not 0 <= limit < math.inf:
            raise DgsegError(f"--require {text} needs a distance, as in {score}=2.5.")
        return cls(score, limit, structure)

    def structures(self, known: Collection[str]) -> list[str]:
        if self.structure and self.structure not in known:
            raise DgsegError(f"--require names {self.structure!r}, but the bundle segments {', '.join(known)}.")
        return [self.structure] if self.structure else list(known)

    def is_met_by(self, mean: float) -> bool:
        """A mean that is unknown meets nothing."""
        return mean >= self.limit if self.score in OVERLAPS else mean <= self.limit
