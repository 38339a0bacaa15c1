"""Probability maps, and several bundles as one model."""

import copy
import sys
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scipy import ndimage

from common import DgsegError, io, load_bundle
from common.engines.prediction.ensemble import Ensemble
from common.engines.prediction.predictor import Output
from tests.deploy.studies import as_series
from tests.io import builders
from tests.sharing.builders import IMAGE, STORED, contents, dgseg, edit, put, small_bundle
from tests.support import config, dice, read_csv, read_json, run


@pytest.fixture
def frame(phantoms, tmp_path):
    with Image.open(min((phantoms("polyp") / "synthetic_a" / "images").iterdir())) as image:
        image.crop((21, 0, *image.size)).save(tmp_path / "frame.png")
    return tmp_path / "frame.png"


def largest_part(region):
    parts, _ = ndimage.label(region)
    return parts == np.bincount(parts[region]).argmax()


def maps_of(path):
    return np.moveaxis(nib.load(path).get_fdata(dtype=np.float32), -1, 0)


def test_a_picture_s_probabilities_give_its_mask_and_can_be_added_later(frame, tmp_path):
    out = tmp_path / "out"
    for options in ([], ["--probabilities"], []):
        assert dgseg("predict", "polyp", frame, "-o", out, *options) == 0
    (row,) = read_csv(out / "results.csv")
    maps, mask = tifffile.imread(out / row["probabilities"]), np.asarray(Image.open(out / row["output"]))
    assert row["probabilities"] == "probabilities/frame.tif" and maps.shape == (2, *mask.shape)
    assert np.allclose(maps.sum(axis=0), 1, atol=0.01) and len(np.unique(maps)) > 256
    assert dice(maps[1] > 0.5, mask > 0) > 0.995


def test_a_dicom_series_gets_its_probabilities_as_nifti_from_a_bundle_of_0_2_0(tmp_path):
    study = builders.save_series(tmp_path / "study", as_series(IMAGE))
    run("inference", config(STORED, "inference"), dataset_dir=study, output_dir=tmp_path / "out", probabilities=True)
    (row,) = read_csv(tmp_path / "out" / "results.csv")
    written = nib.as_closest_canonical(nib.load(tmp_path / "out" / row["probabilities"]))
    stored = nib.as_closest_canonical(nib.load(STORED / "phantom_mask.nii.gz"))
    assert row["output"].endswith(".dcm") and np.allclose(written.affine, stored.affine, atol=1e-3)
    assert dice(largest_part(written.get_fdata()[..., 1] > 0.5), stored.get_fdata() > 0) > 0.97


def test_bundles_with_other_preprocessing_are_averaged_on_the_input_s_grid(tmp_path):
    other = small_bundle(tmp_path / "other")
    steps = read_json(config(other, "inference"))["preprocessing"]
    steps["transforms"].append({"_target_": "Flipd", "keys": "image", "spatial_axis": 1})
    edit(other, "inference", preprocessing=steps)
    assert dgseg("predict", STORED, IMAGE, "-o", tmp_path, "--with", other, "--probabilities") == 0
    alone = [load_bundle(bundle).segment(IMAGE, probabilities=True) for bundle in (STORED, other)]
    mean = (alone[0].probabilities + alone[1].probabilities) / 2
    (row,) = read_csv(tmp_path / "results.csv")
    assert np.allclose(maps_of(tmp_path / row["probabilities"]), mean, atol=0.02)
    assert np.abs(mean - alone[0].probabilities).max() > 0.2
    assert dice(nib.load(tmp_path / row["output"]).get_fdata() > 0, largest_part(mean[1] > 0.5)) > 0.995
    assert float(row["agreement"]) == pytest.approx(dice(alone[0].mask > 0, alone[1].mask > 0), abs=0.005)
    assert row["status"] == "review" and "This bundle has no calibration" in row["reason"]


