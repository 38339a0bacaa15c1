"""On the sites that runs held out: how often each interval holds the label's value, and which failures are flagged.

python benchmarks/intervals.py DATA RUN ...
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import common
from common import io
from common.data import find_cases
from common.entry_points import set_up_command
from common.metrics import score_case, with_intervals


def observe(data: Path, run: Path) -> Iterator[dict[str, Any]]:
    model = common.load_bundle(run / "bundle")
    unseen = {row["site"] for row in io.read_table(run / "split.csv", ("site", "role")) if row["role"] == "unseen"}
    for case in (case for case in find_cases(data)[0] if case["site"] in unseen):
        scan, label = model.task.read_case(case)
        result = model.segment(scan)
        scores = score_case(result.mask, label, structures=model.task.structures, affine=scan.affine, distances=False)
        is_flagged, has_failed = result.status == "review", min(score["dice"] for score in scores) < 0.5
        row = {"site": case["site"], "failed": has_failed, "failed and ok": has_failed and not is_flagged}
        row["flagged"] = is_flagged
        for measure in with_intervals(model.measurements):
            column = measure.column
            truth, value = measure(io.Mask(label, scan.affine), scan)[column], result.measurements[column]
            low, high = (result.assessment[f"{column}_{end}"] for end in ("low", "high"))
            row[f"{column} covered"] = low is not None and low <= truth <= high
            if low is not None:
                row |= {f"{column} error": abs(value - truth), f"{column} width": high - low}
        yield row


def main(data: Path, *runs: Path) -> None:
    sites = pd.DataFrame(row for run in runs for row in observe(data, run)).groupby("site")
    table = sites.mean().assign(cases=sites.size()).T
    print(table.assign(mean=table.mean(axis=1)).round(3).to_string())


if __name__ == "__main__":
    set_up_command()
    main(*map(Path, sys.argv[1:]))
