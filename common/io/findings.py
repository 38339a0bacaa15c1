"""What is said of a mask wherever it is shown: in a preview, and in every DICOM object."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Figures = Mapping[str, str | float | None]

RESEARCH_ONLY = "research only"
REVIEW = "REVIEW"


@dataclass(frozen=True, kw_only=True)
class Findings:
    """A case's figures and its review flag. A figure that is None is left out wherever it would be shown.

    Attributes:
        measurements: by column of results.csv.
        assessment: how far the model trusts the case.
        reason: why it needs review, and what the reader chose or mended.
        weights: a digest of the weights that made the mask.

    Example:
        ``Findings(measurements={"gland_volume_ml": 41.5}, needs_review=True, reason="The image is unfamiliar.")``
    """

    measurements: Figures = field(default_factory=dict)
    assessment: Figures = field(default_factory=dict)
    needs_review: bool = False
    reason: str = ""
    weights: str = ""


def rounded(value: float) -> float:
    """Three significant digits, but every digit before the point and at most four after it."""
    return float(round(value)) if abs(value) >= 100 else round(float(f"{value:.3g}"), 4)
