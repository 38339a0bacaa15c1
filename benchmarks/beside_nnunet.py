"""The parts of the speed benchmark whose peer is nnU-Net v2."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import torch
from timing import DATA, DATA_SETS, DGSEG, UNSEEN, Row, seconds, step_seconds, training_config, whole_process

PROGRAMS = Path(__file__).parents[1] / ".venv-nnunet" / "bin"
PEER = Path(__file__).with_name("nnunet_peer.py")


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


def _inference_seconds(predictor: Any, volume: tuple[int, ...], window: list[int]) -> float:
    predictor.network.eval()
    with torch.no_grad():
        predictor.scores(torch.randn(1, *[1] * (3 - len(window)), *window))
        return seconds(predictor.scores, torch.randn(1, *volume))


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


def prostate(work: Path, many: int = 6, repeats: int = 10) -> Iterator[Row]:
    """dgseg takes each volume several times, so that the noise of starting a process stays small beside them."""
    peer = NnUNet(work, partial(_lay_out, "prostate_mri"), "2d", batch_size=8)
    peer.measure("train", 1)  # How long a prediction takes does not depend on the weights.
    first, *further = sorted((UNSEEN / "images").iterdir())[: 1 + many]

    def folder_of(images: list[Path]) -> Path:
        (folder := work / f"in{len(images)}").mkdir(exist_ok=True)
        for number, image in enumerate(images):
            shutil.copy(image, folder / f"case{number}_0000.nii.gz")
        return folder

    def ours(folder: Path) -> float:
        return whole_process(DGSEG, "predict", "prostate_mri", folder, "-o", f"{folder}_ours", "--no-previews")[0]

    def theirs(folder: Path) -> float:
        options = ["-i", folder, "-o", f"{folder}_theirs", "-d", 1, "-c", "2d", "-f", "all", "-device", "cpu"]
        return seconds(peer.run, "nnUNetv2_predict", *options)

    one = ours(folder_of([first])), theirs(folder_of([first]))
    yield Row("One prostate volume to its mask, whole process", one[0], "`nnUNetv2_predict`", one[1])
    each = (ours(folder_of([first, *further * repeats])) - one[0]) / (many * repeats)
    yield Row("Each further volume", each, "`nnUNetv2_predict`", (theirs(folder_of([first, *further])) - one[1]) / many)
