"""Several bundles of one task as one model."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from monai.transforms import Compose

from common import io
from common.engines.prediction.evidence import Evidence
from common.engines.prediction.predictor import Assessment, Output, Predictor
from common.errors import DgsegError, unwrapped
from common.metrics.scores import overlap_counts, overlap_scores
from common.regions import select

LEAST_AGREEMENT = 0.7


class Ensemble(Predictor):
    """Averages its members' probabilities on the input's grid, so each keeps its own preprocessing.

    The first member reads the input, tidies the mask, measures it and assesses it. Its doubts are joined by those of
    most members, and by an ``agreement``, the lowest Dice between two members' own masks of a structure, under 0.7.

    Example:
        >>> Ensemble([load_bundle("RUN1/bundle"), load_bundle("RUN2/bundle")]).segment("scan.nii.gz").assessment
    """

    def __init__(self, members: Sequence[Predictor]) -> None:
        if len(members) < 2:
            raise DgsegError("An ensemble needs two bundles or more.")
        first, *others = members
        for other in others:
            _require_same_task(first, other)
        super().__init__(
            first.network,
            first.task,
            Compose(first.preprocessing.steps),
            first.inferer,
            Compose(first.postprocessing.steps),
            measurements=first.measurements,
            hardware=first.hardware,
            name=(first.name[0], " + ".join(member.name[1] for member in members)),
            calibration=first.calibration,
        )
        self._members = list(members)

    @property
    def members(self) -> Sequence[Predictor]:
        return self._members

    @property
    def assessed(self) -> Sequence[str]:
        return (*super().assessed, "agreement")

    def require_weights(self) -> None:
        for member in self.members:
            member.require_weights()

    def infer(self, scan: io.Scan, evidence: Evidence | None = None, *, probabilities: bool = False) -> Output:
        return self.assess(scan, probabilities=probabilities)[0]

    def assess(self, scan: io.Scan, *, probabilities: bool = False) -> tuple[Output, Assessment, list[str]]:
        mean: Any = None
        masks, assessments, doubts_of_each = [], [], []
        for member in self.members:
            output, assessment, doubts = member.assess(scan, probabilities=True)
            masks.append(output.classes)
            assessments.append(assessment)
            doubts_of_each.append([*output.doubts, *doubts])
            # One running sum, as a large CT's probabilities take a gigabyte.
            if mean is None:
                first, mean = output, output.probabilities
            else:
                mean += output.probabilities
            del output
        mean /= len(self.members)
        suspicions = _suspicions(doubts_of_each)
        agreement, structure = min(
            (overlap_scores(*overlap_counts(select(one, classes), select(other, classes)))["dice"], name)
            for name, classes in self.task.structures.items()
            for one, other in itertools.combinations(masks, 2)
        )
        if agreement < LEAST_AGREEMENT:
            suspicions.insert(0, f"The bundles disagree on the {structure} (Dice {agreement:.2f} between two of them).")
        classes, doubts = self._mask(mean, scan)
        together = assessments[0] | {"agreement": agreement}
        joint = replace(first, classes=classes, doubts=doubts, probabilities=mean if probabilities else None)
        return joint, together, suspicions

    def _mask(self, mean: np.ndarray, scan: io.Scan) -> tuple[np.ndarray, list[str]]:
        classes = np.empty(scan.shape, np.uint8)
        for index in range(len(classes)):
            classes[index] = mean[:, index].argmax(axis=0)  # All at once, it would copy the probabilities.
        doubts: list[str] = []
        with unwrapped():
            for part, frame in zip(classes, scan.frames, strict=True) if scan.is_clip else [(classes, scan)]:
                part[...] = self.postprocessing.tidy({"pred": part, "scan": frame, "doubts": doubts})["pred"]
        return classes, doubts


def _suspicions(doubts_of_each: Sequence[Sequence[str]]) -> list[str]:
    """The first member's, and the others' if most members have one. Any member's would flag most good cases."""
    first, *others = doubts_of_each
    if sum(map(bool, doubts_of_each)) <= len(doubts_of_each) / 2:
        return list(first)
    numbered = ((number, doubt) for number, doubts in enumerate(others, 2) for doubt in doubts)
    return [*first, *(f"Bundle {number}: {doubt}" for number, doubt in numbered if doubt not in first)]


def _require_same_task(first: Predictor, other: Predictor) -> None:
    def facts(predictor: Predictor) -> dict[str, Any]:
        task = predictor.task
        return {
            "kind of image": task.kind,
            "structures": {name: sorted(classes) for name, classes in task.structures.items()},
            "channels": [name.casefold() for name in task.channels] if task.num_channels > 1 else 1,
            "number of classes": getattr(predictor.network, "num_classes", task.num_classes),
        }

    ours, theirs = facts(first), facts(other)
    if differing := next((fact for fact in ours if ours[fact] != theirs[fact]), None):
        raise DgsegError(
            f"{' '.join(other.name)} is for another task than {' '.join(first.name)}: they differ in their "
            f"{differing} ({theirs[differing]} against {ours[differing]}). Average only bundles of one task."
        )
