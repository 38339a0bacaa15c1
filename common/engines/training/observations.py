"""What a trained network does on labelled source cases."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from common import io
from common.engines.prediction.candidates import Regions
from common.engines.prediction.evidence import Evidence
from common.engines.prediction.plausibility import shapes_of
from common.engines.prediction.predictor import Predictor
from common.engines.progress_bar import progress_bar
from common.engines.training.sieve_fitting import Sighted, lesion_free_part
from common.metrics import score_case, with_intervals

Case = Mapping[str, Any]


@dataclass(frozen=True)
class Observations:
    """One entry a case.

    Attributes:
        structures: by structure, the certainty and the Dice.
        errors: by column, a measurement's error, where both masks have something to measure.
        sighted: in a task with lesions alone, the candidates in the case and in a lesion-free part of it.
        clean_features: those of that part, if there is one.
    """

    sites: np.ndarray
    features: np.ndarray
    certainty: np.ndarray
    dice: np.ndarray
    is_empty: np.ndarray
    label_shapes: Sequence[Mapping[str, np.ndarray]] = ()
    structures: Sequence[Mapping[str, tuple[float, float]]] = ()
    errors: Sequence[Mapping[str, float]] = ()
    sighted: Sequence[Sequence[Sighted]] = ()
    clean_features: Sequence[Sequence[np.ndarray]] = ()


def observe(predictor: Predictor, cases: Sequence[Case], most_cases: int, *, by_foreground: bool) -> Observations:
    """Of at most so many cases, taken from each site in turn."""
    by_site: dict[str, list[Case]] = {}
    for index in np.random.default_rng(0).permutation(len(cases)):
        by_site.setdefault(cases[index].get("site", ""), []).append(cases[index])
    in_turn = [case for turn in itertools.zip_longest(*by_site.values()) for case in turn if case]
    chosen = in_turn[: max(most_cases, len(by_site))]
    rows = []
    with progress_bar("Calibrating", len(chosen), "case") as bar:
        for case in chosen:
            rows.append(_observe_case(predictor, case, by_foreground))
            bar.update()
    columns: dict[str, Any] = {name: [row[name] for row in rows] for name in rows[0]}
    columns |= {name: np.array(columns[name]) for name in ("sites", "features", "certainty", "dice", "is_empty")}
    return Observations(**columns)


def _observe_case(predictor: Predictor, case: Case, by_foreground: bool) -> dict[str, Any]:
    task = predictor.task
    scan, label = task.read_case(case)
    classes, evidence = _run(predictor, scan, by_foreground)
    scores = score_case(classes, label, structures=task.structures, affine=scan.affine, distances=False)
    dices = [row["dice"] for row in scores]
    errors = {}
    for measure in with_intervals(predictor.measurements):
        value, truth = (measure(io.Mask(each, scan.affine), scan)[measure.column] for each in (classes, label))
        if value and truth and evidence.certainty < 1:
            errors[measure.column] = measure.error(value, truth, 1 - evidence.certainty)
    sighted, clean_features = [], []
    if not task.always_present:
        sighted.append(Sighted.of(Regions(evidence.before_mask), label, task))
        if part := lesion_free_part(scan, label):
            _, clean = _run(predictor, part, by_foreground)
            sighted.append(Sighted.of(Regions(clean.before_mask), np.zeros(part.shape, np.uint8), task))
            clean_features.append(clean.features)
    return {
        "sites": case.get("site", ""),
        "features": evidence.features,
        "certainty": evidence.certainty,
        "dice": np.mean(dices),
        "is_empty": not classes.any(),
        "label_shapes": shapes_of(label, scan, task),
        "structures": dict(zip(task.structures, zip(evidence.certainties, dices, strict=True), strict=True)),
        "errors": errors,
        "sighted": sighted,
        "clean_features": clean_features,
    }


def _run(predictor: Predictor, scan: io.Scan, by_foreground: bool) -> tuple[np.ndarray, Evidence]:
    evidence = Evidence(predictor.task.structures.values(), by_foreground=by_foreground)
    return predictor.classify(scan, evidence), evidence
