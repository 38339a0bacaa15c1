"""The parts of the speed benchmark whose peers are stock MONAI and the plain baseline."""

import time
from collections.abc import Iterator
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import torch
from monai import metrics
from PIL import Image
from timing import DATA, DGSEG, Row, step_seconds, training_config, whole_process

from common.metrics.distances import surface_distances

CT_SHAPE, CT_SPACING = (512, 512, 600), (0.7, 0.7, 0.6)
CT_AFFINE = np.diag([*CT_SPACING, 1]) * [-1, -1, 1, 1]
STOCK = f"import runpy; runpy.run_path({str(Path(__file__).with_name('stock_predict.py'))!r}, run_name='__main__')"
API = (
    "import pathlib, sys, common; model = common.load_bundle('polyp'); "
    "[model.segment(path).status for path in pathlib.Path(sys.argv[1]).iterdir()]"
)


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
    first, last = (whole_process(API, work / f"frames{count}")[0] for count in (1, many))
    yield Row("The same through the Python API", (last - first) / (many - 1) * 1000, "`dgseg predict`", each[0], "ms")


def _enlarged_ct(folder: str) -> np.ndarray:
    """With its axes towards the left, the back and the head, as in a DICOM series."""
    small = nib.as_closest_canonical(nib.load(min((DATA / "covid19" / "coronacases" / folder).iterdir())))
    picks = np.ix_(*(np.arange(new) * old // new for old, new in zip(small.shape, CT_SHAPE, strict=True)))
    return small.get_fdata().astype(np.int16)[::-1, ::-1][picks]


def write_ct_series(folder: Path, every: int = 1) -> Path:
    """The enlarged CT under the header of a real one."""
    folder.mkdir(parents=True)
    header = pydicom.dcmread(min((DATA / "dicom" / "covid_ct_jpeg_lossless").iterdir()), stop_before_pixels=True)
    header.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    header.PixelSpacing, header.SliceThickness, header.RescaleIntercept = list(CT_SPACING[:2]), CT_SPACING[2], 0
    for number, plane in list(enumerate(_enlarged_ct("images").T))[::every]:
        header.InstanceNumber, header.ImagePositionPatient = number + 1, [0, 0, round(number * CT_SPACING[2], 3)]
        header.set_pixel_data(np.ascontiguousarray(plane), "MONOCHROME2", 16)
        header.save_as(folder / f"{number}.dcm")
    return folder


def ct(work: Path) -> Iterator[Row]:
    ours, stock = _predictions("covid19_ct", write_ct_series(work / "ct" / "large").parent, work / "out")
    yield Row("512 x 512 x 600 CT from DICOM to SEG, whole process", ours[0], "stock MONAI", stock[0])
    yield Row("Its peak memory", ours[1], "stock MONAI", stock[1], "GB")


def surfaces(work: Path) -> Iterator[Row]:
    label = _enlarged_ct("labels") > 0
    prediction = np.roll(label, (3, -2, 4), axis=(0, 1, 2))
    tensors = [torch.from_numpy(mask)[None, None] for mask in (prediction, label)]

    started = time.perf_counter()
    asd, _ = surface_distances(prediction, label, CT_AFFINE)
    between = time.perf_counter()
    theirs = metrics.compute_average_surface_distance(*tensors, True, symmetric=True, spacing=CT_SPACING)
    metrics.compute_hausdorff_distance(*tensors, True, percentile=95, spacing=CT_SPACING)
    yield Row("ASD and HD95 on such a CT", between - started, "MONAI", time.perf_counter() - between)
    # MONAI's HD95 is another quantity: the larger of the two directions' percentiles.
    np.testing.assert_allclose(asd, float(theirs), rtol=1e-4)
