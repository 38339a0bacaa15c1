"""The parts of the speed benchmark whose peer is nnU-Net v2."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import nibabel as nib
import numpy as np
import torch
from timing import DATA, DATA_SETS, DGSEG, UNSEEN, Row, seconds, step_seconds, training_config, whole_process

from common import io
from common.metrics import score_case

PROGRAMS = Path(__file__).parents[1] / ".venv-nnunet" / "bin"
PEER = Path(__file__).with_name("nnunet_peer.py")
MINUTES = 15


class NnUNet:
    """nnU-Net with a data set that ``lay_out`` writes, planned and preprocessed in ``work``."""

    def __init__(
        self,
        work: Path,
        lay_out: Callable[[Path], None],
        configuration: str,
        widths: list[int] | None = None,
        **changes: Any,
    ) -> None:
        self.folders = {name: work / name for name in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results")}
        self.raw = self.folders["nnUNet_raw"] / "Dataset001_peer"
        lay_out(self.raw)
        self.run("nnUNetv2_plan_and_preprocess", "-d", 1, "-c", configuration, "-np", 2, "-npfp", 2)
        path = self.folders["nnUNet_preprocessed"] / "Dataset001_peer" / "nnUNetPlans.json"
        plans = json.loads(path.read_text())
        plan = plans["configurations"][configuration]
        if widths:
            plan["architecture"]["arch_kwargs"] |= _plain_unet(widths, len(changes["patch_size"]))
        plan |= changes
        path.write_text(json.dumps(plans))
        self.configuration = configuration

    def run(self, program: str, *arguments: Any) -> str:
        environment = os.environ | {name: str(path) for name, path in self.folders.items()}
        command = [PROGRAMS / program, *map(str, arguments)]
        return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout

    def measure(self, job: str, *numbers: int) -> float:
        return json.loads(self.run("python", PEER, job, 1, self.configuration, *numbers).split("RESULT")[1])


def _lay_out(bundle: str, raw: Path) -> None:
    """A bundle's data set, less the unseen site."""
    data, modality = DATA / DATA_SETS[bundle], "CT" if bundle == "covid19_ct" else "MR"
    for folder in ("imagesTr", "labelsTr"):
        (raw / folder).mkdir(parents=True)
    images = [path for path in sorted(data.glob("*/images/*.nii.gz")) if not path.is_relative_to(UNSEEN)]
    for number, path in enumerate(images):
        (raw / "imagesTr" / f"case{number}_0000.nii.gz").symlink_to(path.resolve())
        label = nib.Nifti1Image(_label_of(path).astype(np.uint8), nib.load(path).affine)
        nib.save(label, raw / "labelsTr" / f"case{number}.nii.gz")
    description = {"channel_names": {"0": modality}, "labels": {"background": 0, "target": 1}}
    (raw / "dataset.json").write_text(json.dumps(description | {"numTraining": len(images), "file_ending": ".nii.gz"}))


def _plain_unet(widths: list[int], dims: int) -> dict[str, Any]:
    stages = len(widths)
    return {
        "n_stages": stages,
        "features_per_stage": widths,
        "kernel_sizes": [[3] * dims] * stages,
        "strides": [[1] * dims] + [[2] * dims] * (stages - 1),
        "n_conv_per_stage": [2] * stages,
        "n_conv_per_stage_decoder": [2] * (stages - 1),
    }


def _label_of(image: Path) -> np.ndarray:
    return nib.load(image.parents[1] / "labels" / image.name).get_fdata() > 0


def _dice(mask: Path, image: Path) -> float:
    saved = nib.load(mask)
    (row,) = score_case(saved.get_fdata() > 0, _label_of(image), structures={"gland": [1]}, affine=saved.affine)
    return row["dice"]


def _inference_seconds(predictor: Any, volume: tuple[int, ...], window: list[int]) -> float:
    hardware, network = predictor.hardware, predictor.network.eval()
    with torch.no_grad(), hardware.autocast():
        network(hardware.lay_out(torch.randn(1, 1, *window)))
        return seconds(predictor.inferer, torch.randn(1, 1, *volume), lambda batch: network(hardware.lay_out(batch)))


def paper(work: Path) -> Iterator[Row]:
    # The volumes take whole windows at half overlap, so that both sides choose the same ones.
    for dims, bundle, configuration, batch, patch, volume in [
        ("2D", "prostate_mri", "2d", 8, [256, 256], (3, 384, 384)),
        ("3D", "covid19_ct", "3d_fullres", 2, [96, 64, 64], (96, 64, 96)),
    ]:
        sizes = {"batch_size": batch, "patch_size": patch}
        config = training_config(bundle, work / dims / "run", "paper.json", **sizes)
        peer = NnUNet(
            work / dims,
            partial(_lay_out, bundle),
            configuration,
            widths=config["network_def#backbone#channels"],
            **sizes,
        )
        title = f"Training step, the paper's {dims} U-Net with DCAC, {batch} x {' x '.join(map(str, patch))}"
        yield Row(title, *step_seconds([config], 3), "nnU-Net", peer.measure("steps", 3))
        ours = _inference_seconds(config.get_parsed_content("predictor"), volume, patch)
        title = f"Inference, the same network, {' x '.join(map(str, volume))}"
        yield Row(title, ours, "nnU-Net", peer.measure("infer", *volume))


def prostate(work: Path) -> Iterator[Row]:
    peer = NnUNet(work, partial(_lay_out, "prostate_mri"), "2d", batch_size=8)
    steps = peer.measure("train", MINUTES * 60)
    images = sorted((UNSEEN / "images").iterdir())
    (work / "in").mkdir()
    for image in images:
        (work / "in" / f"{io.case_name(image)}_0000.nii.gz").symlink_to(image.resolve())
    options = ["-i", work / "in", "-o", work / "out", "-d", 1, "-c", "2d", "-f", "all", "-device", "cpu"]
    predicting = seconds(peer.run, "nnUNetv2_predict", *options)
    ours, _ = whole_process(DGSEG, "predict", "prostate_mri", UNSEEN / "images", "-o", work / "ours")
    yield Row(f"`dgseg predict`, {len(images)} prostate volumes, whole process", ours, "`nnUNetv2_predict`", predicting)

    goal = fmean(_dice(work / "out" / image.name, image) for image in images)
    for max_steps in (50, 100, 200, 400, 800, 1600, 3200):
        run = work / f"run{max_steps}"
        config = training_config("prostate_mri", run, holdout=UNSEEN.name, max_steps=max_steps, validation_fraction=0)
        config.get_parsed_content("training")
        dice = fmean(float(row["dice"]) for row in io.read_table(run / "cases.csv", ["dice"]))
        if dice >= goal:
            break
    title = f"Training to unseen-site Dice {dice:.3f} ({max_steps} steps)"
    spent = config.get_parsed_content("train#trainer").seconds
    yield Row(title, spent, f"nnU-Net, to {goal:.3f} ({steps} steps)", MINUTES * 60)
