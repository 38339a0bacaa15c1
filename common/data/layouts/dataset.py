"""Cases written as a data set."""

from __future__ import annotations

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
from PIL import Image

from common import __version__
from common.errors import DgsegError
from common.io import Mask, Scan, case_name, mask_suffix, write_mask, write_table


@dataclass(frozen=True)
class Case:
    """A labelled image and its place in the data set.

    Attributes:
        mask: the values that the label file is to store.
        original: the file or DICOM folder to copy as the image; None writes ``scan`` instead.
        patient: a global id; by default the case is a patient of its own.
        split: "train", "val" or "test" where the publishers give one.
    """

    site: str
    name: str
    scan: Scan
    mask: Mask
    original: Path | None = None
    patient: str = ""
    split: str = ""


def write_cases(cases: Iterable[Case], folder: Path) -> str:
    """Write images, labels and patients.csv, and say in a sentence or two what each site holds."""
    rows = []
    sources: dict[tuple[str, str], str] = {}
    splits: dict[str, Counter[str]] = defaultdict(Counter)
    empty = 0
    for case in cases:
        key = (case.site, case.name.casefold())  # some file systems ignore case
        if key in sources:
            raise DgsegError(
                f"{sources[key]} and {case.scan.name} would both be case {case.name} of site {case.site}. "
                "Remove one if they are the same image, or rename it."
            )
        sources[key] = case.scan.name
        _write_image(case, folder / case.site / "images")
        _write_label(case, folder / case.site / "labels")
        patient = case.patient or f"{case.site}/{case.name}"
        rows.append({"site": case.site, "case": case.name, "patient": patient, "split": case.split})
        splits[case.site][case.split] += 1
        empty += not case.mask.classes.any()
    write_table(folder / "patients.csv", ("site", "case", "patient", "split"), rows)
    sites = (
        f"{site} ({', '.join(f'{count} {split}'.strip() for split, count in counts.items())})"
        for site, counts in splits.items()
    )
    total = "1 case" if len(rows) == 1 else f"{len(rows)} cases"
    return f"{total}: {', '.join(sites)}." + (f" Empty labels: {empty}." if empty else "")


def _write_image(case: Case, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    original, scan = case.original, case.scan
    if original is None and scan.affine is None:
        Image.fromarray(np.moveaxis(scan.pixels, 0, -1)).save(folder / f"{case.name}.png", compress_level=1)
    elif original is None:
        volume = nib.Nifti1Image(scan.pixels[0], scan.affine)
        volume.header.set_xyzt_units("mm")
        nib.save(volume, folder / f"{case.name}.nii.gz")
    elif original.is_dir():
        # Not copytree: it would carry over a read-only download's permissions.
        (folder / case.name).mkdir()
        for file in filter(Path.is_file, original.iterdir()):
            shutil.copyfile(file, folder / case.name / file.name)
    else:
        shutil.copyfile(original, folder / (case.name + original.name.removeprefix(case_name(original))))


def _write_label(case: Case, folder: Path) -> None:
    classes, affine = case.mask.classes, case.mask.affine
    grid = Scan(classes[None], affine)  # a label keeps its own grid, which need not be its image's
    path = folder / (case.name + mask_suffix(grid))
    write_mask(path, classes, grid, structures={}, algorithm=("dgseg prepare", __version__))
