"""The papers' table, site by method, for each score."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from common.evaluation.statistics import Estimate, holm, mean_of_sites, seed_noise, site_mean
from common.evaluation.wording import listed

BASELINE, INTRA = "deepall", "intra"
METRICS = {
    "dice": "Dice",
    "dice_gland_slices": "Dice on the labelled slices",
    "iou": "IoU",
    "asd": "ASD",
    "hd95": "HD95",
    "precision": "Precision",
    "recall": "Recall",
    "accuracy": "Mean accuracy",
}
DISTANCES = ("asd", "hd95")


@dataclass
class Line:
    """One method's row of a table.

    Attributes:
        scores: each case's, averaged over seeds.
        undefined: by site, the predictions that have no score.
        gain: the paired difference from the baseline, uncertain by patients; None for the baseline itself.
        gain_with_seeds: the same, uncertain by seeds as well.
        p, p_with_seeds: of these two, after Holm's correction. NaN where there is no test.
    """

    method: str
    apart: bool
    scores: np.ndarray
    sites: dict[str, Estimate]
    undefined: dict[str, int]
    mean: Estimate
    seed_means: np.ndarray
    gain: Estimate | None = None
    gain_with_seeds: Estimate | None = None
    p: float = math.nan
    p_with_seeds: float = math.nan

    @property
    def seed_deviation(self) -> float:
        return float(self.seed_means.std(ddof=1)) if len(self.seed_means) > 1 else math.nan


@dataclass
class Table:
    """Its lines are the baseline, the contenders, then those listed apart. ``structure`` is None for their mean."""

    metric: str
    structure: str | None
    title: str
    lines: list[Line]

    @property
    def is_distance(self) -> bool:
        return self.metric in DISTANCES

    @property
    def contenders(self) -> list[Line]:
        return [line for line in self.lines[1:] if not line.apart]


class Comparison:
    """Every table of a benchmark. The first, Dice averaged over the structures, decides the verdict.

    Args:
        rows: those of the benchmark's ``cases.csv``: one for each method, seed, case and structure. Another
            tool's masks may have other seeds than the baseline.
        apart: methods that are compared with the baseline but not tested.
    """

    def __init__(self, rows: Sequence[Mapping[str, Any]], apart: Collection[str] = ()) -> None:
        def distinct(column: str) -> list[Any]:
            return list(dict.fromkeys(row[column] for row in rows))

        self.apart = apart
        self.methods = sorted(distinct("method"), key=lambda name: (name != BASELINE, name in apart))
        self.seeds = {name: sorted({row["seed"] for row in rows if row["method"] == name}) for name in self.methods}
        self.structures, self.unit = distinct("structure"), rows[0]["unit"]
        patients = dict(sorted({(row["site"], row["case"]): row["patient"] for row in rows}.items()))
        self.cases = list(patients)
        self.patient_of = np.array(list(patients.values()))
        self.site_of = np.array([site for site, _ in self.cases])
        self.sites = sorted(distinct("site"))
        self._rows = {(row["method"], row["seed"], row["site"], row["case"], row["structure"]): row for row in rows}

        several = len(self.structures) > 1
        self.tables = [self._table("dice", None, f"Dice (%), mean of {listed(self.structures)}")] if several else []
        for metric in (metric for metric in METRICS if metric in rows[0]):
            for name in self.structures:
                title = f"{self.heading(metric)}, {name}" if several else self.heading(metric)
                self.tables.append(self._table(metric, name, title))

    @property
    def has_seeds(self) -> bool:
        return any(len(seeds) > 1 for seeds in self.seeds.values())

    def heading(self, metric: str) -> str:
        return f"{METRICS[metric]} ({self.unit if metric in DISTANCES else '%'})"

    def count(self, site: str) -> tuple[int, int]:
        """The site's cases and patients."""
        patients = self.patient_of[self.site_of == site]
        return len(patients), len(set(patients))

    def scores(self, method: str, metric: str = "dice", structure: str | None = None) -> np.ndarray:
        """By seed and case."""
        names = self.structures if structure is None else [structure]
        keys = itertools.product(self.seeds[method], self.cases, names)
        cells = [self._rows[method, seed, site, case, name][metric] for seed, (site, case), name in keys]
        values = np.array([math.nan if cell == "" else float(cell) for cell in cells])
        return values.reshape(-1, len(self.cases), len(names)).mean(axis=2)

    def _table(self, metric: str, structure: str | None, title: str) -> Table:
        scores = {method: self.scores(method, metric, structure) for method in self.methods}
        table = Table(metric, structure, title, [self._line(method, values) for method, values in scores.items()])
        baseline = table.lines[0]
        for line in table.lines[1:]:
            line.gain = mean_of_sites(list(self._by_site(line.scores - baseline.scores).values()))
            line.gain_with_seeds = line.gain + seed_noise(line.seed_means) + seed_noise(baseline.seed_means)

        def p(line: Line, gain: Estimate | None) -> float:
            # A missed case has no distance, so missing the hard ones would pass for being better.
            comparable = np.array_equal(*(np.isnan(scores[name]).mean(axis=0) for name in (line.method, BASELINE)))
            return gain.p if gain and comparable else math.nan

        lines = table.contenders
        by_patients = holm([p(line, line.gain) for line in lines])
        with_seeds = holm([p(line, line.gain_with_seeds) for line in lines])
        for line, first, second in zip(lines, by_patients, with_seeds, strict=True):
            line.p, line.p_with_seeds = first, second
        return table

    def _line(self, method: str, scores: np.ndarray) -> Line:
        of_sites = {site: scores[:, self.site_of == site] for site in self.sites}
        per_case = _defined_mean(scores, axis=0)
        sites = self._by_site(per_case)
        return Line(
            method,
            method in self.apart,
            per_case,
            sites,
            {site: int(np.isnan(values).sum()) for site, values in of_sites.items()},
            mean_of_sites(list(sites.values())),
            np.mean([_defined_mean(values, axis=1) for values in of_sites.values()], axis=0),
        )

    def _by_site(self, values: np.ndarray) -> dict[str, Estimate]:
        members = {site: self.site_of == site for site in self.sites}
        return {site: site_mean(values[inside], self.patient_of[inside]) for site, inside in members.items()}


def _defined_mean(values: np.ndarray, axis: int) -> np.ndarray:
    return np.ma.masked_invalid(values).mean(axis).filled(np.nan)
