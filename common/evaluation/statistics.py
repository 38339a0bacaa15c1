"""Means over sites, their uncertainty from resampled patients, and Holm's correction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

LEVEL = 0.05
_RESAMPLES, _RESAMPLES_AT_ONCE = 10_000, 500


@dataclass(frozen=True)
class Estimate:
    """A value with its variance, and the degrees of freedom on which that rests. NaN is unknown."""

    value: float
    variance: float = math.nan
    freedom: float = math.nan

    def __add__(self, other: "Estimate") -> "Estimate":
        """The sum of independent estimates, with the Welch-Satterthwaite degrees of freedom."""
        variance = self.variance + other.variance
        spread = self.variance**2 / self.freedom + other.variance**2 / other.freedom
        return Estimate(self.value + other.value, variance, variance**2 / spread if spread else math.inf)

    @property
    def interval(self) -> tuple[float, float]:
        margin = float(stats.t.isf(LEVEL / 2, self.freedom)) * math.sqrt(self.variance)
        return self.value - margin, self.value + margin

    @property
    def p(self) -> float:
        """Two-sided, against a true value of zero."""
        if self.variance == 0:
            return float(self.value == 0)
        return float(2 * stats.t.sf(abs(self.value) / math.sqrt(self.variance), self.freedom))


def site_mean(values: np.ndarray, patients: np.ndarray) -> Estimate:
    """The mean of a site's cases, NaN left out, with the variance that resampling whole patients gives it.

    With a dozen patients the bootstrap's percentiles are too narrow. So its variance is scaled by n / (n - 1) and
    read against Student's t, for which patients with unequal numbers of cases count as fewer (Kish).
    """
    defined = ~np.isnan(values)
    if not defined.any():
        return Estimate(math.nan)
    owner = np.unique(patients[defined], return_inverse=True)[1]
    mean = float(values[defined].mean())
    totals, cases = np.bincount(owner, values[defined] - mean), np.bincount(owner)
    count = len(cases)
    if count < 2:
        return Estimate(mean)
    random = np.random.default_rng(0)
    draws = (random.integers(count, size=(_RESAMPLES_AT_ONCE, count)) for _ in range(_RESAMPLES // _RESAMPLES_AT_ONCE))
    means = np.concatenate([totals[drawn].sum(axis=1) / cases[drawn].sum(axis=1) for drawn in draws])
    effective = float(cases.sum() ** 2 / (cases**2).sum())
    return Estimate(mean, float(means.var()) * count / (count - 1), max(effective - 1, 1))


def mean_of_sites(sites: Sequence[Estimate]) -> Estimate:
    """Each site has the same weight, however many its cases."""
    total = sum(sites[1:], sites[0])
    return Estimate(total.value / len(sites), total.variance / len(sites) ** 2, total.freedom)


def seed_noise(means: np.ndarray) -> Estimate:
    """What the luck of training adds to the average of these per-seed means: nothing, give or take."""
    if len(means) < 2:
        return Estimate(0)
    return Estimate(0, float(means.var(ddof=1)) / len(means), len(means) - 1)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values. A NaN stays one, and still counts as a comparison."""
    values = np.array(p_values, dtype=float)
    order = np.argsort(values)
    values[order] = np.minimum(np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1)), 1)
    return values.tolist()
