"""Checking the options that methods take."""

import math
from typing import Any

from monai.utils import ensure_tuple

from common.arguments import as_count
from common.errors import DgsegError


def as_fraction(value: Any, setting: str) -> float:
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        raise DgsegError(f"{setting} is {value!r}. It must be a fraction, from 0 to 1.")
    return float(value)


def as_factor(value: Any, setting: str) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise DgsegError(f"{setting} is {value!r}. It must be a number, 0 or more.")
    return float(value)


def as_stages(value: Any, setting: str) -> list[int]:
    stages = sorted({as_count(stage, f"A stage in {setting}", least=0) for stage in ensure_tuple(value)})
    if not stages:
        raise DgsegError(f"{setting} is empty. Name at least one encoder stage, as in [1,2].")
    return stages
