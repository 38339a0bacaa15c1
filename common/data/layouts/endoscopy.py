"""EndoUDA, PraNet's polyp sets, Kvasir-SEG and EDD2020. Labels are written as 0 and 255."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from common.data.layouts.dataset import Case
from common.data.layouts.download import Download
from common.data.layouts.pictures import picture_case, with_soft_edges
from common.errors import DgsegError
from common.io import case_name, list_cases

_ENDOUDA_FOLDERS = {"train": ("wli", "train"), "val": ("wli", "val"), "target": ("nbi", "")}
_PRANET_TEST_SITES = ("Kvasir", "CVC-ClinicDB", "CVC-300", "CVC-ColonDB", "ETIS-LaribPolypDB")
_PRANET_TRAIN_NAMES = {"Kvasir": r"c[a-z0-9]{24}", "CVC-ClinicDB": r"\d+"}

_frame = partial(picture_case, coding=partial(with_soft_edges, values={0: 0, 255: 255}))


def endouda(download: Download) -> Iterator[Case]:
    for part, (site, split) in _ENDOUDA_FOLDERS.items():
        folder = download.root / part
        if folder.is_dir():
            for name, image, label in download.pairs(folder / "image", folder / "label"):
                # train/ and val/ share a site, and each may number its frames from the start.
                yield _frame(download, site, f"{part}_{name}", image, label, split=split)


def pranet(download: Download) -> Iterator[Case]:
    """PraNet's training and test folders, or Kvasir-SEG alone."""
    root, train = download.root, download.root / "TrainDataset"
    if (root / "images").is_dir():
        for name, image, label in download.pairs(root / "images", root / "masks"):
            yield _frame(download, "Kvasir", name, image, label)
    if train.is_dir():
        images = train / "image" if (train / "image").is_dir() else train / "images"
        for name, image, label in download.pairs(images, train / "masks"):
            yield _frame(download, _pranet_train_site(image), name, image, label, split="train")
    for site in _PRANET_TEST_SITES:
        folder = root / "TestDataset" / site
        if folder.is_dir():
            for name, image, label in download.pairs(folder / "images", folder / "masks"):
                yield _frame(download, site, name, image, label, split="test")


def _pranet_train_site(image: Path) -> str:
    """The training folder mixes two sets. Left as one site, their test frames would pass for unseen."""
    for site, pattern in _PRANET_TRAIN_NAMES.items():
        if re.fullmatch(pattern, case_name(image)):
            return site
    raise DgsegError(
        f"{image} is named like neither a Kvasir-SEG frame (a 25-character id) nor a CVC-ClinicDB frame "
        "(a number), so its site is unknown. Restore its published name, or remove it and its mask."
    )


def edd2020(download: Download, finding: str) -> Iterator[Case]:
    """The frames that have a mask of one finding, such as "BE"."""
    if not (download.root / "originalImages").is_dir():
        return
    suffix = f"_{finding}"
    labels = []
    for mask in list_cases(download.root / "masks"):
        if case_name(mask).endswith(suffix):
            labels.append(mask)
        else:
            download.leave_out(mask, "masks of other findings")
    labelled = {case_name(label) for label in labels}
    images = []
    for image in list_cases(download.root / "originalImages"):
        if case_name(image) + suffix in labelled:
            images.append(image)
        else:
            download.leave_out(image, f"frames with no {finding} mask")
    for name, image, label in download.pair(images, labels, suffix):
        yield _frame(download, "edd2020", name, image, label)
