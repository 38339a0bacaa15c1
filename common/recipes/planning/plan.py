"""A plan: what was seen of the data, which is enough to make its recipe again without reading a case."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from common.io import atomic_path
from common.io.files import reading
from common.recipes.planning.facts import Facts
from common.recipes.planning.fingerprint import Fingerprint
from common.recipes.planning.pictures import plan_pictures
from common.recipes.planning.volumes import plan_volumes
from common.recipes.recipe import Recipe

_FILE = Path("configs", "plan.json")


@dataclass(frozen=True)
class Plan:
    """What `dgseg new` saw.

    Attributes:
        task: its kind, channels, label values and structures.
        cases: each one's fingerprint, under a digest of its site and name.
    """

    name: str
    task: dict[str, Any]
    cases: dict[str, Fingerprint]

    def recipe(self, without: Collection[str] = ()) -> tuple[Recipe, list[str]]:
        """The recipe that follows from all but some of the cases, and the reasons for it."""
        facts = Facts(self.task, [case for key, case in sorted(self.cases.items()) if key not in without])
        arguments = plan_pictures(facts) if self.task["kind"] == "picture" else plan_volumes(facts)
        title = f"Segmentation of {', '.join(self.task['structures'])}"
        recipe = Recipe(name=self.name, title=title, is_built_in=False, **arguments)
        facts.reasons.append(f"Training takes {recipe.max_steps} steps of {recipe.batch_size} samples.")
        return recipe, facts.reasons

    def save(self, bundle_root: Path) -> None:
        with atomic_path(bundle_root / _FILE) as temporary:
            temporary.write_text(json.dumps(asdict(self)) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, bundle_root: Path) -> "Plan | None":
        """None for a trained bundle, which keeps the recipe and nothing of the cases."""
        if not (bundle_root / _FILE).is_file():
            return None
        with reading(bundle_root / _FILE, "a plan"):
            return cls(**json.loads((bundle_root / _FILE).read_bytes()))
