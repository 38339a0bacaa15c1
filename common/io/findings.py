"""What is said of a mask wherever it is shown: in a preview, and in every DICOM object."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

Figures = Mapping[str, str | float | None]

RESEARCH_ONLY = "research only"
REVIEW = "REVIEW"
# A measurement's column with these endings names the ends of its interval.
INTERVAL_ENDS = ("low", "high")


@dataclass(frozen=True, kw_only=True)
class Findings:
    """A case's figures and its review flag. A figure that is None is left out wherever it would be shown.

    Attributes:
        measurements: by column of results.csv.
        assessment: how far the model trusts the case.
        reason: why it needs review, and what the reader chose or mended.
        model: a digest of the model that made the mask, if one did.

    Example:
        ``Findings(measurements={"gland_volume_ml": 41.5}, needs_review=True, reason="The image is unfamiliar.")``
    """

    measurements: Figures = field(default_factory=dict)
    assessment: Figures = field(default_factory=dict)
    needs_review: bool = False
    reason: str = ""
    model: str = ""

    def text(self, column: str) -> str:
        """A measurement with its interval, as in "gland volume 41.5 ml (33 to 52.1)"."""
        text = figure_text(column, self.measurements[column])
        ends = [self.assessment.get(f"{column}_{end}") for end in INTERVAL_ENDS]
        if not text or None in ends:
            return text
        scale = 100 if unit_of(column) == "share" else 1
        return f"{text} ({' to '.join(f'{rounded(scale * float(end or 0)):g}' for end in ends)})"


def rounded(value: float) -> float:
    """To three significant digits, and from 10 upwards to one decimal. No mask is surer than that."""
    return round(float(value), 1) if abs(value) >= 10 else float(f"{value:.3g}")


def unit_of(column: str) -> str | None:
    """``ml`` or ``share``, if that is a word of the column's name."""
    return next((unit for unit in ("ml", "share") if unit in column.split("_")), None)


def figure_text(column: str, value: str | float | None) -> str:
    """As in "gland volume 41.5 ml". It is empty for a value that is unknown."""
    if value is None or (not isinstance(value, str) and math.isnan(value)):
        return ""
    name, unit = " ".join(word for word in column.split("_") if word != "ml"), unit_of(column)
    if isinstance(value, str):
        return f"{name} {value}"
    return f"{name} {rounded(100 * value):g}%" if unit == "share" else f"{name} {rounded(value):g} {unit or ''}".strip()
