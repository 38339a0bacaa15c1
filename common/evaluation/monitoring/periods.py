"""How far a period's cases stand out from all the others. The cases are in order of date."""

import numpy as np
from scipy import stats

FEWEST_CASES = 5
_LONGEST_EPISODE = 6


def months_of(dates: np.ndarray) -> np.ndarray:
    return dates.astype("U7")


def periods_of(dates: np.ndarray) -> np.ndarray:
    """The start and stop of each short run of months, and of each run to the end. The first month is in none."""
    edges = [*np.unique(months_of(dates), return_index=True)[1][1:], len(dates)]
    periods = [
        (start, stop)
        for place, start in enumerate(edges[:-1], start=1)
        for stop in sorted({*edges[place : place + _LONGEST_EPISODE], len(dates)})
        if FEWEST_CASES <= stop - start <= len(dates) - FEWEST_CASES
    ]
    return np.array(periods, int)


def z_scores(values: np.ndarray, dates: np.ndarray, periods: np.ndarray, *, are_flags: bool) -> np.ndarray:
    """Unsigned, of each period: by Fisher's exact test for flags, and otherwise by Mann and Whitney's.

    As p-values, the clearest periods of a long record would all be rounded to zero.
    """
    starts, stops = periods.T
    count, inside = len(values), stops - starts
    scores = values if are_flags else stats.rankdata(values) - (count + 1) / 2
    running = np.concatenate([[0], scores.cumsum()])
    sums = running[stops] - running[starts]
    expected = inside * scores.mean()
    deviations = np.abs(sums - expected) / np.sqrt(inside * (count - inside) / (count - 1) * (scores.var() or 1))
    if are_flags:  # They may be too rare for the normal approximation.
        chance = (count, values.sum(), inside)
        tails = np.minimum(stats.hypergeom.sf(sums - 1, *chance), stats.hypergeom.cdf(sums, *chance))
        deviations = np.minimum(deviations, stats.norm.isf(np.minimum(tails, 0.5)))
    return deviations / np.sqrt(_design_effect(scores, dates))


def _design_effect(scores: np.ndarray, dates: np.ndarray) -> float:
    """How many times more the days of a month differ than independent cases would make them.

    One patient's frames are alike, and must not count as so many patients. They share a day.
    """
    month, day = (np.unique(keys, return_inverse=True)[1] for keys in (months_of(dates), dates))
    offsets = scores - (np.bincount(month, scores) / np.bincount(month))[month]
    months, days = month.max() + 1, day.max() + 1
    if days == months or not offsets.any():
        return 1.0
    between_days = (np.bincount(day, offsets) ** 2 / np.bincount(day)).sum() / (days - months)
    between_cases = (offsets**2).sum() / (len(scores) - months)
    return max(float(between_days / between_cases), 1.0)
