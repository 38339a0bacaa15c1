import errno
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from filelock import FileLock
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import common
from common.engines import PolynomialDecay, Trainer, Validator
from common.errors import DgsegError
from tests.support import (
    command_line,
    config,
    quick_settings,
    read_csv,
    read_json,
    run,
    same_tensors,
    shell,
    snapshot,
    train,
    weights,
)

PROSTATE = "prostate_mri"


@pytest.fixture
def data(phantoms):
    return phantoms(PROSTATE)


def interrupt_before(monkeypatch, step):
    batch = Trainer.batch

    def interrupted(self, number):
        if number == step:
            raise KeyboardInterrupt
        return batch(self, number)

    monkeypatch.setattr(Trainer, "batch", interrupted)


def test_a_run_repeats_for_its_seed_and_never_learns_from_the_unseen_site(data, tmp_path):
    first = train(PROSTATE, data, tmp_path / "first", holdout="synthetic_d", validation_fraction=0.1)
    changed = shutil.copytree(data, tmp_path / "data")
    for path in (changed / "synthetic_d" / "images").iterdir():
        image = nib.load(path)
        nib.save(nib.Nifti1Image(np.sqrt(np.abs(image.get_fdata())), image.affine), path)
    second = train(PROSTATE, changed, tmp_path / "second", holdout="synthetic_d", validation_fraction=0.1)
    assert same_tensors(weights(first), weights(second))
    other_seed = train(PROSTATE, data, tmp_path / "third", holdout="synthetic_d", seed=1)
    assert not same_tensors(weights(first), weights(other_seed))


def test_dcac_trains_on_one_site_and_says_so(data, tmp_path):
    folder = train(PROSTATE, data / "synthetic_a", tmp_path / "run", method="dcac")
    assert "one source site" in (folder / "train.log").read_text()
    assert read_json(config(folder / "bundle", "inference"))["network_def"]["num_sites"] == 1


def test_a_trained_bundle_trains_again_with_another_method_and_other_sites(trained, data, tmp_path):
    train(trained(PROSTATE) / "bundle", data, tmp_path / "run", method="dcac", patch_size=[64, 64])
    definition = read_json(config(tmp_path / "run" / "bundle", "inference"))["network_def"]
    assert (definition["method"], definition["num_sites"]) == ("dcac", 4)
    assert common.load_bundle(tmp_path / "run" / "bundle").inferer.window == [64, 64]


def test_tensorboard_has_the_curves(trained):
    events = EventAccumulator(str(trained(PROSTATE) / "tensorboard")).Reload()
    for tag in ("train/loss", "train/segmentation", "train/learning_rate"):
        assert events.Scalars(tag)[-1].value < events.Scalars(tag)[0].value
    assert events.Scalars("validation_dice")[-1].value > 0.6


def test_a_killed_run_resumes_to_the_same_weights(phantoms, tmp_path):
    settings = quick_settings("polyp") | {
        "dataset_dir": phantoms("polyp"),
        "max_steps": 14,
        "method": "srw",
        "validation_fraction": 0.1,
        "checkpoint_seconds": 0,
        "train#trainer#max_epochs": 3,
        "network_def#options": {"pairs": 4},
    }
    run("training", config("polyp"), output_dir=tmp_path / "whole", **settings)
    command = command_line("training", config("polyp"), output_dir="broken", **settings)
    checkpoint = tmp_path / "broken" / "checkpoint.pt"
    for delay in (0.0, 0.35):
        before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
        process = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while (checkpoint.exists() and checkpoint.stat().st_mtime_ns) == before:
            assert process.poll() is None
            time.sleep(0.005)
        time.sleep(delay)
        process.kill()
        process.wait()
    resumed = shell(command, tmp_path)
    assert "Resuming from step" in resumed.stdout
    assert resumed.returncode == 0
    assert same_tensors(weights(tmp_path / "whole"), weights(tmp_path / "broken"))
    whole, broken = (torch.load(tmp_path / name / "checkpoint.pt", weights_only=True) for name in ("whole", "broken"))
    assert same_tensors(whole["trainer"]["network"], broken["trainer"]["network"])
    assert [path.name for path in checkpoint.parent.glob(".*") if path.name != ".lock"] == []


