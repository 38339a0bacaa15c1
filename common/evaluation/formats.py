"""Tables as Markdown and as LaTeX, in which users' names stay text."""

import re
from collections.abc import Sequence

import pandas as pd

from common.evaluation.tables import APART, MINUS, TextTable

# What pandas leaves as it is, although LaTeX's default fonts would print something else or stop.
_SYMBOLS = {
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    MINUS: "$-$",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
}
_MOST_FLOATS = 18


def markdown(headline: str, paragraphs: Sequence[str], tables: Sequence[TextTable]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))

    def line(texts: Sequence[str]) -> str:
        return f"| {' | '.join(texts)} |"

    parts = [f"**{escaped(headline)}**", *map(escaped, paragraphs)]
    for table in tables:
        names = map(": ".join, zip(table.groups, table.columns, strict=True)) if table.groups else table.columns
        lines = [line(["Method", *map(escaped, names)]), "|---|" + "--:|" * len(table.columns)]
        for row in table.rows:
            if row is table.first_apart:
                lines.append(line([f"*{APART}*", *[""] * len(table.columns)]))
            texts = [f"{cell.text} ({cell.spread})" if cell.spread else cell.text for cell in row.cells]
            lines.append(line([escaped(row.name), *texts]).replace(MINUS, "-"))
        parts += [f"### {escaped(table.title)}", "\n".join(lines), escaped(table.note)]
    return "\n\n".join(filter(None, parts)) + "\n"


def latex(explanation: str, tables: Sequence[TextTable]) -> str:
    """Floats to ``\\input``. The first one's caption holds ``explanation``."""
    parts = [r"% Needs \usepackage{booktabs,graphicx}"]
    for place, table in enumerate(tables, start=1):
        caption = [f"{table.title}.", explanation if place == 1 else "", table.note]
        if table.first_apart:
            caption.append(f"† {APART}.")
        parts += [
            "",
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{_latex_text(' '.join(caption))}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            _tabular(table) + "}",
            r"\end{table*}",
        ]
        if place % _MOST_FLOATS == 0:
            parts.append(r"\clearpage")  # LaTeX holds only so many floats at once.
    return "\n".join(parts) + "\n"


def _tabular(table: TextTable) -> str:
    names: list[str] = []
    cells, spreads = [], []
    for row in table.rows:
        names.append(f"{row.name}†" if row.apart else row.name)
        cells.append([cell.text for cell in row.cells])
        if any(cell.spread for cell in row.cells):
            spreads.append(len(cells))
            names.append("")
            cells.append([cell.spread for cell in row.cells])
    # By position, since pandas styles nothing whose labels repeat, and a site may be called "Mean".
    style = pd.DataFrame(cells).style.format(escape="latex")
    style.set_properties(subset=pd.IndexSlice[spreads, :], scriptsize="")
    # In braces, or a name that begins with [ or * would be an argument of the line break above it.
    style.format_index(lambda place: f"{{{_latex_text(names[place])}}}")
    style.format_index(lambda place: _latex_text(table.columns[place]), axis="columns")
    text = style.to_latex(column_format="l" + "c" * len(table.columns), hrules=True)
    if table.groups:
        spans = pd.Series(table.groups).value_counts(sort=False)
        groups = "".join(rf" & \multicolumn{{{span}}}{{c}}{{{group}}}" for group, span in spans.items())
        text = text.replace(r"\toprule", "\\toprule\n" + groups + r" \\", 1)
    return text.strip().translate(str.maketrans(_SYMBOLS))


def _latex_text(text: str) -> str:
    style = pd.DataFrame([" ".join(text.split())]).style.format(escape="latex").hide().hide(axis="columns")
    return style.to_string().rstrip("\n").translate(str.maketrans(_SYMBOLS))
