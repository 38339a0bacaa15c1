import nibabel as nib
import numpy as np
import pytest

from common.engines import Evaluator
from tests.engines.test_geometry import predictor
from tests.support import read_csv


@pytest.mark.parametrize("one_way_asd", ["false", "true"])
def test_a_label_saved_as_its_bounding_box_scores_as_the_whole_label_does(tmp_path, one_way_asd):
    image, label = np.full((40, 50, 12), -1000, np.float32), np.zeros((40, 50, 12), np.uint8)
    image[4:20, 6:30, 2:8] = 0
    label[4:12, 6:30, 2:8] = 1
    affine = np.diag([1.6, 1.6, 5, 1])
    whole = nib.Nifti1Image(label, affine)
    files = {"image": nib.Nifti1Image(image, affine), "whole": whole, "box": whole.slicer[3:13, 5:31, 1:9]}
    for name, volume in files.items():
        nib.save(volume, tmp_path / f"{name}.nii")
    cases = [
        {"image": tmp_path / "image.nii", "label": tmp_path / f"{name}.nii", "site": "a", "case": name}
        for name in ("whole", "box")
    ]
    training = {"method": "threshold", "seed": 0, "source_sites": []}
    Evaluator(predictor("covid19_ct", 0.0), cases, tmp_path, training, one_way_asd=one_way_asd).run()
    first, second = read_csv(tmp_path / "cases.csv")
    assert first | {"case": "box"} == second
    assert (float(first["dice"]), float(first["hd95"]), first["unit"]) == (
        pytest.approx(2 / 3),
        pytest.approx(12.8),
        "mm",
    )
    assert first["one_way_asd"].lower() == one_way_asd
