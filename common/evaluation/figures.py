"""The figures that compare methods by their scores and their masks."""

import math
import textwrap
from collections.abc import Collection, Mapping

import numpy as np
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from PIL import Image

from common.data import Task
from common.evaluation.comparison import BASELINE, Comparison
from common.evaluation.drawing import WIDTH, shown
from common.evaluation.plan import Plan
from common.io import panels
from common.io.description import colour_of
from common.io.files import reading

_TALLEST_PICTURE = 1.8
_MOST_DOTS = 300


def gains(comparison: Comparison, winners: Collection[str]) -> Figure:
    """Each method's difference from the baseline, in points, with both of its intervals."""
    lines = comparison.tables[0].lines[1:]
    figure = Figure((WIDTH, 0.6 + 0.24 * len(lines)))
    axes = figure.subplots()
    for place, line in enumerate(lines):
        assert line.gain and line.gain_with_seeds
        colour = "#8b96a3" if line.apart else "#00795a" if line.method in winners else "#005ea0"
        for gain, width in ((line.gain_with_seeds, 1), (line.gain, 4)):
            axes.plot(100 * np.array(gain.interval), [place] * 2, color=colour, lw=width, solid_capstyle="butt")
        axes.plot(100 * line.gain.value, place, "o", color=colour, markerfacecolor="white", markeredgewidth=1.5)
    axes.axvline(0, color="black", linewidth=0.8, zorder=1)
    axes.set_yticks(range(len(lines)), [shown(line.method) for line in lines])
    axes.set(ylim=(len(lines) - 0.5, -0.5), xlabel=f"Dice points gained over {BASELINE}")
    axes.grid(axis="x")
    return figure


def distributions(comparison: Comparison, colours: Mapping[str, str]) -> Figure:
    """A panel for each site, with a box and the cases' dots for each method."""
    lines, sites = comparison.tables[0].lines, comparison.sites
    columns = min(len(sites), 2)
    rows = math.ceil(len(sites) / columns)
    figure = Figure((WIDTH, rows * (0.75 + 0.24 * len(lines))))
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    lowest = min(100 * line.scores.min() for line in lines)
    for axes, site in zip(panels, sites, strict=False):
        scores = [np.sort(100 * line.scores[comparison.site_of == site]) for line in lines]
        for place, values in enumerate(scores):
            # Of very many cases, evenly spaced ranks, which keep the worst and the best.
            dots = values[np.linspace(0, len(values) - 1, min(len(values), _MOST_DOTS)).round().astype(int)]
            jitter = np.random.default_rng(0).uniform(-0.22, 0.22, len(dots))
            axes.plot(dots, place + jitter, "o", color=colours[site], markersize=2.5, markeredgewidth=0, alpha=0.65)
        low, median, high = np.percentile(scores, [25, 50, 75], axis=1)
        places = np.arange(len(lines))
        axes.barh(places, high - low, 0.66, low, color=colours[site], alpha=0.16)
        axes.vlines(median, places - 0.38, places + 0.38, color="black", zorder=3)
        axes.set_yticks(places, [shown(line.method) for line in lines])
        axes.set(title=shown(site), xlabel="Dice (%)", xlim=(lowest - 2, 101), ylim=(len(lines) - 0.5, -0.5))
        axes.grid(axis="x")
    for axes in panels[len(sites) :]:
        axes.remove()
    return figure


def chosen_cases(comparison: Comparison) -> dict[str, int]:
    """The places in ``comparison.cases`` of those to show, by the first seed's Dice under all methods."""
    scores = np.array([comparison.scores(method)[0] for method in comparison.methods])
    # A case with no label and no prediction scores 1, and shows nothing.
    marked = sum(comparison.scores(method, count)[0] for method in comparison.methods for count in ("tp", "fp", "fn"))
    pool = np.flatnonzero(marked) if np.any(marked) else np.arange(len(comparison.cases))
    order = pool[np.argsort(-scores.mean(axis=0)[pool], kind="stable")]
    chosen = {"Best": order[0], "Median": order[len(order) // 2], "Worst": order[-1]}
    others = np.setdiff1d(pool, list(chosen.values()))
    if len(scores) > 1 and len(others):
        chosen["Most disputed"] = others[np.ptp(scores, axis=0)[others].argmax()]
    return {rank: int(place) for rank, place in chosen.items()}


def examples(plan: Plan, comparison: Comparison) -> Figure:
    """A row for each method, and the same cases in every row. Volumes show several slices, and so two cases a row."""
    cases = list(chosen_cases(comparison).items())
    step = len(cases) if plan.recipe.survey.task.kind == "picture" else 2
    blocks = [dict(cases[start : start + step]) for start in range(0, len(cases), step)]
    figure = Figure()
    parts = figure.subfigures(len(blocks), squeeze=False).ravel()
    heights = [_draw_cases(part, plan, comparison, block) for part, block in zip(parts, blocks, strict=True)]
    figure.set_size_inches(WIDTH, 0.3 + len(blocks) * max(heights))
    outlines = _outlines(plan.recipe.survey.task)
    keys = [Line2D([], [], color=f"#{bytes(colour).hex()}", linewidth=3) for colour in outlines.values()]
    figure.legend(keys, list(outlines), loc="outside lower center", ncols=min(len(keys), 5))
    return figure


def _draw_cases(part: SubFigure, plan: Plan, comparison: Comparison, cases: Mapping[str, int]) -> float:
    """Returns the inches of height that the pictures need."""
    methods = comparison.methods
    pictures = [[_preview(plan, method, *comparison.cases[place]) for place in cases.values()] for method in methods]
    widths = [picture.width / picture.height for picture in pictures[0]]
    panels = part.subplots(len(methods), len(cases), width_ratios=widths, squeeze=False)
    for method, row, of_method in zip(methods, panels, pictures, strict=True):
        dice = comparison.scores(method)[0]
        for axes, picture, (rank, place) in zip(row, of_method, cases.items(), strict=True):
            axes.imshow(picture, interpolation="none")
            axes.set(xticks=[], yticks=[], frame_on=False)
            axes.set_xlabel(f"Dice {100 * dice[place]:.1f}", labelpad=2)
            if method == methods[0]:
                axes.set_title("\n".join([rank, *(shown(name, 22) for name in comparison.cases[place])]))
        row[0].set_ylabel(textwrap.fill(shown(method), 16), fontweight="bold")
    return 0.45 + len(methods) * (min((WIDTH - 0.5) / sum(widths), _TALLEST_PICTURE) + 0.22)


def _preview(plan: Plan, method: str, site: str, name: str) -> Image.Image:
    if method in plan.tools:
        return plan.tools[method].preview((site, name))
    runs = [run for run in plan.runs if run.method == method and run.seed == 0 and site in run.sites]
    paths = [run.folder / "previews" / site / f"{name}.png" for run in runs]
    path = next((path for path in paths if path.exists()), paths[0])
    with reading(path, "a picture"), Image.open(path) as picture:
        return picture.convert("RGB")


def _outlines(task: Task) -> dict[str, tuple[int, ...]]:
    predicted = {
        f"predicted {name}": colour_of(name, index, task.described) for index, name in enumerate(task.structures)
    }
    return predicted | {"label": panels.REFERENCE_COLOUR}
