"""Scores against a label, their summary by site, and measurements of a mask. No torch."""

from common.metrics.measurements import (
    AreaShare,
    ComponentCount,
    LungShare,
    VerticalCupToDiscRatio,
    VolumeMl,
    measurements_of,
    with_intervals,
)
from common.metrics.scores import score_case
from common.metrics.summary import format_summary, summarise

__all__ = [
    "AreaShare",
    "ComponentCount",
    "LungShare",
    "VerticalCupToDiscRatio",
    "VolumeMl",
    "format_summary",
    "measurements_of",
    "score_case",
    "summarise",
    "with_intervals",
]
