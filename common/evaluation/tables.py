"""A comparison's tables as the cells that every format shares, and as summary.csv's rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from common.evaluation.comparison import BASELINE, INTRA, Comparison, Line, Table
from common.evaluation.statistics import Estimate

APART = "Not contenders, as they use the target site"
MINUS = "\N{MINUS SIGN}"
_NOTHING = "n/a"


@dataclass(frozen=True)
class Cell:
    """``spread`` is an interval or a deviation, which is shown smaller."""

    text: str = ""
    spread: str = ""


@dataclass(frozen=True)
class TextRow:
    name: str
    cells: Sequence[Cell]
    apart: bool = False


@dataclass(frozen=True)
class TextTable:
    """A row for each method. ``groups``, if there are any, names the heading above each column's own."""

    title: str
    columns: Sequence[str]
    rows: Sequence[TextRow]
    note: str = ""
    groups: Sequence[str] = ()

    @property
    def first_apart(self) -> TextRow | None:
        return next((row for row in self.rows if row.apart), None)


def number(value: float, is_distance: bool, sign: str = "") -> str:
    if math.isnan(value):
        return _NOTHING
    return (f"{value:{sign}.2f}" if is_distance else f"{100 * value:{sign}.1f}").replace("-", MINUS)


def score_table(comparison: Comparison, table: Table) -> TextTable:
    """One score by site and method, with its intervals and tests."""
    rows = [(line, _cells(comparison, table, line)) for line in table.lines]
    columns = [name for name, _ in rows[0][1]]
    texts = [TextRow(line.method, [cell for _, cell in cells], line.apart) for line, cells in rows]
    return TextTable(table.title, columns, texts, _footnote(table))


def _cells(comparison: Comparison, table: Table, line: Line) -> list[tuple[str, Cell]]:
    most = math.inf if table.is_distance else 1

    def estimated(estimate: Estimate, least: float = 0, sign: str = "", undefined: int = 0) -> Cell:
        low, high = estimate.interval
        value, *ends = (
            number(each, table.is_distance, sign) for each in (estimate.value, max(low, least), min(high, most))
        )
        return Cell(f"{value} [{undefined}]" if undefined else value, "" if math.isnan(low) else " to ".join(ends))

    def tested(p: float) -> Cell:
        if line.gain is None or line.apart:
            return Cell()
        return Cell(_NOTHING if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}")

    cells = [(site, estimated(mean, undefined=line.undefined[site])) for site, mean in line.sites.items()]
    if len(line.sites) > 1:
        cells.append(("Mean", estimated(line.mean, undefined=sum(line.undefined.values()))))
    if comparison.has_seeds:
        cells.append(("Seed SD", Cell(number(line.seed_deviation, table.is_distance))))
    cells += [(f"Against {BASELINE}", estimated(line.gain, -most, "+") if line.gain else Cell()), ("p", tested(line.p))]
    if comparison.has_seeds:
        cells.append(("p with seeds", tested(line.p_with_seeds)))
    return cells


def legend(comparison: Comparison) -> str:
    text = (
        "Each case's score is averaged over seeds, and sites weigh equally. Ranges are 95% intervals from resampling "
        f"patients within sites. p is from the paired test against {BASELINE}, with Holm's correction in each table."
    )
    if comparison.has_seeds:
        text += " Seed SD is the standard deviation of the mean over seeds, and p with seeds allows for it as well."
    if INTRA in comparison.apart:
        text += f" {INTRA} is {BASELINE} cross-validated in three folds inside each site."
    if set(comparison.apart) - {INTRA}:
        text += " Methods that adapt to each test image are listed apart."
    return text


def _footnote(table: Table) -> str:
    notes = ["Lower is better."] if table.is_distance else []
    if any(any(line.undefined.values()) for line in table.lines):
        notes.append(
            "[n] counts the predictions left out because they or their labels are empty. A method that leaves out "
            "other cases than the baseline is not tested."
        )
    return " ".join(notes)


def summary_rows(comparison: Comparison) -> Iterator[dict[str, Any]]:
    """The tables unrounded and unclipped. An empty ``site`` or ``structure`` is the mean over them."""

    def columns(name: str, estimate: Estimate | None) -> dict[str, float]:
        values = (estimate.value, *estimate.interval) if estimate else (math.nan,) * 3
        return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))

    for table in comparison.tables:
        for line in table.lines:
            names = {"metric": table.metric, "structure": table.structure, "method": line.method}
            yield {
                **names,
                "site": None,
                **columns("mean", line.mean),
                "undefined": sum(line.undefined.values()),
                "seed_sd": line.seed_deviation,
                **columns("difference", line.gain),
                "p": line.p,
                "p_with_seeds": line.p_with_seeds,
            }
            for site, mean in line.sites.items():
                yield names | {"site": site, **columns("mean", mean), "undefined": line.undefined[site]}