@pytest.mark.parametrize("step", [2, 3, 4])
def test_the_best_weights_survive_a_resumption_at_any_point_of_an_epoch(phantoms, tmp_path, monkeypatch, step):
    scores = {1: 0.9, 2: 0.2, 3: 0.5}
    monkeypatch.setattr(
        Validator,
        "conclude",
        lambda self: self.state.metrics.update(validation_dice=scores[self.state.epoch]),
    )
    settings = {
        "max_steps": 8,
        "validation_fraction": 0.1,
        "checkpoint_seconds": 0,
        "train#trainer#max_epochs": 3,
    }
    settings |= {"method": "deepall", "keep": "best"}
    train("polyp", phantoms("polyp"), tmp_path / "whole", **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_before(patch, step)
        train("polyp", phantoms("polyp"), tmp_path / "broken", **settings)
    train("polyp", phantoms("polyp"), tmp_path / "broken", **settings)
    checkpoint = torch.load(tmp_path / "broken" / "checkpoint.pt", weights_only=True)
    assert (checkpoint["best"]["step"], checkpoint["trainer"]["step"]) == (3, 8)
    kept = weights(tmp_path / "broken")
    assert same_tensors(kept, weights(tmp_path / "whole"))
    assert torch.equal(kept["heads.0.bias"], checkpoint["best"]["network"]["heads.0.bias"])


def test_a_run_that_died_while_scoring_finishes_without_training_again(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("common.engines.Evaluator.conclude", lambda self: sys.exit())
        train(PROSTATE, data, tmp_path, holdout="synthetic_d")
    before = weights(tmp_path)
    monkeypatch.setattr(Trainer, "batch", lambda *_: pytest.fail("trained again"))
    train(PROSTATE, data, tmp_path, holdout="synthetic_d")
    assert same_tensors(before, weights(tmp_path))
    assert len(read_csv(tmp_path / "cases.csv")) == 4


def test_another_run_is_never_overwritten(data, tmp_path):
    folder = train(PROSTATE, data, tmp_path / "run")
    before = snapshot(folder)
    moved = shutil.copytree(data, tmp_path / "data")
    train(PROSTATE, moved, folder)
    with pytest.raises(DgsegError, match=r"other settings \(max_steps, seed\)"):
        train(PROSTATE, data, folder, seed=1, max_steps=5)
    label_path = min((moved / "synthetic_a" / "labels").iterdir())
    label = nib.load(label_path)
    nib.save(nib.Nifti1Image(np.roll(label.dataobj, 1, axis=0), label.affine), label_path)
    with pytest.raises(DgsegError, match="other data"):
        train(PROSTATE, moved, folder)
    assert snapshot(folder) == before


def test_a_folder_of_someone_else_s_results_or_in_use_is_refused(data, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(DgsegError, match="Another process"):
        train(PROSTATE, data, tmp_path)
    for name in ("split.csv", "run.json", "cases.csv"):
        (tmp_path / name).write_text("{}")
        with pytest.raises(DgsegError, match=f"already holds {name}"):
            train(PROSTATE, data, tmp_path)


def last_good_step(folder):
    saved = torch.load(folder / "checkpoint.pt", weights_only=True)["trainer"]
    assert all(tensor.isfinite().all() for tensor in saved["network"].values())
    assert not (folder / "bundle").exists()
    return saved["step"]


def test_a_loss_that_is_not_finite_stops_and_keeps_the_last_good_checkpoint(data, tmp_path, monkeypatch):
    batch = Trainer.batch

    def spoilt(self, step):
        drawn = batch(self, step)
        return drawn | {"image": drawn["image"] * (torch.nan if step == 2 else 1)}

    monkeypatch.setattr(Trainer, "batch", spoilt)
    with pytest.raises(DgsegError, match=r"step 3: .* no longer finite"):
        train(PROSTATE, data, tmp_path, checkpoint_seconds=0)
    assert last_good_step(tmp_path) == 2


def test_a_full_disk_stops_and_keeps_the_last_good_checkpoint(data, tmp_path, monkeypatch):
    write_bytes = Path.write_bytes

    def fills_up(path, content):
        if (tmp_path / "checkpoint.pt").exists():
            write_bytes(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", fills_up)
    with pytest.raises(DgsegError, match="disk is full"):
        train(PROSTATE, data, tmp_path, checkpoint_seconds=0)
    assert last_good_step(tmp_path) == 1


def test_the_schedules():
    assert [PolynomialDecay(warm_up=0.2)(step, 10) for step in (0, 1, 5, 9)] == pytest.approx([0.5, 0.9, 0.5, 0.1])
    by_epoch = PolynomialDecay(power=0.9, stairs=200)
    assert [by_epoch(step, 50000) for step in (0, 249, 250)] == pytest.approx([1, 1, (1 - 1 / 200) ** 0.9])


def test_an_epoch_with_no_validation_is_never_the_best(phantoms, tmp_path):
    settings = {"max_steps": 3, "val_interval": 2, "validation_fraction": 0.1, "train#trainer#max_epochs": 3}
    train("polyp", phantoms("polyp"), tmp_path, method="deepall", keep="best", **settings)
    assert torch.load(tmp_path / "checkpoint.pt", weights_only=True)["best"]["step"] == 2


def test_a_patch_too_shallow_for_bfloat16_trains_in_float32(phantoms, tmp_path):
    train("covid19_ct", phantoms("covid19_ct"), tmp_path, patch_size=[2, 64, 64], max_steps=1)
    assert "on cpu in float32" in (tmp_path / "train.log").read_text()