def test_an_ensemble_has_its_own_rows_and_is_run_again_when_a_member_changes(tmp_path, caplog):
    def is_skipped():
        assert dgseg("predict", STORED, IMAGE, "-o", tmp_path / "out", "--with", member) == 0
        return "1 skipped" in caplog.messages[-1]

    member = small_bundle(tmp_path / "member")
    dgseg("predict", STORED, IMAGE, "-o", tmp_path / "out")
    assert [is_skipped(), is_skipped()] == [False, True]
    weights = torch.load(member / "models" / "model.pt")
    torch.save({name: tensor * 1.01 for name, tensor in weights.items()}, member / "models" / "model.pt")
    assert not is_skipped()
    assert len({row["bundle"] for row in read_csv(tmp_path / "out" / "results.csv")}) == 2
    assert len(contents(tmp_path / "out" / "masks")) == 2


def marking(model, columns, *doubts):
    """A member that marks these columns of any picture or clip."""

    def assess(scan, probabilities):
        mask = np.zeros(scan.shape, np.uint8)
        mask[..., 10:20, columns] = 1
        assessment = {"nearest_site": "a", "novelty": 1.0, "expected_dice": 0.9}
        return Output(mask, [], np.stack([1 - mask, mask]).astype(np.float32)), assessment, list(doubts)

    member = copy.copy(model)
    member.assess = assess
    return member


@pytest.mark.parametrize("shape", [(40, 60), (5, 40, 60)])
@pytest.mark.parametrize(
    ("third", "agreement", "status"), [(slice(22, 42), 0.9, "ok"), (slice(35, 55), 0.25, "review")]
)
def test_disagreement_alone_raises_the_flag(third, agreement, status, shape):
    model = load_bundle("polyp")
    scan = io.Scan(np.random.default_rng(0).integers(60, 255, (3, *shape), np.uint8))
    result = Ensemble([marking(model, columns) for columns in (slice(20, 40), slice(20, 40), third)]).segment(scan)
    assert result.assessment["agreement"] == pytest.approx(agreement)
    assert result.status == status and ("disagree on the polyp" in result.reason) == (status == "review")
    assert result.mask[..., 10:20, 20:40].all() and result.mask.mean() == 200 / 2400 and result.probabilities is None


@pytest.mark.parametrize(
    ("doubts", "reason"),
    [
        ([["Odd."], [], []], "Odd."),
        ([[], ["Odd."], []], ""),
        ([[], ["Odd."], ["Dim."]], "Bundle 2: Odd. Bundle 3: Dim."),
    ],
)
def test_the_doubts_are_the_first_bundle_s_or_those_of_most(doubts, reason):
    model = load_bundle("polyp")
    scan = io.Scan(np.random.default_rng(0).integers(60, 255, (3, 40, 60), np.uint8))
    assert Ensemble([marking(model, slice(20, 40), *each) for each in doubts]).segment(scan).reason == reason


def test_a_bundle_averaged_with_itself_gives_its_own_mask(frame):
    alone, twice = (load_bundle("polyp", with_bundles=others).segment(frame) for others in ([], ["polyp"]))
    assert dice(alone.mask > 0, twice.mask > 0) > 0.999 and twice.assessment == alone.assessment | {"agreement": 1}


@pytest.mark.parametrize(("other", "cause"), [("barrett", "structures"), ("prostate_mri", "kind of image")])
def test_another_task_is_refused_before_anything_is_written(other, cause, frame, tmp_path, capsys):
    assert dgseg("predict", "polyp", frame, "-o", tmp_path / "out", "--with", other) == 1
    assert f"differ in their {cause}" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_member_does_not_run_another_s_scripts(tmp_path, monkeypatch):
    member = small_bundle(tmp_path / "member")
    put(member / "scripts" / "last.py", "LEVEL = 1")
    put(tmp_path / "first" / "last.py", "LEVEL = 2")
    monkeypatch.setitem(sys.modules, "scripts", SimpleNamespace(__path__=[tmp_path / "first"]))
    with pytest.raises(DgsegError, match="must have the same scripts"):
        load_bundle(STORED, with_bundles=[member])
