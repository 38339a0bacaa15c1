"""Synthetic cases from four made-up sites, for trying the software without patient data."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from common.data.phantoms import chest, endoscopy, fundus, prostate
from common.data.phantoms.fundus import fundus_photograph
from common.io.scan import Mask, Scan

__all__ = ["PHANTOMS", "SITES", "Phantom", "fundus_photograph"]

SITES = ("synthetic_a", "synthetic_b", "synthetic_c", "synthetic_d")


@dataclass(frozen=True)
class Phantom:
    """One task's generator.

    Attributes:
        draw: makes a case from a random generator, a site's index and the case's index.
        default_cases: cases a site.
        description: what the images and labels hold.
        label_scale: what a class number is multiplied by in a label file.
    """

    draw: Callable[[np.random.Generator, int, int], tuple[Scan, Mask]]
    default_cases: int
    description: str
    label_scale: int = 1

    def generate(self, cases: int, seed: int) -> Iterator[tuple[str, str, Scan, Mask]]:
        """Site, case name, image and label. A case does not depend on how many are asked for."""
        for site, name in enumerate(SITES):
            for case in range(cases):
                scan, mask = self.draw(np.random.default_rng([seed, site, case]), site, case)
                yield name, f"{name}_{case:03d}", scan, mask


PHANTOMS = {
    "prostate": Phantom(prostate.draw, 6, "T2-like pelvic volumes; label 1 is the gland"),
    "covid": Phantom(chest.draw, 4, "chest volumes in Hounsfield units; label 1 is lesion"),
    "fundus": Phantom(fundus.draw, 16, "optic disc crops; label 1 is the rim and 2 the cup"),
    "polyp": Phantom(endoscopy.draw_polyp, 16, "endoscopy frames; label 255 is polyp", 255),
    "barrett": Phantom(endoscopy.draw_barrett, 16, "endoscopy frames; label 255 is Barrett's oesophagus", 255),
}
