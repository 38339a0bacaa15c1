"""Fitting the review flag to a trained network, from source cases alone."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy import optimize, special, stats

from common.arguments import as_count, as_flag
from common.engines.prediction.plausibility import ShapeLimits
from common.engines.prediction.predictor import Predictor
from common.engines.prediction.review import FAILING_DICE, FEWEST_VALIDATION_CASES, Calibration, FeatureSpread
from common.engines.training.fine_tuning import StartingPoint
from common.engines.training.observations import Case, Observations, observe
from common.engines.training.sieve_fitting import fit_sieve
from common.metrics import with_intervals

logger = logging.getLogger(__name__)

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
_FEWEST_CLEAN_PARTS = 10
_UNCOVERED = 0.1
# A model that fails on every validation case has all its results marked, whatever their novelty.
_CASES_FOR_A_FAILED_MODEL = 16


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
    exponent, certainty_limit = _fit_certainty(validation.certainty[found], validation.dice[found], _FALSE_UNCERTAINTY)
    return Calibration(
        spread=spread,
        sites=sites.tolist(),
        site_means=torch.tensor(site_means),
        within_sites=FeatureSpread.fit(training.features - site_means[site_of]),
        typical_distance=typical,
        novelty_limit=novelty_limit,
        exponent=exponent,
        certainty_limit=certainty_limit,
        empty_dice=0.0 if found.all() else float(validation.dice[~found].mean()),
        validation_cases=len(found),
        shape_limits=fit_shape_limits([*training.label_shapes, *validation.label_shapes]),
        structure_limits=_fit_structure_limits(validation.structures),
        clean_spread=_fit_clean_spread(training, validation),
    )


def _fit_certainty(certainty: np.ndarray, dice: np.ndarray, false_share: float) -> tuple[float, float]:
    """The power of the certainty that estimates Dice, and the certainty under which few good cases fall."""
    exponent = optimize.minimize_scalar(lambda power: ((certainty**power - dice) ** 2).sum(), bounds=(0.05, 5)).x
    good = special.logit(certainty[dice >= FAILING_DICE].clip(0.01, 0.99))
    # A model with no good validation case is never sure enough.
    limit = good.mean() - prediction_margin(good, false_share, _PRIOR_CERTAINTY) if len(good) else np.inf
    return float(exponent), float(special.expit(limit))


def _fit_structure_limits(cases: Sequence[Mapping[str, tuple[float, float]]]) -> dict[str, tuple[float, float]]:
    if not cases or len(cases[0]) < 2:
        return {}
    limits = {}
    for name in cases[0]:
        certainty, dice = np.array([case[name] for case in cases]).T
        is_seen = ~np.isnan(certainty)
        limits[name] = _fit_certainty(certainty[is_seen], dice[is_seen], _FALSE_UNCERTAINTY / len(cases[0]))
    return limits


def _fit_clean_spread(training: Observations, validation: Observations) -> FeatureSpread | None:
    """If every training picture shows a lesion, one with none is unlike them all."""
    trained_on, validated_on = (np.array([*itertools.chain(*each.clean_features)]) for each in (training, validation))
    if len(trained_on) < _FEWEST_CLEAN_PARTS or len(validated_on) < FEWEST_VALIDATION_CASES:
        return None
    spread = FeatureSpread.fit(trained_on)
    return replace(spread, scale=spread.scale * float(stats.gmean(spread.distance(validated_on))))


def fit_error_limit(validation: Observations, measure: Any) -> float:
    """The error that nine cases in ten stay within at a new site."""
    errors = np.array([case[measure.column] for case in validation.errors if measure.column in case])
    freedom = len(errors) + _PRIOR_CASES
    deviation = np.sqrt(((errors**2).sum() + _PRIOR_CASES * measure.usual_error**2) / freedom)
    return float(measure.new_site_factor * stats.t.isf(_UNCOVERED / 2, freedom) * deviation)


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
            calibration = self._fit()
            logger.info(f"Calibrated the review flag on {calibration.validation_cases} validation cases.")
            return calibration
        if self.earlier:
            logger.info("With so few patients, the review flag keeps the limits of the bundle that was fine-tuned.")
            training = observe(self.predictor, self.training, self.most_cases, by_foreground=self.earlier.by_foreground)
            return carry_calibration(self.earlier, training)
        logger.warning(
            f"With under {FEWEST_VALIDATION_CASES} validation patients, the bundle gets no calibration, so every one "
            "of its results will be marked for review."
        )
        return None

    def _fit(self) -> Calibration:
        task = self.predictor.task
        by_foreground = bool(task.always_present)
        validation = observe(self.predictor, self.validation, self.most_cases, by_foreground=by_foreground)
        is_usable = (validation.dice >= FAILING_DICE).any()
        most_cases = self.most_cases if is_usable else min(self.most_cases, _CASES_FOR_A_FAILED_MODEL)
        training = observe(self.predictor, self.training, most_cases, by_foreground=by_foreground)
        sieve = None
        if is_usable and not task.always_present:
            trained_on, validated_on = ([*itertools.chain(*each.sighted)] for each in (training, validation))
            sieve = fit_sieve(trained_on, validated_on, task)
        measures = with_intervals(self.predictor.measurements)
        limits = {measure.column: fit_error_limit(validation, measure) for measure in measures}
        calibration = fit_calibration(training, validation)
        return replace(calibration, error_limits=limits, sieve=sieve, by_foreground=by_foreground)
