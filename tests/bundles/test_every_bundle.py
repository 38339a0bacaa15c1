"""The suite that every bundle passes."""

import json
import shutil
import socket

import monai.bundle
import nibabel as nib
import numpy as np
import pytest
import torch
from PIL import Image

import common
from common.cli import main
from common.errors import DgsegError
from common.store.configs import open_config
from common.store.stored_configs import MODEL_IDS, literal
from tests.monai_checks import passes_monai_checks
from tests.support import (
    BUNDLES,
    ROOT,
    config,
    dice,
    in_both_precisions,
    read_csv,
    read_json,
    run,
    same_tensors,
    train,
    weights,
)

pytestmark = pytest.mark.parametrize("bundle", BUNDLES)

MEASUREMENTS = {
    "prostate_mri": ["gland_volume_ml"],
    "covid19_ct": ["lesion_volume_ml", "lesion_lung_share"],
    "fundus_cup_disc": ["vertical_cup_to_disc_ratio"],
    "polyp": ["polyp_count", "polyp_area_share"],
    "barrett": ["barrett_area_share"],
}
SCORE_COLUMNS = {"method", "seed", "site", "case", "structure", "unit"}
SCORE_COLUMNS |= {"dice", "iou", "precision", "recall", "accuracy", "asd", "hd95"}


def stored_classes(path):
    return np.asarray(nib.load(path).dataobj if path.name.endswith(".nii.gz") else Image.open(path))


def test_the_source_bundle_passes_monai_checks(bundle, tmp_path):
    assert passes_monai_checks(ROOT / "bundles" / bundle, tmp_path)


def test_the_trained_bundle_passes_monai_checks(bundle, trained, tmp_path):
    assert passes_monai_checks(trained(bundle) / "bundle", tmp_path)


def test_all_configs_describe_the_same_model(bundle):
    models = [
        {key: literal(open_config(bundle, f"{name}.json"), key) for key in MODEL_IDS}
        for name in ("train", "evaluate", "inference")
    ]
    assert models[0] == models[1] == models[2]


def test_the_trained_configs_hold_one_literal_model(bundle, trained):
    configs = [read_json(config(trained(bundle) / "bundle", name)) for name in ("train", "evaluate", "inference")]
    for key in MODEL_IDS:
        assert configs[0][key] == configs[1][key] == configs[2][key]
        assert "@" not in json.dumps(configs[0][key]).replace("@task", "").replace("@patch_size", "")
    assert configs[0]["network_def"]["num_sites"] == 3
    assert "encoder_weights" not in configs[0]["network_def"]


def test_the_default_weights_are_small_enough_to_ship(bundle, trained):
    assert (trained(bundle) / "bundle" / "models" / "model.pt").stat().st_size <= 12e6


def test_monai_loads_every_saved_tensor_offline(bundle, trained, monkeypatch, tmp_path):
    folder = trained(bundle)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("opened a connection"))
    network = monai.bundle.load("bundle", bundle_dir=folder, device="cpu")
    saved = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in weights(folder).items()}
    assert same_tensors(network.state_dict(), saved)
    assert list(tmp_path.iterdir()) == []


def test_the_bundle_names_no_case_path_or_unseen_site(bundle, trained, phantoms):
    folder = trained(bundle)
    secrets = {row["case"] for row in read_csv(folder / "split.csv")}
    secrets |= {str(phantoms(bundle)), str(folder), str(ROOT), "synthetic_d"}
    files = [path for path in (folder / "bundle").rglob("*") if path.is_file()]
    assert len(files) >= 8
    assert [(path.name, text) for path in files for text in secrets if text.encode() in path.read_bytes()] == []


