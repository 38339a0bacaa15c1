"""One training run of a benchmark, and how far it has come."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from common import io
from common.engines.prediction.scoring import lacks_masks
from common.evaluation.recipe import Recipe


@dataclass(frozen=True)
class Run:
    """One training run.

    Attributes:
        method: as the tables name it, so ``intra`` and variants too.
        sites: those that it is scored on.
        settings: its overrides of the recipe.
        code: the digest of a user's own method.
        keeps_masks: whether it must end with its predicted masks.
    """

    method: str
    seed: int
    sites: tuple[str, ...]
    folder: Path
    settings: dict[str, Any]
    code: str = ""
    keeps_masks: bool = False

    def __str__(self) -> str:
        return f"{self.method}, {self.folder.parent.name}, seed {self.seed}"

    @property
    def analysis(self) -> Path:
        """The last file that a run writes."""
        return self.folder / "analysis.json"

    @property
    def code_record(self) -> Path:
        return self.folder / "method.sha256"

    @property
    def is_analysed(self) -> bool:
        record = self.folder / "run.json"
        written = all(path.exists() for path in (record, self.analysis, self.folder / "bundle"))
        return written and json.loads(record.read_bytes())["finished"]

    @property
    def is_finished(self) -> bool:
        return self.is_analysed and not (self.keeps_masks and lacks_masks(self.folder))

    def scores(self, part: str = "") -> list[dict[str, Any]]:
        """The rows of ``cases.csv``, in the run's folder or in its folder ``part``."""
        return io.read_table(self.folder / part / "cases.csv", ("site", "case", "structure", "dice"))

    def open(self, recipe: Recipe, device: str) -> ConfigParser:
        return recipe.open(self.settings | {"output_dir": self.folder, "device": device})
