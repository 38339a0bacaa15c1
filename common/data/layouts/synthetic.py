"""Phantoms as the cases of a data set."""

from __future__ import annotations

from collections.abc import Iterator

from common.data.layouts.dataset import Case
from common.data.phantoms import Phantom
from common.errors import DgsegError
from common.io import Mask


def phantom_cases(phantom: Phantom, cases: int | None, seed: int) -> Iterator[Case]:
    cases = phantom.default_cases if cases is None else cases
    if cases < 1 or seed < 0:
        raise DgsegError(f"Cases is {cases} and seed {seed}. Give at least 1 case and a seed of 0 or more.")
    for site, name, scan, mask in phantom.generate(cases, seed):
        yield Case(site, name, scan, Mask(mask.classes * phantom.label_scale, mask.affine))
