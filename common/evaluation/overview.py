"""Every score on the source sites beside the same on the unseen ones, as in the SRW paper's Table 1."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from common.evaluation.analysis import VALIDATION
from common.evaluation.comparison import BASELINE, DISTANCES, METRICS
from common.evaluation.results import Results
from common.evaluation.tables import Cell, TextRow, TextTable, number
from common.evaluation.wording import listed

_SHOWN = {
    "dice": "Dice",
    "iou": "IoU",
    "precision": "Prec.",
    "recall": "Rec.",
    "accuracy": "mAcc.",
    "asd": "ASD",
    "hd95": "HD95",
}
_WITH_DEVIATION = ("dice", "iou")
_SIDES = {"source": "Source sites", "unseen": "Unseen sites"}


class Overview:
    """Means and standard deviations over cases, once each case is averaged over the runs that scored it.

    Attributes:
        frame: ``mean``, ``sd`` and ``cases``, by ``side``, ``metric``, ``structure``, ``method`` and ``site``. The
            site "" is the mean in which sites weigh equally, with the deviation of all their cases.
    """

    def __init__(self, results: Results) -> None:
        self.results = results
        sources = self._comparable_source_rows()
        self.roles = {row["role"] for row in sources}
        rows = [row | {"side": "source"} for row in sources] + [row | {"side": "unseen"} for row in results.rows]
        metrics = [metric for metric in METRICS if metric in results.rows[0]]
        keys = ["side", "metric", "structure", "method"]
        scores = pd.DataFrame(rows).melt(["side", "structure", "method", "site", "case"], metrics, "metric")
        scores["value"] = pd.to_numeric(scores["value"])
        cases = scores.groupby([*keys, "site", "case"])["value"].mean()
        sites = cases.groupby([*keys, "site"]).agg(mean="mean", sd="std", cases="count")
        whole = cases.groupby(keys).agg(sd="std", cases="count")
        whole = whole.assign(mean=sites["mean"].groupby(keys).mean(skipna=False), site="")
        self.frame = pd.concat([sites, whole.set_index("site", append=True)]).sort_index()
        self._cells = self.frame.to_dict("index")

    def rows(self) -> list[dict[Any, Any]]:
        return self.frame.reset_index().to_dict("records")

    def tables(self) -> Iterator[TextTable]:
        comparison = self.results.comparison
        sides = list(_SIDES) if self.roles else ["unseen"]
        source_sites = sorted({site for side, *_, site in self._cells if side == "source" and site})
        for structure in comparison.structures:
            of = f", {structure}" if len(comparison.structures) > 1 else ""
            columns = {(side, metric, ""): name for side in sides for metric, name in _SHOWN.items()}
            title = "Source and unseen sites" if self.roles else "All scores on the unseen sites"
            groups = [_SIDES[side] for side, _, _ in columns]
            yield TextTable(title + of, list(columns.values()), self._rows(structure, columns), self._note(), groups)
            if len(source_sites) > 1:
                columns = {("source", "dice", site): site for site in source_sites}
                rows = self._rows(structure, columns)
                yield TextTable(f"Dice (%) on each source site{of}", source_sites, rows, self._source_note())

    def _rows(self, structure: str, columns: dict[tuple[str, str, str], str]) -> list[TextRow]:
        def cell(method: str, side: str, metric: str, site: str) -> Cell:
            found = self._cells.get((side, metric, structure, method, site), {"mean": math.nan, "sd": math.nan})
            mean, deviation = (number(found[key], metric in DISTANCES) for key in ("mean", "sd"))
            return Cell(mean, f"±{deviation}" if metric in _WITH_DEVIATION and not math.isnan(found["sd"]) else "")

        comparison = self.results.comparison
        return [
            TextRow(method, [cell(method, *column) for column in columns], method in comparison.apart)
            for method in comparison.methods
        ]

    def _comparable_source_rows(self) -> list[dict[str, Any]]:
        """The baseline's cases in the baseline's runs, of the methods that scored them all."""
        scored: dict[str, dict[Any, dict[str, Any]]] = {method: {} for method in self.results.comparison.methods}
        for row in self.results.source_rows:
            scored[row["method"]][row["seed"], row["fold"], row["site"], row["case"], row["structure"]] = row
        wanted = scored[BASELINE].keys()
        return [rows[key] for rows in scored.values() if rows.keys() >= wanted for key in wanted]

    def _note(self) -> str:
        note = (
            f"Scores are in percent, and ASD and HD95 in {self.results.comparison.unit}; those two leave out cases "
            "with an empty mask. Sites weigh equally, and ± is the standard deviation over cases. mAcc. is the mean "
            "recall of foreground and background."
        )
        if not self.roles:
            return f"{note} No source case was scored. A test_fraction sets some aside."
        return f"{note} {self._source_note()}"

    def _source_note(self) -> str:
        note = f"Source scores are of the {listed(sorted(self.roles))} cases, which were not trained on."
        if VALIDATION in self.roles:
            note += " Validation cases flatter a recipe that keeps its best weights, which a test_fraction avoids."
        return f"{note} A row that did not score the baseline's source cases has n/a there."
