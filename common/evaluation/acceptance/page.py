"""The acceptance test's page and its figures."""

from collections import Counter
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

import common
from common.data import Survey
from common.engines.prediction.review import FAILING_DICE
from common.evaluation.acceptance.findings import Agreement, Findings, mean_score
from common.evaluation.drawing import PALETTE, WIDTH, inline_figure, inline_picture, paper_style, shown
from common.evaluation.pages import render_page
from common.evaluation.wording import figure as written

_WORST, _MOST_COUNTS = 8, 12


def render(findings: Findings, folder: Path, *, bundle: str, survey: Survey) -> str:
    """The page. The previews are those in ``folder``."""
    with paper_style():
        ranked = inline_figure(ranking(findings.cases))
        plots = [(each.column, inline_figure(bland_altman(each))) for each in findings.agreements if len(each.model)]
    worst = findings.cases.head(_WORST).to_dict("records")
    return render_page(
        "acceptance.html",
        findings=findings,
        mean_score=mean_score,
        failing=FAILING_DICE,
        ranked=ranked,
        plots=plots,
        worst=[(case, inline_picture(folder / case["preview"])) for case in worst],
        bundle=bundle,
        data=survey.folder.absolute(),
        warnings=survey.warnings,
        versions=f"dgseg {common.__version__} on {date.today()}",
    )


def ranking(cases: pd.DataFrame) -> Figure:
    figure = Figure((WIDTH, 2.2))
    axes = figure.subplots()
    _dots(axes, np.arange(len(cases)) + 1, cases["dice"].to_numpy(), cases["is_flagged"].to_numpy())
    axes.axhline(FAILING_DICE, color="black", linewidth=0.8, linestyle="--")
    axes.set(xlabel="Cases, from the worst to the best", ylabel="Dice", ylim=(-0.03, 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def bland_altman(agreement: Agreement) -> Figure:
    figure = Figure((WIDTH, 2.6))
    axes = figure.subplots()
    _dots(axes, (agreement.model + agreement.label) / 2, agreement.model - agreement.label, agreement.is_flagged)
    axes.axhline(0, color="#8b96a3", linewidth=0.6)
    axes.axhline(agreement.bias.value, color="black", linewidth=1, label=f"Bias, {written(agreement.bias.value)}")
    low, high = agreement.limits
    if np.isfinite(low):
        for limit, label in ((low, f"Limits of agreement, {written(low)} to {written(high)}"), (high, None)):
            axes.axhline(limit, color="black", linewidth=0.8, linestyle="--", label=label)
    axes.set(title=shown(agreement.column), xlabel="Mean of model and label", ylabel="Model minus label")
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def _dots(axes: Axes, across: np.ndarray, up: np.ndarray, is_flagged: np.ndarray) -> None:
    style: dict[str, Any] = {"markersize": 4, "markeredgewidth": 0, "alpha": 0.75, "linestyle": ""}
    axes.plot(across[~is_flagged], up[~is_flagged], marker="o", color=PALETTE[0], label="ok", **style)
    axes.plot(across[is_flagged], up[is_flagged], marker="D", color=PALETTE[5], label="Flagged", **style)
    axes.grid(axis="y")
    for point, count in Counter(zip(across, up, strict=True)).most_common(_MOST_COUNTS):
        if count > 1:  # Such as counts of polyps, which hide each other.
            axes.annotate(f"{count} cases", point, (4, 4), textcoords="offset points", fontsize=7)
