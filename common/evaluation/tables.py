"""A comparison's tables as text: the cells that every format shares, Markdown, LaTeX and summary.csv's rows."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from common.evaluation.comparison import BASELINE, INTRA, Comparison, Line, Table
from common.evaluation.statistics import Estimate
from common.evaluation.verdict import Verdict

APART = "Not contenders, as they use the target site"
_NOTHING = "n/a"
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}


@dataclass(frozen=True)
class Cell:
    text: str = ""
    interval: str = ""


def header(comparison: Comparison) -> list[str]:
    several = len(comparison.seeds) > 1
    return [
        "Method",
        *comparison.sites,
        *["Mean"] * (len(comparison.sites) > 1),
        *["Seed SD"] * several,
        f"Against {BASELINE}",
        "p",
        *["p with seeds"] * several,
    ]


def cells(table: Table, line: Line) -> list[Cell]:
    """A line's cells after its name, in the order of ``header``."""
    scale, digits, most = (1, 2, math.inf) if table.is_distance else (100, 1, 1)

    def number(value: float, sign: str = "") -> str:
        return _NOTHING if math.isnan(value) else f"{scale * value:{sign}.{digits}f}"

    def estimated(estimate: Estimate, least: float = 0, sign: str = "", undefined: int = 0) -> Cell:
        low, high = estimate.interval
        interval = "" if math.isnan(low) else f"{number(max(low, least), sign)} to {number(min(high, most), sign)}"
        return Cell(number(estimate.value, sign) + f" [{undefined}]" * bool(undefined), interval)

    def tested(p: float) -> Cell:
        if line.gain is None or line.apart:
            return Cell()
        return Cell(_NOTHING if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}")

    several = len(line.seed_means) > 1
    return [
        *(estimated(mean, undefined=line.undefined[site]) for site, mean in line.sites.items()),
        *[estimated(line.mean, undefined=sum(line.undefined.values()))] * (len(line.sites) > 1),
        *[Cell(number(line.seed_deviation))] * several,
        estimated(line.gain, -most, "+") if line.gain else Cell(),
        tested(line.p),
        *[tested(line.p_with_seeds)] * several,
    ]


def legend(comparison: Comparison) -> str:
    text = (
        "Each case's score is averaged over seeds, and sites weigh equally. Ranges are 95% intervals from resampling "
        f"patients within sites. p is from the paired test against {BASELINE}, with Holm's correction in each table."
    )
    if len(comparison.seeds) > 1:
        text += " Seed SD is the standard deviation of the mean over seeds, and p with seeds allows for it as well."
    if INTRA in comparison.apart:
        text += f" {INTRA} is {BASELINE} cross-validated in three folds inside each site."
    if set(comparison.apart) - {INTRA}:
        text += " Methods that adapt to each test image are listed apart."
    return text


def footnote(table: Table) -> str:
    notes = ["Lower is better."] * table.is_distance
    if any(any(line.undefined.values()) for line in table.lines):
        notes.append(
            "[n] counts the predictions left out because they or their labels are empty. A method that leaves out "
            "other cases than the baseline is not tested."
        )
    return " ".join(notes)


def markdown(comparison: Comparison, verdict: Verdict, setting: str) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))

    def row(texts: Sequence[str]) -> str:
        return f"| {' | '.join(texts)} |"

    names = header(comparison)
    parts = [f"**{escaped(verdict.sentence)}** {escaped(' '.join(verdict.details))}".strip()]
    parts += [escaped(setting), legend(comparison)]
    for table in comparison.tables:
        rows = [row([escaped(name) for name in names]), "|---|" + "--:|" * (len(names) - 1)]
        for line, opens_apart in with_divider(table):
            rows += [row([f"*{APART}*", *[""] * (len(names) - 1)])] * opens_apart
            texts = [cell.text + f" ({cell.interval})" * bool(cell.interval) for cell in cells(table, line)]
            rows.append(row([escaped(line.method), *texts]))
        parts += [f"### {escaped(table.title)}", "\n".join(rows), footnote(table)]
    return "\n\n".join(filter(None, parts)) + "\n"


def latex(comparison: Comparison, setting: str) -> str:
    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))

    def signed(text: str) -> str:
        return escaped(text).replace("-", "$-$")

    def row(texts: Sequence[str]) -> str:
        return " & ".join(texts) + r" \\"

    names = header(comparison)
    parts = [r"% Needs \usepackage{booktabs,graphicx}"]
    for table in comparison.tables:
        explanation = [setting, legend(comparison)] if table is comparison.tables[0] else []
        parts += [
            "",
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{escaped(' '.join([f'{table.title}.', *explanation, footnote(table)]))}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'c' * (len(names) - 1)}}}",
            r"\toprule",
            row([escaped(name) for name in names]),
            r"\midrule",
        ]
        for line, opens_apart in with_divider(table):
            parts += [r"\midrule", row([rf"\multicolumn{{{len(names)}}}{{l}}{{\emph{{{APART}}}}}"])] * opens_apart
            values = cells(table, line)
            parts.append(row([escaped(line.method), *(signed(cell.text) for cell in values)]))
            parts.append(row(["", *(cell.interval and rf"{{\scriptsize {signed(cell.interval)}}}" for cell in values)]))
        parts += [r"\bottomrule", r"\end{tabular}}", r"\end{table*}"]
    return "\n".join(parts) + "\n"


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


def with_divider(table: Table) -> list[tuple[Line, bool]]:
    """Each line, and whether it is the first of those listed apart."""
    return [(line, index == len(table.contenders) + 1) for index, line in enumerate(table.lines)]
