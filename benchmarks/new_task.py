"""`dgseg new` beside nnU-Net, on a task that no bundle has: the prostate's two zones. It takes about 17 minutes.

make .venv-nnunet/installed
DGSEG_DATA=DATA python benchmarks/new_task.py WORK
"""

import json
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import nibabel as nib
import numpy as np
from beside_nnunet import NnUNet
from scipy import ndimage
from timing import DATA, DGSEG, seconds

from common.metrics import score_case

ZONES = {"pz": 1, "tz": 2}
TRAINING_CASES = 22
SECONDS = 600


def lay_out(raw: Path) -> None:
    """RUNMC as an nnU-Net data set. It has no ADC, so the second channel is the T2, blurred and inverted."""
    for number, path in enumerate(sorted((DATA / "prostate" / "RUNMC" / "images").iterdir())):
        part, name = "Tr" if number < TRAINING_CASES else "Ts", path.name.removesuffix(".nii.gz")
        image, label = nib.load(path), nib.load(path.parents[1] / "labels" / path.name)
        t2 = image.get_fdata(dtype=np.float32)
        files = {
            f"images{part}/{name}_0000": t2,
            f"images{part}/{name}_0001": t2.max() - ndimage.gaussian_filter(t2, (2, 2, 0)),
            f"labels{part}/{name}": np.asarray(label.dataobj).astype(np.uint8),
        }
        for stem, voxels in files.items():
            (raw / stem).parent.mkdir(parents=True, exist_ok=True)
            nib.save(nib.Nifti1Image(voxels, image.affine), raw / f"{stem}.nii.gz")
    description = {"channel_names": {"0": "T2", "1": "ADC"}, "labels": {"background": 0, **ZONES}}
    (raw / "dataset.json").write_text(
        json.dumps(description | {"numTraining": TRAINING_CASES, "file_ending": ".nii.gz"})
    )


def scores(masks: Path, labels: Path) -> str:
    structures = {name: [value] for name, value in ZONES.items()}
    rows = []
    for path in sorted(labels.iterdir()):
        mask, label = (np.asarray(nib.load(file).dataobj) for file in (masks / path.name, path))
        rows += score_case(mask, label, structures=structures, affine=nib.load(path).affine, distances=False)
    return ", ".join(f"{name} {fmean(row['dice'] for row in rows if row['structure'] == name):.3f}" for name in ZONES)


def plan_and_train(raw: Path, work: Path) -> None:
    subprocess.run([sys.executable, "-c", DGSEG, "new", raw, "-o", work / "zones"], check=True)
    options = ["--config_file", work / "zones/configs/train.json", "--dataset_dir", raw, "--output_dir", work / "run"]
    subprocess.run([sys.executable, "-m", "monai.bundle", "run", "training", *options], check=True)


def main(work: Path) -> None:
    peer = NnUNet(work, lay_out, "2d", batch_size=8)
    images, labels = peer.raw / "imagesTs", peer.raw / "labelsTs"
    spent = seconds(plan_and_train, peer.raw, work)
    subprocess.run(
        [sys.executable, "-c", DGSEG, "predict", work / "run/bundle", images, "-o", work / "ours"], check=True
    )
    steps = peer.measure("train", SECONDS)
    peer.run(
        "nnUNetv2_predict", "-i", images, "-o", work / "theirs", "-d", 1, "-c", "2d", "-f", "all", "-device", "cpu"
    )
    print(f"dgseg, planned, trained and scored in {spent:.0f} s: {scores(work / 'ours' / 'masks', labels)}")
    print(f"nnU-Net, {steps} steps in {SECONDS} s: {scores(work / 'theirs', labels)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
