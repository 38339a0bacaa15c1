"""The numbers and pictures behind the report's figures. Positions are percentages of a figure's side."""

import base64
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image

from common.evaluation.comparison import INTRA, Comparison, Table
from common.evaluation.plan import Plan, Run
from common.io.files import reading

Figure = dict[str, Any]
_MOST_DOTS = 300


class Axis:
    """A scale that covers ``values`` and ends on round numbers."""

    def __init__(self, values: Sequence[float], most_ticks: int = 5) -> None:
        finite = [value for value in values if math.isfinite(value)]
        low, high = min(finite), max(finite)
        low, high = (low - 1, high) if low == high else (low, high)
        power = 10 ** math.floor(math.log10((high - low) / most_ticks))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * most_ticks >= high - low)
        self.ticks = [step * index for index in range(math.floor(low / step), math.ceil(high / step) + 1)]

    def __call__(self, value: float) -> float:
        return round(100 * float(value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)


def gains(table: Table) -> Figure | None:
    """Each method's difference from the baseline, in points, with both of its intervals."""
    rows: list[Figure] = [
        {
            "line": line,
            "value": 100 * line.gain.value,
            "patients": [100 * end for end in line.gain.interval if math.isfinite(end)],
            "seeds": [100 * end for end in line.gain_with_seeds.interval if math.isfinite(end)],
        }
        for line in table.lines
        if line.gain and line.gain_with_seeds
    ]
    ends = [end for row in rows for end in (row["value"], *row["patients"], *row["seeds"])]
    return {"rows": rows, "axis": Axis([-0.5, 0.5, *ends], 8)} if rows else None


def distributions(comparison: Comparison) -> Figure:
    lines = comparison.tables[0].lines

    def box(values: np.ndarray) -> Figure:
        # Of very many cases, evenly spaced ranks, which keep the worst and the best.
        ranks = np.linspace(0, len(values) - 1, min(len(values), _MOST_DOTS)).round().astype(int)
        jitter = np.random.default_rng(0).uniform(25, 75, len(ranks)).round()
        return {
            "quartiles": np.percentile(values, [25, 50, 75]),
            "dots": list(zip(np.sort(values)[ranks], jitter, strict=True)),
        }

    return {
        "axis": Axis([100, *(100 * line.scores.min() for line in lines)]),
        "sites": {
            site: {line.method: box(100 * line.scores[comparison.site_of == site]) for line in lines}
            for site in comparison.sites
        },
    }


def overlays(plan: Plan, comparison: Comparison) -> Iterator[Figure]:
    """Each method's best, median and worst case under the first seed, by that seed's own Dice."""
    for method in comparison.methods:
        scores = comparison.scores(method)[0]
        # A case with no label and no prediction scores 1, and shows nothing.
        is_blank = sum(comparison.scores(method, count)[0] for count in ("tp", "fp", "fn")) == 0
        order = np.lexsort((-scores, is_blank))[: max(np.count_nonzero(~is_blank), 1)]
        cases = []
        for rank, index in (("Best", order[0]), ("Median", order[len(order) // 2]), ("Worst", order[-1])):
            site, name = comparison.cases[index]
            runs = [run for run in plan.runs if run.method == method and run.seed == 0 and site in run.sites]
            paths = [run.folder / "previews" / site / f"{name}.png" for run in runs]
            picture = _embedded(next(filter(Path.exists, paths), paths[0]), "JPEG")
            cases.append({"rank": rank, "site": site, "name": name, "dice": 100 * scores[index], "picture": picture})
        yield {"method": method, "cases": cases}


class Analyses:
    """The runs' analyses, gathered by method. The intra-domain reference has only its cost."""

    def __init__(self, plan: Plan, methods: Sequence[str]) -> None:
        self.by_method: dict[str, list[tuple[Run, Figure]]] = {method: [] for method in methods}
        for run in plan.runs:
            with reading(run.analysis, "a run's analysis"):
                self.by_method[run.method].append((run, json.loads(run.analysis.read_bytes())))

    def distinct(self, key: str, method: str | None = None) -> list[str]:
        found = [one[key] for name, runs in self.by_method.items() if method in (None, name) for _, one in runs]
        return list(dict.fromkeys(filter(None, found)))

    def costs(self) -> Iterator[Figure]:
        for method, runs in self.by_method.items():
            means = {key: fmean(one[key] for _, one in runs) for key in ("parameters", "flops", "bytes", "seconds")}
            yield {"method": method, "runs": len(runs), **means}

    def domain_codes(self) -> Iterator[Figure]:
        for method, runs in self.by_method.items():
            folds = defaultdict(list)
            for run, analysis in runs:
                if analysis["codes"] and method != INTRA:
                    folds[run.sites].append(analysis)
            if folds:
                yield {"method": method, "folds": [code_tables(sites, seeds) for sites, seeds in folds.items()]}

    def embeddings(self) -> Iterator[Figure]:
        for method, runs in self.by_method.items():
            if folds := [{"unseen": run.sites, **one["embedding"]} for run, one in runs if one["embedding"]]:
                yield {"method": method, "folds": folds}

    def masks(self) -> Iterator[Figure]:
        for method, runs in self.by_method.items():
            blocks = [
                {"channels": block[0]["channels"], "densities": [100 * mask["density"] for mask in block]}
                for block in zip(*(analysis["masks"] for _, analysis in runs), strict=True)
            ]
            if blocks:
                sheet = runs[0][0].folder / "whitening_masks.png"
                picture = _embedded(sheet, "PNG") if sheet.exists() else None
                yield {"method": method, "blocks": blocks, "picture": picture, "run": runs[0][0]}


def code_tables(unseen: Sequence[str], seeds: Sequence[Figure]) -> Figure:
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


def _embedded(path: Path, kind: str) -> str:
    buffer = BytesIO()
    with reading(path, "a picture"), Image.open(path) as picture:
        # Full colour resolution, or the thin outlines would bleed.
        picture.save(buffer, kind, quality=85, subsampling=0)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(buffer.getvalue()).decode()}"
