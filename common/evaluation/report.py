"""The report: one page that needs no other file, no script and no network."""

from typing import Any

import jinja2
import monai
import torch

import common
from common.evaluation import figures, tables
from common.evaluation.analysis import NOISE
from common.evaluation.comparison import BASELINE, INTRA, Comparison
from common.evaluation.plan import Plan
from common.evaluation.verdict import Verdict, counted, listed
from common.io import preview

# Okabe and Ito's, which colour-blind readers can tell apart.
_PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a7a00", "#6b4fbb", "#333333")
_RECIPE = {
    "Steps a run": "train#trainer#max_steps",
    "Batch size": "batch_size",
    "Patch size": "patch_size",
    "Backbone": "network_def#backbone",
    "Encoder weights": "encoder_weights",
    "Started from": "init_from",
    "Loss": "loss",
    "Optimiser": "optimizer",
    "Schedule": "schedule",
    "Validation share": "validation_fraction",
    "Weights kept": "keep",
    "Preprocessing": "train#preprocessing",
    "Inferer": "inferer",
    "Postprocessing": "postprocessing",
    "One-way ASD": "one_way_asd",
}


def render(plan: Plan, comparison: Comparison, verdict: Verdict, setting: str, command: str) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("common.evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"listed": listed, "counted": counted}
    recipe, analyses = plan.recipe, figures.Analyses(plan, comparison.methods)
    entries = {label: recipe.plain(name) for label, name in _RECIPE.items()}
    options = {name: recipe.options_of(name) for name in plan.methods if name != INTRA}
    return environment.get_template("report.html").render(
        plan=plan,
        comparison=comparison,
        verdict=verdict,
        setting=setting,
        command=command,
        baseline=BASELINE,
        tables=tables,
        analyses=analyses,
        noise=NOISE,
        gains=figures.gains(comparison.tables[0]),
        distributions=figures.distributions(comparison),
        overlays=figures.overlays(plan, comparison),
        outlines=_outlines(comparison),
        colours={site: _PALETTE[index % len(_PALETTE)] for index, site in enumerate(plan.all_sites)},
        augmentation=_steps(recipe.plain("train#trainer#augmentation")),
        recipe={label: _steps(entry) for label, entry in entries.items() if entry is not None},
        options={name: _arguments(values) for name, values in options.items() if values},
        versions=f"dgseg {common.__version__}, MONAI {monai.__version__}, torch {torch.__version__}",
    )


def _outlines(comparison: Comparison) -> dict[str, tuple[int, int, int]]:
    colours = preview.COLOURS
    predicted = {f"predicted {name}": colours[index % len(colours)] for index, name in enumerate(comparison.structures)}
    return predicted | {"label": preview.REFERENCE_COLOUR}


def _steps(entry: Any) -> list[tuple[str, str]]:
    """The name and arguments of a component, or of each transform in a ``Compose``."""
    if not isinstance(entry, dict) or "_target_" not in entry:
        return [(str(entry), "")]
    if entry.get("_disabled_") in (True, "true", "True"):
        return []
    name = entry["_target_"].rpartition(".")[2]
    if name == "Compose" and isinstance(entry.get("transforms"), list):
        return [step for transform in entry["transforms"] for step in _steps(transform)]
    return [(name, _arguments(entry))]


def _arguments(entry: dict[str, Any]) -> str:
    def text(value: Any) -> str:
        return ", ".join(name + f"({inside})" * bool(inside) for name, inside in _steps(value))

    return ", ".join(f"{key}={text(value)}" for key, value in entry.items() if key[0] != "_" and key != "task")
