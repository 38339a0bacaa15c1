"""The parts of the speed benchmark whose peers are stock MONAI, MedPy and the plain baseline."""

import functools
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import nibabel as nib
import numpy as np
import torch
from medpy import metric
from monai import metrics
from PIL import Image
from timing import DATA, DGSEG, UNSEEN, Row, step_seconds, training_config, whole_process

from common.metrics.distances import surface_distances

CT_SHAPE, CT_SPACING = (512, 512, 600), (0.7, 0.7, 0.6)
CT_AFFINE = np.diag([*CT_SPACING, 1]) * [-1, -1, 1, 1]
STOCK = f"import runpy; runpy.run_path({str(Path(__file__).with_name('stock_predict.py'))!r}, run_name='__main__')"


def overheads(work: Path) -> Iterator[Row]:
    for title, bundle, overlays, method, steps in [
        ("DCAC on the paper's U-Net", "prostate_mri", ["paper.json"], "dcac", 6),
        ("DCAC on the default fundus network", "fundus_cup_disc", [], "dcac", 40),
        ("SRW on the paper's DeepLabv3+", "barrett", ["paper.json"], "srw", 6),
        ("SRW on the default Barrett's network", "barrett", [], "srw", 25),
    ]:
        settings = {"batch_size": 8, "encoder_weights": "none"} if overlays else {}
        configs = [training_config(bundle, work, *overlays, method=name, **settings) for name in (method, "deepall")]
        ours, plain = step_seconds(configs, steps)
        yield Row(f"Training step, {title}", ours, "deepall", plain)


def _predictions(bundle: str | Path, inputs: Path, out: Path) -> np.ndarray:
    """Seconds and gigabytes, ours and then the peer's."""
    ours = whole_process(DGSEG, "predict", bundle, inputs, "-o", out, "--no-previews")
    return np.array([ours, whole_process(STOCK, bundle, inputs, out / "stock")])


def frames(work: Path, many: int = 241) -> Iterator[Row]:
    for count in (1, many):
        (folder := work / f"frames{count}").mkdir()
        for path in sorted((DATA / "polyp" / "kvasir" / "images").iterdir())[:count]:
            Image.open(path).resize((1280, 1024)).save(folder / f"{path.stem}.jpg")
    one, all_of_them = (_predictions("polyp", work / f"frames{count}", work / f"{count}")[:, 0] for count in (1, many))
    yield Row("One 1280 x 1024 JPEG to its mask, whole process", one[0], "stock MONAI", one[1])
    each = (all_of_them - one) / (many - 1) * 1000
    yield Row("Each further frame", each[0], "stock MONAI", each[1], "ms")


def _enlarged_ct(folder: str) -> np.ndarray:
    small = nib.load(min((DATA / "covid19" / "radiopaedia" / folder).iterdir()))
    picks = np.ix_(*(np.arange(new) * old // new for old, new in zip(small.shape, CT_SHAPE, strict=True)))
    return small.get_fdata().astype(np.int16)[picks]


def ct(work: Path) -> Iterator[Row]:
    training_config("covid19_ct", work / "run", max_steps=60).get_parsed_content("training")
    (work / "ct").mkdir()
    nib.save(nib.Nifti1Image(_enlarged_ct("images"), CT_AFFINE), work / "ct" / "large.nii.gz")
    ours, stock = _predictions(work / "run" / "bundle", work / "ct", work / "out")
    yield Row("512 x 512 x 600 CT to its mask, whole process", ours[0], "stock MONAI", stock[0])
    yield Row("Its peak memory", ours[1], "stock MONAI", stock[1], "GB")


def surfaces(work: Path) -> Iterator[Row]:
    label = _enlarged_ct("labels") > 0
    prediction = np.roll(label, (3, -2, 4), axis=(0, 1, 2))
    tensors = [torch.from_numpy(mask)[None, None] for mask in (prediction, label)]

    def with_monai() -> tuple[float, float]:
        asd = metrics.compute_average_surface_distance(*tensors, True, symmetric=True, spacing=CT_SPACING)
        return float(asd), float(metrics.compute_hausdorff_distance(*tensors, True, percentile=95, spacing=CT_SPACING))

    def with_medpy() -> tuple[float, float]:
        return metric.assd(prediction, label, CT_SPACING), metric.hd95(prediction, label, CT_SPACING)

    ways = {
        "dgseg": functools.partial(surface_distances, prediction, label, CT_AFFINE),
        "MONAI": with_monai,
        "MedPy": with_medpy,
    }
    times, values = {}, {}
    for name, way in ways.items():
        started = time.perf_counter()
        values[name], times[name] = way(), time.perf_counter() - started
    np.testing.assert_allclose(values["dgseg"], values["MedPy"], rtol=1e-6)
    # MONAI's HD95 is another quantity: the larger of the two directions' percentiles.
    np.testing.assert_allclose(values["dgseg"][0], values["MONAI"][0], rtol=1e-4)
    for peer in ("MONAI", "MedPy"):
        yield Row("ASD and HD95 on such a CT", times["dgseg"], peer, times[peer])


def start(work: Path) -> Iterator[Row]:
    def typical(*command: str | Path) -> float:
        return median(whole_process(*command)[0] for _ in range(3))

    importing = typical("import monai")
    yield Row("`dgseg --help`", typical(DGSEG, "--help"), "`import monai`", importing)
    # A folder for each run, as a rerun would skip what is finished.
    command = (DGSEG, "predict", "prostate_mri", UNSEEN / "images", "-o")
    predicting = median(whole_process(*command, work / f"out{run}")[0] for run in range(3))
    yield Row("`dgseg predict`, 12 prostate volumes, whole process", predicting, "`import monai`", importing)
