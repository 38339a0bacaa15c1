"""Whether a bundle's novelty or flag rate has changed by more than chance, and by enough to matter."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from common.evaluation.monitoring.periods import FEWEST_CASES, months_of, periods_of, z_scores
from common.evaluation.statistics import LEVEL
from common.evaluation.wording import percent

_MOST_EPISODES = 3
# Among thousands of cases, a mere change of the season's patients is more than chance.
_LEAST_NOVELTY_RATIO, _LEAST_FLAG_CHANGE = 1.15, 0.08


@dataclass(frozen=True)
class Drift:
    """One warning. ``scanner`` is None if it is of all scanners together."""

    bundle: str
    scanner: str | None
    measure: str
    months: tuple[str, ...]
    sentence: str


@dataclass(frozen=True)
class _Series:
    """One measure of a bundle's cases, in order of date. The first ``earlier`` are from before the scanner came."""

    bundle: str
    scanner: str | None
    measure: str
    dates: np.ndarray
    values: np.ndarray
    earlier: int = 0

    @property
    def are_flags(self) -> bool:
        return self.measure == "flagged"

    def typical(self, values: np.ndarray) -> float:
        return float(values.mean() if self.are_flags else np.median(values))

    def matters(self, now: float, before: float) -> bool:
        low, high = sorted((now, before))
        return high - low >= _LEAST_FLAG_CHANGE if self.are_flags else high >= low * _LEAST_NOVELTY_RATIO

    def warning(self, dates: np.ndarray, now: float, before: float, *, when: str, against: str) -> Drift:
        where = "all scanners together" if self.scanner is None else self.scanner or "images that name no scanner"
        what = "flag rate" if self.are_flags else "median novelty"
        own, other = (percent(value) if self.are_flags else f"{value:.2f}" for value in (now, before))
        sentence = f"On {where}, {when}, the {what} is {own}, against {other} {against} ({self.bundle})."
        return Drift(self.bundle, self.scanner, self.measure, tuple(np.unique(months_of(dates))), sentence)


def find_drift(results: pd.DataFrame) -> list[Drift] | None:
    """The warnings for the rows of ``read_record``; None if there are too few dated cases to compare.

    Each scanner's months are compared with its other months, and a new scanner with those before it. The level is
    shared out over every comparison (Bonferroni), so that a long record is not warned of for its length alone.
    """
    every = list(_series(results))
    new = [each for each in every if min(each.earlier, len(each.dates) - each.earlier) >= FEWEST_CASES]
    lasting = [each for each in every if len(periods_of(each.dates[each.earlier :]))]
    if not new and not lasting:
        return None
    level = LEVEL / (len(new) + len(lasting))
    drifts = [drift for series in new for drift in _on_arrival(series, level)]
    for series in lasting:
        is_explained = any((drift.bundle, drift.measure) == (series.bundle, series.measure) for drift in drifts)
        if series.scanner is not None or not is_explained:
            drifts += _over_time(series, level)
    return drifts


def _series(results: pd.DataFrame) -> Iterator[_Series]:
    """Each scanner alone, and then all together, for a change that no scanner has enough cases to show."""
    for bundle, of_bundle in results[results["date"] != ""].sort_values("date").groupby("bundle"):
        for measure in ("novelty", "flagged"):
            rows = of_bundle.dropna(subset=measure)
            dates, values = rows["date"].to_numpy(str), rows[measure].to_numpy(float)
            months, scanners = months_of(dates), rows.groupby("scanner").indices
            for scanner, own in scanners.items():
                earlier = int(months.searchsorted(months[own[0]]))
                taken = np.concatenate([np.arange(earlier), own])
                yield _Series(str(bundle), str(scanner), measure, dates[taken], values[taken], earlier)
            if len(scanners) > 1:
                yield _Series(str(bundle), None, measure, dates, values)


def _on_arrival(series: _Series, level: float) -> Iterator[Drift]:
    values, dates, start = series.values, series.dates, series.earlier
    now, before = series.typical(values[start:]), series.typical(values[:start])
    if now > before and series.matters(now, before):
        (score,) = z_scores(values, dates, np.array([[start, len(values)]]), are_flags=series.are_flags)
        if score > stats.norm.isf(level / 2):
            when = f"first seen in {months_of(dates)[start]}"
            yield series.warning(dates[start:], now, before, when=when, against="on other scanners before")


def _over_time(series: _Series, level: float) -> Iterator[Drift]:
    """The period that stands out most. If it is over, the other months are searched again."""
    dates, values = series.dates[series.earlier :], series.values[series.earlier :]
    for _ in range(_MOST_EPISODES):
        if (period := _outstanding(series, values, dates, level)) is None:
            return
        others, is_over = np.delete(values, period), period.stop < len(dates)
        first, last = months_of(dates[period])[[0, -1]]
        when = f"in {first}" if first == last else f"from {first} to {last}" if is_over else f"since {first}"
        now, before = series.typical(values[period]), series.typical(others)
        yield series.warning(dates[period], now, before, when=when, against="in other months" if is_over else "before")
        if not is_over:
            return
        dates, values = np.delete(dates, period), others


def _outstanding(series: _Series, values: np.ndarray, dates: np.ndarray, level: float) -> slice | None:
    if not len(periods := periods_of(dates)):
        return None
    scores = z_scores(values, dates, periods, are_flags=series.are_flags)
    order = np.argsort(-scores)
    for start, stop in periods[order[scores[order] > stats.norm.isf(level / len(periods) / 2)]]:
        period = slice(start, stop)
        if series.matters(series.typical(values[period]), series.typical(np.delete(values, period))):
            return period
    return None
