"""The part of the speed benchmark that times `dgseg report`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from drift import record
from PIL import Image
from timing import DATA, DGSEG, Row, whole_process


def report(folder: Path) -> Iterator[Row]:
    """The whole command on 10,000 results, beside a tenth of them."""
    (folder / "previews").mkdir()
    Image.open(min((DATA / "polyp" / "kvasir" / "images").iterdir())).save(folder / "previews" / "case.png")
    rows = record("Novelty climbing by 30% over the year", 417, np.random.default_rng(0)).sample(10_000, random_state=0)
    rows = rows.assign(input=rows.index, output="", preview="previews/case.png")
    rows["status"] = rows["flagged"].map({0: "ok", 1: "review"})
    seconds = []
    for count in (10_000, 1000):
        rows.head(count).to_csv(folder / "results.csv", index=False)
        seconds.append(whole_process(DGSEG, "report", folder)[0])
    yield Row("`dgseg report` on 10,000 results", seconds[0], "The same on 1,000", seconds[1])
