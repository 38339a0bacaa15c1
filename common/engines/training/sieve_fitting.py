"""Learning which candidates are lesions, from source cases and from their lesion-free parts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from common import io
from common.data import Task
from common.engines.prediction.candidates import POSSIBLE, Regions, Sieve
from common.regions import extent

_TRUE_OVERLAP = 0.1
_FEWEST_OF_A_KIND = 5
_LEAST_SENSITIVITY = 0.9
_CLEAN_LEFT_EMPTY = 0.6
# Both are shares of the picture's side.
_NARROWEST_PART, _MARGIN = 0.25, 0.02
# Keeps the slope finite where a few true and false candidates happen not to overlap.
_PENALTY = 0.01


@dataclass(frozen=True)
class Sighted:
    """The peak of each candidate in one image, and whether that is on a lesion."""

    peaks: np.ndarray
    is_true: np.ndarray
    has_lesion: bool

    @classmethod
    def of(cls, regions: Regions, label: np.ndarray, task: Task) -> "Sighted":
        least = min((options.get("min_share", 0) for options in _counts(task)), default=0)
        counted = regions.sizes >= least * regions.numbered.size
        return cls(regions.peaks[counted], regions.shares_within(label)[counted] > _TRUE_OVERLAP, bool(label.any()))


def _counts(task: Task) -> list[dict]:
    return [dict(each.measurements["count"]) for each in task.described.values() if "count" in each.measurements]


def lesion_free_part(scan: io.Scan, label: np.ndarray) -> io.Scan | None:
    """The widest strip of a picture beside its lesions. A volume needs none, as most of it is free of them."""
    if scan.affine is not None or not label.any():
        return None
    strips = []
    for axis, length in enumerate(label.shape):
        span, margin = extent(label > 0, axis), round(_MARGIN * length)
        strips += [(axis, 0, span.start - margin), (axis, span.stop + margin, length)]
    axis, start, stop = max(strips, key=lambda strip: (strip[2] - strip[1]) / label.shape[strip[0]])
    if stop - start < _NARROWEST_PART * label.shape[axis]:
        return None
    return io.Scan(scan.pixels.take(range(start, stop), axis + 1), name=f"part of {scan.name}")


def fit_sieve(training: Sequence[Sighted], validation: Sequence[Sighted], task: Task) -> Sieve | None:
    """A logistic regression in which true and false candidates weigh the same. None if it has too little to go by."""
    images = [*training, *validation]
    peaks, is_true = (np.concatenate([getattr(each, name) for each in images]) for name in ("peaks", "is_true"))
    true, false = peaks[is_true], peaks[~is_true]
    if min(len(true), len(false)) < _FEWEST_OF_A_KIND or true.mean() <= false.mean():
        return None

    def loss(line: np.ndarray) -> float:
        misses, alarms = np.logaddexp(0, -np.polyval(line, true)), np.logaddexp(0, np.polyval(line, false))
        return misses.mean() + alarms.mean() + _PENALTY * line[0] ** 2

    slope, offset = optimize.minimize(loss, np.zeros(2)).x.tolist()
    sieve = Sieve(slope, offset, trusts_none=False, counts=bool(_counts(task)))
    # The better a network fits its own sites, the surer a candidate must be to reach POSSIBLE, and at a new site that
    # would drop lesions unseen. So no more is dropped than it takes to leave most clean images empty.
    clean = [sieve.confidence(each.peaks).max(initial=0) for each in images if not each.has_lesion]
    if len(clean) >= _FEWEST_OF_A_KIND:
        sieve = replace(sieve, least=min(float(np.quantile(clean, _CLEAN_LEFT_EMPTY)), POSSIBLE))
    noticed = [(sieve.confidence(each.peaks) >= sieve.least).any() for each in validation if each.has_lesion]
    return replace(sieve, trusts_none=bool(noticed and np.mean(noticed) >= _LEAST_SENSITIVITY))
