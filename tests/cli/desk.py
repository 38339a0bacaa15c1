"""A results folder with a person at work in it."""

import csv
from pathlib import Path
from unittest import mock

import nibabel as nib
import numpy as np
import pytest

from common import Predictor
from common.engines import Segmenter
from tests.sharing.builders import contents
from tests.support import read_csv


class Desk:
    """Small scans, their results folder, and what a person does to them."""

    def __init__(self, model, home):
        self.model, self.scans, self.out = model, home / "scans", home / "out"
        self.table = self.out / "results.csv"
        self.scans.mkdir()
        for number, name in enumerate("abc"):
            self.scan(name, number)

    def scan(self, name, number):
        voxels = np.zeros((12, 10, 6), np.float32)
        voxels[2 : 5 + number, 3:7, 2:4] = 1
        nib.save(nib.Nifti1Image(voxels, np.diag([2.0, 1.5, 3.1, 1])), self.scans / f"{name}.nii.gz")

    def predict(self, names="abc", **options):
        """A run in which the mask is the scan's bright voxels. Returns the inputs that it segmented."""
        segmented = []

        def segment(predictor, path, **options):
            scan = predictor.task.read_scan(path)
            segmented.append(Path(scan.name).name[0])
            mask = (scan.pixels[0] > 0).astype(np.uint8)
            return mock.Mock(
                mask=mask,
                scan=scan,
                status="ok",
                reason="",
                measurements={"gland_volume_ml": mask.sum() / 7},
                assessment={},
            )

        with mock.patch.object(Predictor, "segment", segment):
            Segmenter(self.model, [self.scans / f"{name}.nii.gz" for name in names], self.out, **options).run()
        return "".join(sorted(segmented))

    def rows(self, name=""):
        return [row for row in read_csv(self.table) if Path(row["input"]).name.startswith(name)]

    def states(self, name):
        return [(row["status"], row["output"]) for row in self.rows(name)]

    def edit(self, name, **cells):
        rows = self.rows()
        for row in rows:
            row |= cells if Path(row["input"]).name.startswith(name) else {}
        with self.table.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, dict.fromkeys(key for row in rows for key in row))
            writer.writeheader()
            writer.writerows(rows)

    def correct(self, name):
        path = self.out / "masks" / f"{name}.nii.gz"
        image = nib.load(path)
        nib.save(nib.Nifti1Image(1 - np.asarray(image.dataobj), image.affine), path)
        return path.read_bytes()

    def require_a_row_for_each_mask(self):
        assert sorted(row["output"] for row in self.rows() if row["output"]) == sorted(
            f"masks/{name}" for name in contents(self.out / "masks")
        )
        for row in self.rows():
            if row["status"] == "ok":
                voxels = np.asarray(nib.load(self.out / row["output"]).dataobj).sum()
                assert float(row["gland_volume_ml"]) == pytest.approx(voxels / 7)
