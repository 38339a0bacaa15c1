"""What the cases of an acceptance test add up to."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from common.engines.prediction.review import FAILING_DICE
from common.evaluation.acceptance.requirements import DISTANCES, OVERLAPS, SCORES, Requirement
from common.evaluation.statistics import Estimate, site_mean
from common.evaluation.wording import counted, figure, listed
from common.io.findings import INTERVAL_ENDS

_DEVIATIONS = 1.96
_FEW_PATIENTS = 10


def mean_score(rows: pd.DataFrame, score: str) -> tuple[float, float, float]:
    """The mean over cases, and the ends of its 95% interval over patients, kept within the score's range."""
    mean = site_mean(rows[score].to_numpy(float), rows["patient"].to_numpy(str))
    low, high = np.clip(mean.interval, 0, 1 if score in OVERLAPS else math.inf)
    return mean.value, low, high


@dataclass(frozen=True)
class Agreement:
    """One measurement of the masks against that of the labels (Bland and Altman, The Lancet, 1986).

    Attributes:
        model, label: the values of the cases that have both.
        bias: the mean of model minus label.
        limits: the bias, give or take 1.96 standard deviations of the differences.
        covered: the share of those cases whose label lies in the model's own interval; None if it gives none.
    """

    column: str
    model: np.ndarray
    label: np.ndarray
    is_flagged: np.ndarray
    bias: Estimate
    limits: tuple[float, float]
    covered: float | None

    @classmethod
    def of(cls, cases: pd.DataFrame, column: str) -> "Agreement":
        values = cases.reindex(columns=[column, f"label_{column}"]).apply(pd.to_numeric, errors="coerce").dropna()
        model, label = values.to_numpy(float).T
        paired = cases.loc[values.index]
        bias = site_mean(model - label, paired["patient"].to_numpy(str))
        margin = _DEVIATIONS * pd.Series(model - label).std()
        limits = bias.value - margin, bias.value + margin
        low, high = paired.reindex(columns=[f"{column}_{end}" for end in INTERVAL_ENDS]).to_numpy(float).T
        covered = None if np.isnan(low).all() else float(np.mean((low <= label) & (label <= high)))
        return cls(column, model, label, paired["is_flagged"].to_numpy(bool), bias, limits, covered)


class Findings:
    """The outcome of an acceptance test.

    Attributes:
        rows: one for each case and structure.
        cases: each case's row with the lowest Dice, worst case first.
        checks: whether each requirement is met, and a sentence that says so.
        cautions: what limits the worth of the result.
    """

    def __init__(
        self, rows: Sequence[Mapping[str, Any]], measured: Sequence[str], requirements: Sequence[Requirement]
    ) -> None:
        self.rows = pd.DataFrame(rows)
        self.rows["is_flagged"] = self.rows["status"] != "ok"
        self.cases = self.rows.sort_values("dice", kind="stable").drop_duplicates(["site", "case"])
        self.structures = dict(iter(self.rows.groupby("structure", sort=False)))
        self.agreements = [Agreement.of(self.cases, column) for column in measured]
        self.failures = self.cases[self.cases["dice"] < FAILING_DICE]
        self.failed = int((self.cases["status"] == "failed").sum())
        self.cautions = self._cautions()
        self.checks = [self._check(each, name) for each in requirements for name in each.structures(self.structures)]
        self._required_dice = {each.limit for each in requirements if each.score == "dice"}

    @property
    def is_passed(self) -> bool:
        return not self.failed and all(is_met for is_met, _ in self.checks)

    @property
    def sentence(self) -> str:
        if self.checks:
            return f"The bundle {'meets' if self.is_passed else 'does not meet'} the requirements."
        means = [f"{rows['dice'].mean():.3f} for {name}" for name, rows in self.structures.items()]
        return f"The mean Dice is {listed(means)}."

    def bands(self) -> dict[str, pd.DataFrame]:
        """The cases by their lowest Dice: the failures, those under what is required, and the rest."""
        edges = sorted({FAILING_DICE} | {limit for limit in self._required_dice if limit > FAILING_DICE})
        dice = self.cases["dice"]
        between = {f"{low:g} to {high:g}": self.cases[dice.between(low, high, "left")] for low, high in pairwise(edges)}
        rest = {f"{edges[-1]:g} or more": self.cases[dice >= edges[-1]]}
        return {f"Under {FAILING_DICE:g}: a failure": self.failures} | between | rest

    def _check(self, requirement: Requirement, structure: str) -> tuple[bool, str]:
        rows, score, limit = self.structures[structure], requirement.score, requirement.limit
        mean, low, high = mean_score(rows, score)
        is_met = requirement.is_met_by(mean)
        least = 3 if score in OVERLAPS else 2
        # A near miss must not be rounded to the limit itself.
        decimals = next((count for count in range(least, 9) if round(mean, count) != limit), least)
        unit, bound = (f" {rows['unit'].iloc[0]}", "most") if score in DISTANCES else ("", "least")
        sentence = (
            f"{'Met' if is_met else 'Not met'}: the mean {SCORES[score]} for {structure} is "
            f"{figure(mean, decimals)}{unit}, and at {bound} {limit:g} is required."
        )
        if low < limit < high:
            interval = f"{figure(low, least)} to {figure(high, least)}"
            sentence += f" That limit lies within the 95% interval, {interval}, so more cases may decide otherwise."
        if undefined := int(rows[score].isna().sum()):
            sentence += f" It leaves out {counted(undefined, 'case')} with an empty mask or label."
        sites = rows.groupby("site")[score].mean()
        if is_met and (short := [str(site) for site, mean in sites.items() if not requirement.is_met_by(mean)]):
            sentence += f" It is not met at {listed(short)} alone."
        return is_met, sentence

    def _cautions(self) -> list[str]:
        cautions = []
        if self.failed:
            cautions.append(f"{counted(self.failed, 'case')} could not be segmented, and scored 0.")
        if seen := sorted(set(self.cases["site"][~self.cases["site_unseen"]])):
            cautions.append(
                f"The bundle was trained on data of {listed(seen)}. Cases that it learned from score too well, and "
                "say nothing about a new site."
            )
        if (patients := self.cases["patient"].nunique()) < _FEW_PATIENTS:
            cautions.append(f"With {counted(patients, 'patient')}, the intervals and limits of agreement are rough.")
        for name, rows in self.structures.items():
            if empty := int(((rows["empty"] == "both") & (rows["dice"] == 1)).sum()):
                cautions.append(f"In {counted(empty, 'case')}, neither mask nor label has any {name}. That scores 1.")
        return cautions
