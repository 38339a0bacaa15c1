"""Running bundles as users do, at sizes that take seconds."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import monai.bundle
import numpy as np
import torch

import common
from common.errors import unwrapped

ROOT = Path(__file__).parents[1]
PHANTOMS = {
    "prostate_mri": "phantom-prostate",
    "covid19_ct": "phantom-covid",
    "fundus_cup_disc": "phantom-fundus",
    "polyp": "phantom-polyp",
    "barrett": "phantom-barrett",
}
BUNDLES = list(PHANTOMS)


def config(bundle, name="train"):
    root = bundle if isinstance(bundle, Path) else ROOT / "bundles" / bundle
    return str(root / "configs" / f"{name}.json")


def read_json(path):
    return json.loads(Path(path).read_text())


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def run(run_id, config_file, **settings):
    with unwrapped():
        settings = {key: str(value) if isinstance(value, Path) else value for key, value in settings.items()}
        monai.bundle.run(run_id, config_file=config_file, **settings)


def quick_settings(bundle):
    """A few small steps from random weights. One window covers a prostate phantom's slice."""
    patch = {"covid19_ct": [8, 64, 64], "prostate_mri": [160, 160]}.get(bundle, [64, 64])
    settings = {
        "max_steps": 4,
        "batch_size": 2,
        "patch_size": patch,
        "encoder_weights": "none",
        "device": "cpu",
    }
    return settings | {"train#trainer#max_epochs": 1, "validation_fraction": 0.0}


def train(bundle, data, output, overlay=None, **settings):
    files = [config(bundle), config(bundle, overlay)] if overlay else config(bundle)
    run("training", files, dataset_dir=data, output_dir=output, **quick_settings(bundle) | settings)
    return output


def command_line(run_id, config_file, **settings):
    options = [text for key, value in settings.items() for text in (f"--{key}", str(value))]
    return [sys.executable, "-m", "monai.bundle", "run", run_id, "--config_file", config_file, *options]


def shell(command, cwd, **options):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False, **options)


def weights(run_folder):
    return torch.load(run_folder / "bundle" / "models" / "model.pt", weights_only=True)


def same_tensors(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def dice(first, second):
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def in_both_precisions(bundle):
    """bfloat16 is forced, since `auto` is float32 too on a CPU that has to emulate it."""
    fast, exact = (common.load_bundle(bundle, device="cpu", precision="float32") for _ in range(2))
    fast.hardware.dtype = torch.bfloat16
    return fast, exact
