"""Times training and prediction beside the same work written with stock MONAI.

    python benchmarks/speed.py [steps] [paper] [prostate] [frames] [ct]

Needs real data in the folder that DGSEG_DATA names. Weights are random or barely trained, which costs the same.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import nibabel as nib
import numpy as np
import torch
from monai.bundle import ConfigParser
from monai.losses import DiceCELoss
from monai.networks.nets import DynUNet
from PIL import Image

from common.catalogue import find_bundle

DATA_SETS = {
    "prostate_mri": "prostate",
    "covid19_ct": "covid19",
    "fundus_cup_disc": "fundus",
    "polyp": "polyp",
    "barrett": "barrett",
}
DATA = Path(os.environ.get("DGSEG_DATA", ""))


def training_config(bundle: str, work: Path, *overlays: str, **settings: Any) -> ConfigParser:
    root = find_bundle(bundle)
    parser = ConfigParser()
    parser.read_config([root / "configs" / name for name in ("train.json", *overlays)])
    paths = {"bundle_root": str(root), "dataset_dir": DATA / DATA_SETS[bundle], "output_dir": work / bundle}
    parser.update({**paths, "encoder_weights": "none", **settings})
    return parser


def seconds(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def step_times(parser: ConfigParser, steps: int) -> tuple[float, float]:
    """Mean seconds making a batch, and learning from it, after two steps of warm-up."""
    trainer = parser.get_parsed_content("train#trainer")
    times = []
    for step in range(steps + 2):
        making, batch = seconds(trainer.batch, step)
        times.append((making, seconds(trainer.network.train_step, batch, trainer)[0]))
    return tuple(np.mean(times[2:], axis=0))


def steps(work: Path) -> None:
    for bundle in DATA_SETS:
        making, learning = step_times(training_config(bundle, work), 30)
        print(f"{bundle}: {making + learning:.3f} s a step, {making / (making + learning):.0%} of it on data")


def paper(work: Path) -> None:
    parser = training_config("prostate_mri", work, "paper.json", batch_size=8)
    making, learning = step_times(parser, 5)
    widths = parser["network_def#backbone#channels"]
    strides = [1] + [2] * (len(widths) - 1)
    network = DynUNet(2, 1, 2, [3] * len(widths), strides, strides[1:], filters=widths)
    optimizer = torch.optim.SGD(network.parameters(), 0.01, momentum=0.99, nesterov=True)
    loss = DiceCELoss(to_onehot_y=True, softmax=True)

    def stock_step() -> None:
        optimizer.zero_grad()
        loss(network(torch.randn(8, 1, 256, 256)), torch.randint(2, (8, 1, 256, 256))).backward()
        optimizer.step()

    stock = median(seconds(stock_step)[0] for _ in range(3))
    share = making / (making + learning)
    print(f"paper U-Net, batch 8: {making + learning:.2f} s a step, {share:.0%} on data; DynUNet {stock:.2f} s")


def whole_process(*command: Any) -> str:
    started = time.perf_counter()
    # The child reports its own peak: the one that wait4 gives includes this process's.
    script = f"import runpy; {command[0]}; print(open('/proc/self/status').read())"
    output = subprocess.run([sys.executable, "-c", script, *command[1:]], check=True, capture_output=True).stdout
    peak = int(output.split(b"VmHWM:")[1].split()[0]) * 1024 / 1e9
    return f"{time.perf_counter() - started:.1f} s, {peak:.1f} GB"


def compare(title: str, bundle: str, inputs: Path, work: Path) -> None:
    training_config(bundle, work, max_steps=60, validation_fraction=0).get_parsed_content("training")
    trained, out = work / bundle / "bundle", Path(tempfile.mkdtemp(dir=work))
    ours = whole_process("from common.cli import main; main()", "predict", trained, inputs, "-o", out, "--no-previews")
    stock_script = str(Path(__file__).with_name("stock_predict.py"))
    stock = whole_process(f"runpy.run_path({stock_script!r}, run_name='__main__')", trained, inputs, out / "stock")
    print(f"{title}: dgseg predict {ours}; stock MONAI {stock}")


def prostate(work: Path) -> None:
    compare("12 prostate volumes", "prostate_mri", DATA / "prostate" / "HK" / "images", work)


def frames(work: Path) -> None:
    for count in (1, 200):
        (folder := work / f"frames{count}").mkdir()
        for path in sorted((DATA / "polyp" / "kvasir" / "images").iterdir())[:count]:
            Image.open(path).resize((1280, 1024)).save(folder / f"{path.stem}.jpg")
        compare(f"{count} JPEG of 1280 x 1024", "polyp", folder, work)


def ct(work: Path) -> None:
    small = nib.load(min((DATA / "covid19" / "radiopaedia" / "images").iterdir()))
    picks = np.ix_(*(np.arange(new) * old // new for old, new in zip(small.shape, (512, 512, 600), strict=True)))
    (work / "ct").mkdir()
    voxels = small.get_fdata().astype(np.int16)[picks]
    nib.save(nib.Nifti1Image(voxels, np.diag([-0.7, -0.7, 0.6, 1])), work / "ct" / "large.nii.gz")
    compare("512 x 512 x 600 CT", "covid19_ct", work / "ct", work)


if __name__ == "__main__":
    if not (DATA / "prostate").is_dir():
        sys.exit(f"Set DGSEG_DATA to a folder that holds the data sets {', '.join(DATA_SETS.values())}.")
    parts = {part.__name__: part for part in (steps, paper, prostate, frames, ct)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
