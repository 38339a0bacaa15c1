"""Benchmarks of a few steps, as the command line runs them."""

import contextlib
import io

from common.cli import main

ODD = "@c_<i>&|5%"
SETTINGS = {
    "max_steps": 3,
    "batch_size": 2,
    "patch_size": [32, 32],
    "encoder_weights": "none",
    "train#trainer#max_epochs": 1,
    "network_def#backbone": {
        "_target_": "common.networks.UNet",
        "spatial_dims": 2,
        "in_channels": 3,
        "channels": [4, 4, 8, 8],
    },
}
VARIANT = "[w/o] <b>$SNR_1$"
OPTIONS = {"network_def#options": {"pairs": 2}}


def dgseg(data, output, *more):
    settings = [word for key, value in SETTINGS.items() for word in (f"--{key}", str(value))]
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main(["benchmark", "polyp", str(data), "-o", str(output), "--device", "cpu", *settings, *more])
    return status, errors.getvalue()


def written(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}
