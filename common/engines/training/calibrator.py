"""Fitting the review flag to a trained network, from source cases alone."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np
import torch
from scipy import optimize, special, stats

from common.arguments import as_count, as_flag
from common.engines.prediction.evidence import Evidence
from common.engines.prediction.plausibility import ShapeLimits, shapes_of
from common.engines.prediction.predictor import Predictor
from common.engines.prediction.review import FAILING_DICE, FEWEST_VALIDATION_CASES, Calibration, FeatureSpread
from common.engines.progress_bar import progress_bar
from common.engines.training.fine_tuning import StartingPoint
from common.methods import Method
from common.metrics import score_case

logger = logging.getLogger(__name__)

Case = Mapping[str, Any]

# The shares of good source cases that each limit is meant to flag.
_FALSE_NOVELTY, _FALSE_UNCERTAINTY, _FALSE_SHAPE = 0.01, 0.03, 0.001
# Deviations of log distance and logit certainty that stand in until validation has more than a few cases.
_PRIOR_NOVELTY, _PRIOR_CERTAINTY, _PRIOR_CASES = 0.12, 0.5, 6
# The same for the logarithms of an organ's size and of its three proportions, as prostates have them.
_PRIOR_SHAPE = (0.16, 0.11, 0.11, 0.11)
# With two, the one that is left shows nothing of how sites differ.
_FEWEST_SITES_TO_LEAVE_ONE_OUT = 3
_NEW_SITE_QUANTILE = 0.8
# What leaving one out gives on four polyp sites, and on four fundus sites.
_USUAL_NEW_SITE_NOVELTY = 1.5
# A model that fails on every validation case has all its results marked, whatever their novelty.
_CASES_FOR_A_FAILED_MODEL = 16


@dataclass(frozen=True)
class Observations:
    """One entry a case."""

    sites: np.ndarray
    features: np.ndarray
    certainty: np.ndarray
    dice: np.ndarray
    is_empty: np.ndarray
    label_shapes: Sequence[Mapping[str, np.ndarray]] = ()


def prediction_margin(values: np.ndarray, share: float, prior: float) -> float:
    """How far to one side of the mean only ``share`` of further values will lie: Student's prediction bound."""
    freedom = len(values) - 1 + _PRIOR_CASES
    variance = (len(values) * values.var() + _PRIOR_CASES * prior**2) / freedom
    return float(stats.t.isf(share, freedom) * np.sqrt(variance * (1 + 1 / len(values))))


def fit_calibration(training: Observations, validation: Observations) -> Calibration:
    """Training cases give the features' spread. Validation cases give every scale and limit."""
    spread = FeatureSpread.fit(training.features)
    sites, site_of = np.unique(training.sites, return_inverse=True)
    site_means = np.stack([training.features[training.sites == site].mean(axis=0) for site in sites])
    log_distances = np.log(spread.distance(validation.features))
    typical = float(np.exp(log_distances.mean()))
    new_site = _USUAL_NEW_SITE_NOVELTY
    if len(sites) >= _FEWEST_SITES_TO_LEAVE_ONE_OUT:
        new_site = _new_site_distance(training, validation) / typical
    novelty_limit = max(float(np.exp(prediction_margin(log_distances, _FALSE_NOVELTY, _PRIOR_NOVELTY))), new_site)

    found = ~validation.is_empty
    certainty, dice = validation.certainty[found], validation.dice[found]
    exponent = optimize.minimize_scalar(lambda power: ((certainty**power - dice) ** 2).sum(), bounds=(0.05, 5)).x
    good = special.logit(certainty[dice >= FAILING_DICE].clip(0.01, 0.99))
    # A model with no good validation case is never sure enough.
    limit = good.mean() - prediction_margin(good, _FALSE_UNCERTAINTY, _PRIOR_CERTAINTY) if len(good) else np.inf
    return Calibration(
        spread=spread,
        sites=sites.tolist(),
        site_means=torch.tensor(site_means),
        within_sites=FeatureSpread.fit(training.features - site_means[site_of]),
        typical_distance=typical,
        novelty_limit=novelty_limit,
        exponent=float(exponent),
        certainty_limit=float(special.expit(limit)),
        empty_dice=0.0 if found.all() else float(validation.dice[~found].mean()),
        validation_cases=len(found),
        shape_limits=fit_shape_limits([*training.label_shapes, *validation.label_shapes]),
    )


def carry_calibration(earlier: Calibration, training: Observations) -> Calibration:
    """The calibration of weights that were fine-tuned on too few patients to validate on.

    It keeps how cases spread and how certainty goes with Dice, and moves the spread's centre to the new cases.
    """
    sites, count = np.unique(training.sites), len(training.features)
    spread = replace(earlier.spread, mean=torch.tensor(training.features.mean(axis=0)).float())
    # A further case lies further from a mean of so few than the cases of that mean do.
    typical = earlier.typical_distance * np.sqrt(1 + 1 / count)
    if count > 1:
        own = spread.distance(training.features).mean() * np.sqrt((count + 1) / (count - 1))
        typical = max(typical, own)
    return replace(
        earlier,
        spread=spread,
        sites=sites.tolist(),
        site_means=torch.tensor(np.stack([training.features[training.sites == site].mean(axis=0) for site in sites])),
        typical_distance=float(typical),
        shape_limits={**fit_shape_limits(training.label_shapes), **earlier.shape_limits},
    )