def test_masks_of_the_unseen_site_land_on_their_labels(bundle, trained, phantoms, tmp_path):
    folder, site = trained(bundle), phantoms(bundle) / "synthetic_d"
    assert main(["predict", str(folder / "bundle"), str(site / "images"), "-o", str(tmp_path)]) == 0
    results = read_csv(tmp_path / "results.csv")
    assert len(results) == len(list((site / "images").iterdir()))
    outer = read_csv(folder / "cases.csv")[0]["structure"]
    scores = {row["case"]: float(row["dice"]) for row in read_csv(folder / "cases.csv") if row["structure"] == outer}
    masks, labels = [], []
    for row, label_path in zip(results, sorted((site / "labels").iterdir()), strict=True):
        assert (tmp_path / row["preview"]).is_file()
        assert all(row[column] for column in [*MEASUREMENTS[bundle], "novelty"])
        assert row["expected_dice"] or not stored_classes(tmp_path / row["output"]).any()
        assert row["nearest_site"] in ("synthetic_a", "synthetic_b", "synthetic_c")
        masks.append(stored_classes(tmp_path / row["output"]) > 0)
        labels.append(stored_classes(label_path) > 0)
        if labels[-1].any():
            # Each worker has fewer threads than scoring had, and bfloat16 then rounds differently.
            assert dice(masks[-1], labels[-1]) == pytest.approx(scores[label_path.name.split(".")[0]], abs=0.002)
    masks, labels = np.stack(masks), np.stack(labels)
    assert dice(masks, labels) > 0.6
    assert all(dice(np.flip(masks, axis), labels) < dice(masks, labels) - 0.02 for axis in range(1, masks.ndim))


def test_evaluating_repeats_the_held_out_scores(bundle, trained, phantoms, tmp_path):
    folder = trained(bundle)
    evaluate = config(folder / "bundle", "evaluate")
    run("evaluating", evaluate, dataset_dir=phantoms(bundle), output_dir=tmp_path, sites="synthetic_d")
    rows = read_csv(tmp_path / "cases.csv")
    assert rows == read_csv(folder / "cases.csv")
    assert rows[0].keys() >= SCORE_COLUMNS
    assert ("dice_gland_slices" in rows[0]) == (bundle == "prostate_mri")


def test_the_run_id_and_the_python_api_give_the_same_mask(bundle, trained, phantoms, tmp_path):
    root = trained(bundle) / "bundle"
    image = min((phantoms(bundle) / "synthetic_d" / "images").iterdir())
    run(None, config(root, "inference"), dataset_dir=image, output_dir=tmp_path)
    saved = stored_classes(tmp_path / read_csv(tmp_path / "results.csv")[0]["output"])
    model = common.load_bundle(root)
    affine = nib.load(image).affine if image.suffix == ".gz" else None
    assert saved.any()
    assert np.array_equal(model.segment(image).mask, saved)
    assert np.array_equal(model.segment(stored_classes(image), affine).mask, saved)


def test_mixed_precision_agrees_with_float32(bundle, trained, phantoms):
    image = min((phantoms(bundle) / "synthetic_a" / "images").iterdir())
    fast, exact = (model.segment(image, probabilities=True) for model in in_both_precisions(trained(bundle) / "bundle"))
    assert not np.array_equal(fast.probabilities, exact.probabilities)
    assert dice(fast.mask > 0, exact.mask > 0) > 0.98


def test_untrained_weights_never_produce_a_mask(bundle, phantoms, tmp_path, capsys):
    root = tmp_path / bundle
    shutil.copytree(ROOT / "bundles" / bundle, root, ignore=shutil.ignore_patterns("models"))
    assert main(["predict", str(root), str(phantoms(bundle)), "-o", str(tmp_path / "out")]) == 1
    assert "has no trained weights" in capsys.readouterr().err
    with pytest.raises(DgsegError, match="has no trained weights"):
        run("evaluating", config(root, "evaluate"), dataset_dir=phantoms(bundle), output_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_paper_recipe_trains_the_published_network(bundle, phantoms, tmp_path):
    patch, millions, method = {
        "prostate_mri": ([128, 128], 30.0, "dcac"),
        "fundus_cup_disc": ([256, 256], 41.4, "dcac"),
        "covid19_ct": ([32, 64, 64], 31.2, "dcac"),
    }.get(bundle, ([64, 64], 45.2, "srw"))
    data = tmp_path / "data"
    for site in ("synthetic_a", "synthetic_b"):
        shutil.copytree(phantoms(bundle) / site, data / site)
    options = {"pairs": 2} if method == "srw" else {}
    train(
        bundle,
        data,
        tmp_path / "run",
        "paper",
        max_steps=2,
        patch_size=patch,
        **{"network_def#options": options},
    )
    root = tmp_path / "run" / "bundle"
    network = common.load_bundle(root).network
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(millions * 1e6, rel=0.01)
    assert read_json(config(root, "inference"))["network_def"]["method"] == method
    assert all(torch.isfinite(tensor).all() for tensor in weights(tmp_path / "run").values())
    assert passes_monai_checks(root, tmp_path)
    shutil.rmtree(tmp_path / "run")
