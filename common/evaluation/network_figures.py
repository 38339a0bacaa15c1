"""What the runs' analyses show of the networks: their cost, domain codes, features and whitening masks."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from common.evaluation.comparison import INTRA
from common.evaluation.drawing import WIDTH, shown
from common.evaluation.plan import Plan
from common.evaluation.run import Run
from common.evaluation.wording import listed
from common.io.files import reading

Analysis = dict[str, Any]
_VIEWS = {"before": "Before", "after": "After", "noisy": "After, with noise"}


class Analyses:
    """The runs' analyses, gathered by method. The intra-domain reference has only its cost."""

    def __init__(self, plan: Plan) -> None:
        self.by_method: dict[str, list[tuple[Run, Analysis]]] = defaultdict(list)
        for run in plan.runs:
            with reading(run.analysis, "a run's analysis"):
                self.by_method[run.method].append((run, json.loads(run.analysis.read_bytes())))

    def distinct(self, key: str, method: str | None = None) -> list[str]:
        found = [one[key] for name, runs in self.by_method.items() if method in (None, name) for _, one in runs]
        return list(dict.fromkeys(filter(None, found)))

    def costs(self) -> Iterator[dict[str, Any]]:
        for method, runs in self.by_method.items():
            means = {key: fmean(one[key] for _, one in runs) for key in ("parameters", "flops", "bytes", "seconds")}
            yield {"method": method, "runs": len(runs), **means}

    def domain_codes(self) -> Iterator[tuple[str, Figure]]:
        for method, runs in self.by_method.items():
            folds = defaultdict(list)
            for run, analysis in runs:
                if analysis["codes"] and method != INTRA:
                    folds[run.sites].append(analysis)
            if folds:
                yield method, _codes_figure([code_tables(sites, seeds) for sites, seeds in folds.items()])

    def embeddings(self, colours: Mapping[str, str]) -> Iterator[tuple[str, Figure]]:
        for method, runs in self.by_method.items():
            if folds := {run.sites: one["embedding"] for run, one in runs if one["embedding"]}:
                yield method, _features_figure(folds, colours)

    def masks(self) -> Iterator[dict[str, Any]]:
        for method, runs in self.by_method.items():
            blocks = [
                {"channels": block[0]["channels"], "densities": [100 * mask["density"] for mask in block]}
                for block in zip(*(analysis["masks"] for _, analysis in runs), strict=True)
            ]
            if blocks:
                sheet = runs[0][0].folder / "whitening_masks.png"
                figure = _sheet_figure(sheet) if sheet.exists() else None
                yield {"method": method, "blocks": blocks, "figure": figure, "run": runs[0][0]}


def code_tables(unseen: Sequence[str], seeds: Sequence[Analysis]) -> dict[str, Any]:
    """One fold's confusion matrix and each unseen site's ranking, in percent of the patches of all seeds."""
    sources = seeds[0]["sources"]

    def ranking(site: str) -> np.ndarray | None:
        """By source site and rank."""
        codes = np.array([code for analysis in seeds for code in analysis["codes"].get(site, [])])
        if not len(codes):
            return None
        order = np.argsort(-codes, axis=1, kind="stable")
        return 100 * np.array([(order == source).mean(axis=0) for source in range(len(sources))])

    return {
        "unseen": unseen,
        "sources": sources,
        "confusion": [None if (shares := ranking(site)) is None else shares[:, 0].tolist() for site in sources],
        "patches": {site: sum(len(one["codes"].get(site, [])) for one in seeds) for site in [*sources, *unseen]},
        "rankings": {site: shares.tolist() for site in unseen if (shares := ranking(site)) is not None},
    }


def _codes_figure(folds: Sequence[dict[str, Any]]) -> Figure:
    columns, sources = 1 + len(folds[0]["rankings"]), len(folds[0]["sources"])
    figure = Figure((max(WIDTH, 3 * columns), len(folds) * (1 + 0.25 * sources)))
    for fold, (first, *others) in zip(folds, figure.subplots(len(folds), columns, squeeze=False), strict=True):
        names, patches = [shown(site, 18) for site in fold["sources"]], fold["patches"]
        counted = [f"{name} ({patches[site]})" for name, site in zip(names, fold["sources"], strict=True)]
        _shares(first, [row or [np.nan] * sources for row in fold["confusion"]], counted, names)
        first.set(title=f"{shown(listed(fold['unseen']))} unseen", xlabel="Predicted site", ylabel="True site")
        if sum(map(len, names)) > 36:
            first.tick_params("x", rotation=30, rotation_mode="xtick")
        for axes, (site, rows) in zip(others, fold["rankings"].items(), strict=True):
            _shares(axes, rows, names, [str(rank + 1) for rank in range(sources)])
            axes.set(title=f"Likeness to {shown(site, 22)} ({patches[site]})", xlabel="Rank")
    return figure


def _shares(axes: Axes, shares: Sequence[Sequence[float]], rows: Sequence[str], columns: Sequence[str]) -> None:
    axes.pcolormesh(range(len(columns)), range(len(rows)), shares, cmap="Blues", vmin=0, vmax=100)
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)
    axes.invert_yaxis()
    for (row, column), share in np.ndenumerate(shares):
        text = "n/a" if np.isnan(share) else f"{share:.0f}"
        axes.text(column, row, text, ha="center", va="center", color="white" if share > 60 else "black")


def _features_figure(folds: Mapping[tuple[str, ...], Analysis], colours: Mapping[str, str]) -> Figure:
    figure = Figure((WIDTH, 0.3 + 1.9 * len(folds)))
    for (unseen, fold), row in zip(folds.items(), figure.subplots(len(folds), 3, squeeze=False), strict=True):
        edges = [colours[site] for site in fold["sites"]]
        faces = ["none" if site in unseen else colours[site] for site in fold["sites"]]
        for axes, (view, title) in zip(row, _VIEWS.items(), strict=True):
            found = fold["views"][view]
            axes.scatter(*np.transpose(found["points"]), s=10, facecolors=faces, edgecolors=edges, linewidths=0.7)
            axes.set(title=f"{title}: {100 * found['same_site']:.0f}%", xticks=[], yticks=[])
            axes.spines[:].set(visible=True, color="#b8c0c9")
        row[2].sharex(row[1])
        row[2].sharey(row[1])
        row[1].autoscale()
        row[0].set_ylabel(f"{shown(listed(unseen), 24)} unseen")
    keys = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours.values()]
    figure.legend(keys, [shown(site, 18) for site in colours], loc="outside lower center", ncols=min(len(keys), 6))
    return figure


def _sheet_figure(path: Path) -> Figure:
    with reading(path, "a picture"), Image.open(path) as sheet:
        figure = Figure((WIDTH, WIDTH * sheet.height / sheet.width))
        axes = figure.subplots()
        axes.imshow(sheet.convert("RGB"))
    axes.set_axis_off()
    return figure
