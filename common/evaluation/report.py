"""The report: one page that needs no other file, no script and no network."""

from collections.abc import Sequence
from typing import Any

import monai
import torch

import common
from common.evaluation import figures, tables
from common.evaluation.analysis import NOISE
from common.evaluation.comparison import BASELINE
from common.evaluation.drawing import PALETTE, Gallery, paper_style
from common.evaluation.names import file_name
from common.evaluation.network_figures import Analyses
from common.evaluation.pages import render_page
from common.evaluation.plan import Plan
from common.evaluation.results import Results
from common.evaluation.tables import TextTable
from common.evaluation.wording import counted
from common.store.resolver import literal

FIGURES = ("gains", "cases", "examples", "domain-code-*", "features-*", "whitening-*")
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


def render(
    results: Results,
    command: str,
    gallery: Gallery,
    *,
    headline: TextTable,
    overviews: Sequence[TextTable],
    others: Sequence[TextTable],
) -> str:
    """The page. Its figures are added to ``gallery``."""
    plan, recipe, analyses = results.plan, results.plan.recipe, Analyses(results.plan)
    entries = {label: recipe.plain(name) for label, name in _RECIPE.items()}
    # Its channels may be an expression on the task.
    entries["Backbone"] = literal(recipe.open({}), _RECIPE["Backbone"])
    with paper_style():
        drawn = _draw(results, analyses, gallery)
    return render_page(
        "report.html",
        plan=plan,
        results=results,
        comparison=results.comparison,
        verdict=results.verdict,
        command=command,
        baseline=BASELINE,
        tables=tables,
        headline=headline,
        overviews=overviews,
        others=others,
        analyses=analyses,
        noise=NOISE,
        figures=drawn,
        augmentation=_steps(recipe.plain("train#trainer#augmentation")),
        recipe={label: _steps(entry) for label, entry in entries.items() if entry is not None},
        definitions=_definitions(plan),
        versions=f"dgseg {common.__version__}, MONAI {monai.__version__}, torch {torch.__version__}",
    )


def _draw(results: Results, analyses: Analyses, gallery: Gallery) -> dict[str, Any]:
    plan, comparison = results.plan, results.comparison
    colours = {site: PALETTE[index % len(PALETTE)] for index, site in enumerate(plan.all_sites)}
    drawn: dict[str, Any] = {"gains": None, "codes": {}, "features": {}, "masks": list(analyses.masks())}
    if len(comparison.methods) > 1:
        drawn["gains"] = gallery.add("gains", figures.gains(comparison, results.verdict.winners))
    drawn["cases"] = gallery.add("cases", figures.distributions(comparison, colours))
    drawn["examples"] = gallery.add("examples", figures.examples(plan, comparison), photographs=True)
    for method, figure in analyses.domain_codes():
        drawn["codes"][method] = gallery.add(f"domain-code-{file_name(method)}", figure)
    for method, figure in analyses.embeddings(colours):
        drawn["features"][method] = gallery.add(f"features-{file_name(method)}", figure)
    for entry in drawn["masks"]:
        if entry["figure"]:
            entry["figure"] = gallery.add(f"whitening-{file_name(entry['method'])}", entry["figure"])
    return drawn


def _definitions(plan: Plan) -> dict[str, list[tuple[str, str]]]:
    """What each row stands for, where its name does not say it all."""
    definitions = {}
    for name, variant in plan.variants.items():
        if variant.options or name != variant.definition.method:
            changed = {key: plan.recipe.plain(key, variant.changes) for key in variant.changes}
            changed.pop("network_def", None)
            backbone = plan.recipe.plain("network_def#backbone", variant.changes)
            if backbone != plan.recipe.plain("network_def#backbone"):
                changed["backbone"] = backbone
            definitions[name] = [(variant.method, _arguments(variant.options))]
            definitions[name] += [("with", _arguments({key: value})) for key, value in changed.items()]
    for name, tool in plan.tools.items():
        seeds = counted(len(tool.seeds), "seed")
        definitions[name] = [(f"Masks of {seeds}, from", ", ".join(map(str, tool.folders)))]
    return definitions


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
        return ", ".join(f"{name}({inside})" if inside else name for name, inside in _steps(value))

    return ", ".join(f"{key}={text(value)}" for key, value in entry.items() if key[0] != "_" and key != "task")
