"""The fundus sets of DoFE and RIGA+. Labels are written as 0, 1 for the rim and 2 for the cup."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from common.data.layouts.dataset import Case
from common.data.layouts.download import Download
from common.data.layouts.pictures import picture_case, with_soft_edges
from common.io import read_scan, read_table

_DOFE_SITES = ("Domain1", "Domain2", "Domain3", "Domain4")
_RIGA_SITES = ("BinRushed", "Magrabia", "MESSIDOR_Base1", "MESSIDOR_Base2", "MESSIDOR_Base3")


def dofe(download: Download) -> Iterator[Case]:
    coding = partial(with_soft_edges, values={255: 0, 128: 1, 0: 2})
    for site in _DOFE_SITES:
        if not (download.root / site).is_dir():
            continue
        for split in ("train", "test"):
            crops = download.root / site / split / "ROIs"
            for name, image, label in download.pairs(crops / "image", crops / "mask"):
                yield picture_case(download, site, name, image, label, coding, split)


def riga_plus(download: Download) -> Iterator[Case]:
    for site in _RIGA_SITES:
        table = download.root / f"{site}.csv"
        if not table.is_file():
            continue
        download.take(table)
        rows = read_table(table, required=("image", "mask"))
        for row in rows:
            image = download.root / row["image"]
            if not row["mask"]:
                download.leave_out(image, "unlabelled")
                continue
            label = download.root / (row["mask"].removesuffix(".tif") + "-1.tif")  # the first rater's
            download.take(image, label)
            # File names repeat between a site's subfolders, so the subfolder is part of the case's name.
            name = f"{image.parent.name}_{image.stem}"
            yield picture_case(download, site, name, image, label, _riga_coding)


def _riga_coding(download: Download, label: Path) -> dict[int, int]:
    """The publishers' rule: above 0 is disc, and 128 is cup."""
    levels = np.unique(read_scan(label, "picture").pixels[1]).tolist()
    if others := set(levels) - {0, 128, 255}:
        download.note(label, "masks with values besides 0, 128 and 255, taken as rim", str(sorted(others)))
    return {level: 2 if level == 128 else int(level > 0) for level in levels}
