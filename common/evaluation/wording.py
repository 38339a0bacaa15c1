"""Small pieces of English."""

import math
from collections.abc import Sequence


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def figure(value: float | None, decimals: int | None = None) -> str:
    """With three significant digits, unless ``decimals`` is given. What is unknown is n/a."""
    if value is None or not math.isfinite(value):
        return "n/a"
    if decimals is None:
        decimals = min(max(2 - math.floor(math.log10(abs(value))), 0), 4) if value else 0
    return f"{value:z.{decimals}f}"


def percent(share: float) -> str:
    return "n/a" if math.isnan(share) else f"{share:.0%}" if share >= 0.1 or not share else f"{share:.1%}"
