import shutil

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from common.cli import main
from common.errors import DgsegError
from tests.support import read_csv, train


def rewrite(path, change, affine=None):
    image = nib.load(path)
    nib.save(nib.Nifti1Image(change(np.asarray(image.dataobj)), image.affine if affine is None else affine), path)


def test_a_clean_data_set_gets_a_table_and_a_sheet_a_site(phantoms, tmp_path):
    data = shutil.copytree(phantoms("polyp"), tmp_path / "data")
    for clutter in (
        "synthetic_a/images/Thumbs.db",
        "synthetic_a/labels/._x.png",
        "__MACOSX/synthetic_a/images/x.png",
    ):
        (data / clutter).parent.mkdir(parents=True, exist_ok=True)
        (data / clutter).write_text("clutter")
    assert main(["check", "polyp", str(data), "-o", str(tmp_path)]) == 0
    sites = read_csv(tmp_path / "sites.csv")
    assert [(row["cases"], row["empty_labels"]) for row in sites] == [("12", "2")] * 4
    assert all(np.asarray(Image.open(tmp_path / "sheets" / f"{row['site']}.png")).std() > 20 for row in sites)


def test_every_problem_is_found_in_one_pass_and_stops_training(phantoms, tmp_path, capsys):
    data = shutil.copytree(phantoms("prostate_mri"), tmp_path / "data")
    (data / "patients.csv").unlink(missing_ok=True)
    images, labels = (sorted(data.glob(f"*/{part}/*")) for part in ("images", "labels"))
    labels[0].unlink()
    images[1].unlink()
    rewrite(labels[2], lambda label: label * 7)
    rewrite(labels[3], np.zeros_like)
    rewrite(labels[4], lambda label: label, np.eye(4))
    images[5].write_bytes(images[5].read_bytes()[:500])
    for files in (images, labels):
        nib.save(nib.load(files[6]).as_reoriented([[2, -1], [0, 1], [1, -1]]), files[8])
    shutil.copytree(data / "synthetic_d", data / "St Mary" / "train")
    case, other = (images[index].name.split(".")[0] for index in (9, 13))
    (data / "patients.csv").write_text(
        f"site,case,patient\nsynthetic_a,gone,1\nsynthetic_c,{case},2\nsynthetic_d,{other},2\n"
    )
    expected = [
        f"{images[0]} has no label",
        f"{labels[1]} has no image",
        str(labels[2]),
        f"{labels[3]} marks no gland",
        str(labels[4]),
        str(images[5]),
        f"{images[6]} and {images[8]} are the same image in different sites",
        "St Mary holds images but is not a site",
        "case 'gone'",
    ]
    assert main(["check", "prostate_mri", str(data), "-o", str(tmp_path / "report")]) == 1
    printed = capsys.readouterr().out
    with pytest.raises(DgsegError) as refusal:
        train("prostate_mri", data, tmp_path / "run")
    assert [text for text in expected if text not in printed or text not in str(refusal.value)] == []
    assert "Patient '2' is in the sites synthetic_c, synthetic_d" in printed
    assert [row["level"] for row in read_csv(tmp_path / "report" / "problems.csv")].count("error") == len(expected)