def fit_shape_limits(label_shapes: Sequence[Mapping[str, np.ndarray]]) -> ShapeLimits:
    limits = {}
    for name in sorted({name for shapes in label_shapes for name in shapes}):
        values = np.stack([shapes[name] for shapes in label_shapes if name in shapes])
        margins = [
            prediction_margin(column, _FALSE_SHAPE, prior) for column, prior in zip(values.T, _PRIOR_SHAPE, strict=True)
        ]
        limits[name] = [(values.mean(axis=0) - margins).tolist(), (values.mean(axis=0) + margins).tolist()]
    return limits


def _new_site_distance(training: Observations, validation: Observations) -> float:
    """How far a new hospital's images may lie: as far as each source site's lie from the other source sites."""
    distances = [
        FeatureSpread.fit(training.features[training.sites != site]).distance(
            validation.features[validation.sites == site]
        )
        for site in np.unique(validation.sites)
    ]
    return float(np.quantile(np.concatenate(distances), _NEW_SITE_QUANTILE))


class Calibrator:
    """Runs the predictor on source cases, and fits a :class:`Calibration` to what it sees.

    Args:
        most_cases: of each of the two lists, no more are used, taken from each site in turn.
        start: the weights that the run began with, whose calibration serves if validation is too small.
        is_wanted: False saves the time, in an experiment whose bundle will not be used.

    Example:
        ``Calibrator(predictor, split.train, split.validation)().save(bundle_root)``
    """

    def __init__(
        self,
        predictor: Predictor,
        training: Sequence[Case],
        validation: Sequence[Case],
        *,
        most_cases: int = 256,
        start: StartingPoint | None = None,
        is_wanted: bool = True,
    ) -> None:
        self.predictor = predictor
        self.training = training
        self.validation = validation
        self.most_cases = as_count(most_cases, "most_cases")
        self.earlier = start.calibration if start else None
        self.is_wanted = as_flag(is_wanted, "calibrate")

    def __call__(self) -> Calibration | None:
        if not self.is_wanted:
            logger.info("No calibration was asked for, so every result of this bundle will be marked for review.")
            return None
        if len({case.get("patient", case["image"]) for case in self.validation}) >= FEWEST_VALIDATION_CASES:
            validation = self._observe(self.validation, self.most_cases)
            is_usable = (validation.dice >= FAILING_DICE).any()
            most_cases = self.most_cases if is_usable else min(self.most_cases, _CASES_FOR_A_FAILED_MODEL)
            calibration = fit_calibration(self._observe(self.training, most_cases), validation)
            logger.info(f"Calibrated the review flag on {calibration.validation_cases} validation cases.")
            return calibration
        if self.earlier:
            logger.info("With so few patients, the review flag keeps the limits of the bundle that was fine-tuned.")
            return carry_calibration(self.earlier, self._observe(self.training, self.most_cases))
        logger.warning(
            f"With under {FEWEST_VALIDATION_CASES} validation patients, the bundle gets no calibration, so every one "
            "of its results will be marked for review."
        )
        return None

    def _observe(self, cases: Sequence[Case], most_cases: int) -> Observations:
        by_site: dict[str, list[Case]] = {}
        for index in np.random.default_rng(0).permutation(len(cases)):
            by_site.setdefault(cases[index].get("site", ""), []).append(cases[index])
        in_turn = [case for turn in itertools.zip_longest(*by_site.values()) for case in turn if case]
        chosen = in_turn[: max(most_cases, len(by_site))]
        rows = []
        with progress_bar("Calibrating", len(chosen), "case") as bar:
            for case in chosen:
                rows.append(self._observe_case(case))
                bar.update()
        *columns, label_shapes = zip(*rows, strict=True)
        sites, features, certainty, dice, is_empty = map(np.array, columns)
        return Observations(sites, features, certainty, dice, is_empty, label_shapes)

    def _observe_case(self, case: Case) -> tuple[str, np.ndarray, float, float, bool, dict[str, np.ndarray]]:
        task, network = self.predictor.task, self.predictor.network
        assert isinstance(network, Method)
        scan, label = task.read_case(case)
        evidence = Evidence(network, task.structures.values())
        classes = self.predictor.classify(scan, evidence)
        scores = score_case(classes, label, structures=task.structures, affine=scan.affine, distances=False)
        dice = fmean(row["dice"] for row in scores)
        return (
            case.get("site", ""),
            evidence.features,
            evidence.certainty,
            dice,
            not classes.any(),
            shapes_of(label, scan, task),
        )
