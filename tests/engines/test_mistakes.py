"""Commands that stock MONAI would accept, or answer with a traceback."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from monai.bundle import ConfigParser

import common
from common.errors import DgsegError
from tests.support import ROOT, command_line, config, quick_settings, read_json, run, shell, snapshot, train, weights

PROSTATE = "prostate_mri"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_step": 3}, "no setting 'max_step'. Did you mean 'max_steps'"),
        ({"train#lrr": 3}, "no setting 'train#lrr'"),
        ({"train#trainer#max_step": 3}, "Trainer has no setting 'max_step'"),
        ({"method": "dcca"}, "no method called 'dcca'. Choose from: deepall, dcac"),
        ({"holdout": "synthetic_x"}, "The sites are: synthetic_a, synthetic_b"),
        ({"holdout": "synthetic_a,synthetic_b,synthetic_c,synthetic_d"}, "left to train on"),
        ({"max_steps": 0}, "whole number"),
        ({"patch_size": 128}, "a length for each axis"),
        ({"one_way_asd": "no"}, "Use true or false"),
        ({"cache_limit_gb": "4GB"}, "plain number"),
        ({"seed": "one"}, "whole number"),
        ({"validation_fraction": 10}, "validation_fraction"),
        ({"device": "gpu"}, "device 'gpu' is not available"),
        ({"encoder_weights": "missing.safetensors"}, "Cannot load 'missing.safetensors'"),
    ],
)
def test_a_wrong_setting_is_named_and_nothing_is_written(phantoms, tmp_path, settings, message):
    with pytest.raises(DgsegError, match=message):
        train(PROSTATE, phantoms(PROSTATE), tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("run_id", ["train", "trainng", "inference", "train#trainer"])
def test_a_run_id_that_does_not_train_is_refused(run_id):
    with pytest.raises(DgsegError, match="run training"):
        run(run_id, config(PROSTATE))


def test_an_overlay_may_add_its_own_ids_but_not_a_misspelt_one(tmp_path):
    overlay = tmp_path / "mine.json"
    overlay.write_text(json.dumps({"note": str(tmp_path / "ran"), "mine": ["$open(@note, 'w').close()"]}))
    run("mine", [config(PROSTATE), str(overlay)])
    assert (tmp_path / "ran").exists()
    overlay.write_text(json.dumps({"batchsize": 2}))
    with pytest.raises(DgsegError, match="Did you mean 'batch_size'"):
        run("training", [config(PROSTATE), str(overlay)])


def test_missing_and_empty_data_folders(tmp_path, trained):
    for folder, message in (
        (None, "No dataset_dir"),
        (tmp_path / "no", "does not exist"),
        (tmp_path, "no cases"),
    ):
        with pytest.raises(DgsegError, match=message):
            train(PROSTATE, folder, tmp_path / "run")
    with pytest.raises(DgsegError, match="1 of 1 inputs failed"):
        run(
            "inference",
            config(trained(PROSTATE) / "bundle", "inference"),
            dataset_dir=tmp_path,
            output_dir=tmp_path / "o",
        )


def test_the_command_line_shows_a_message_and_no_traceback(tmp_path):
    result = shell(command_line("training", config(PROSTATE), dataset_dir=".", output_dir="run"), tmp_path)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("dgseg: The data folder . holds no cases")
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: {"model": state}, "does not fit"),
        (lambda state: dict(list(state.items())[1:]), "1 tensors differ"),
        (lambda state: state | {"domain_controller.linear.weight": torch.zeros(3, 3)}, "domain_controller"),
        (lambda state: state | {"code": ConfigParser}, "cannot be read"),
    ],
)
def test_mismatched_weights_are_refused(trained, tmp_path, spoil, message):
    root = shutil.copytree(trained(PROSTATE) / "bundle", tmp_path / "bundle")
    torch.save(spoil(weights(tmp_path)), root / "models" / "model.pt")
    with pytest.raises(DgsegError, match=message):
        common.load_bundle(root)


def test_a_bundle_from_a_later_release_is_refused(trained, tmp_path):
    root = shutil.copytree(trained(PROSTATE) / "bundle", tmp_path / "bundle")
    metadata = read_json(config(root, "metadata")) | {"dgseg": {"format": 99, "version": "9.0"}}
    (root / "configs" / "metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(DgsegError, match=r"dgseg 9\.0.*Upgrade"):
        common.load_bundle(root)


def test_a_plain_parser_trains_when_it_is_told_the_bundle_root(phantoms, tmp_path):
    parser = ConfigParser(read_json(config(PROSTATE)))
    paths = {
        "bundle_root": ROOT / "bundles" / PROSTATE,
        "dataset_dir": phantoms(PROSTATE),
        "output_dir": tmp_path,
    }
    parser.update(quick_settings(PROSTATE) | {key: str(path) for key, path in paths.items()} | {"method": "deepall"})
    parser.get_parsed_content("training")
    assert type(common.load_bundle(tmp_path / "bundle").network).__name__ == "DeepAll"


def test_evaluating_does_not_overwrite_a_run_s_scores(trained, phantoms):
    folder = trained(PROSTATE)
    with pytest.raises(DgsegError, match=r"already holds cases\.csv"):
        run(
            "evaluating",
            config(folder / "bundle", "evaluate"),
            dataset_dir=phantoms(PROSTATE),
            output_dir=folder,
        )


def test_paths_typed_into_a_bundle_s_own_configs_stay_out_of_the_trained_bundle(phantoms, tmp_path, monkeypatch):
    root = shutil.copytree(ROOT / "bundles" / PROSTATE, tmp_path / "mine", ignore=shutil.ignore_patterns("docs"))
    monkeypatch.setenv("HOME", str(tmp_path))
    torch.save(timm.create_model("resnet18").state_dict(), tmp_path / "secret.pth")
    typed = {"data": str(phantoms(PROSTATE)), "dataset_dir": "@data", "output_dir": str(tmp_path / "run")}
    quick = {"max_steps": 1, "batch_size": 2, "holdout": "synthetic_d", "encoder_weights": "~/secret.pth"}
    for name, settings in (
        ("train", typed | quick),
        ("evaluate", typed | {"sites": "synthetic_d"}),
        ("inference", typed),
    ):
        Path(config(root, name)).write_text(json.dumps(read_json(config(root, name)) | settings))
    run("training", config(root), one_way_asd="true")
    stored = b"".join(snapshot(tmp_path / "run" / "bundle").values())
    assert [text for text in (str(tmp_path), typed["data"], "synthetic_d", "secret") if text.encode() in stored] == []
    assert read_json(config(tmp_path / "run" / "bundle", "evaluate"))["one_way_asd"] == "true"
