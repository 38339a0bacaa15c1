"""The fundus sets of DoFE and RIGA+. Labels are written as 0, 1 for the rim and 2 for the cup."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from common.data.layouts.dataset import Case
from common.data.layouts.download import Download
from common.data.layouts.pictures import picture_case, with_soft_edges
from common.errors import DgsegError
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
        for split, table in _riga_tables(download, site).items():
            download.take(table)
            for row in read_table(table, required=("image", "mask")):
                image = download.root / row["image"]
                if not row["mask"]:
                    download.leave_out(image, "unlabelled")
                    continue
                label = download.root / (row["mask"].removesuffix(".tif") + "-1.tif")  # the first rater's
                download.take(image, label)
                # File names repeat between a site's subfolders, so the subfolder is part of the case's name.
                name = f"{image.parent.name}_{image.stem}"
                yield picture_case(download, site, name, image, label, _riga_coding, split)


def _riga_tables(download: Download, site: str) -> dict[str, Path]:
    """A site's tables by their split. A merged one was made on purpose, to use the site whole."""
    merged = download.root / f"{site}.csv"
    if merged.is_file():
        return {"": merged}
    tables = {split: download.root / f"{site}_{split}.csv" for split in ("train", "test")}
    missing = [table for table in tables.values() if not table.is_file()]
    if len(missing) == 1:
        raise DgsegError(f"{missing[0]} is missing. Unpack the whole download, and keep its file names.")
    return {} if missing else tables


def _riga_coding(download: Download, label: Path) -> dict[int, int]:
    """The publishers' rule: above 0 is disc, and 128 is cup."""
    levels = np.unique(read_scan(label, "picture").pixels[1]).tolist()
    if others := set(levels) - {0, 128, 255}:
        download.note(label, "masks with values besides 0, 128 and 255, taken as rim", str(sorted(others)))
    return {level: 2 if level == 128 else int(level > 0) for level in levels}
