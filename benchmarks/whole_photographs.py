"""Scores a fundus bundle on whole photographs, beside the same eyes' crops.

    python benchmarks/whole_photographs.py BUNDLE CROPS_SITE PHOTOGRAPHS_SITE

The two folders hold images/ and labels/, with the same case names.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from common import Predictor, io, load_bundle
from common.data import find_cases
from common.metrics import VerticalCupToDiscRatio, score_case

Eye = tuple[np.ndarray, np.ndarray]


def read_eyes(model: Predictor, site: str) -> dict[str, Eye]:
    read = {case["case"]: model.task.read_case(case) for case in find_cases(Path(site))[0]}
    return {name: (scan.pixels.transpose(1, 2, 0), classes) for name, (scan, classes) in read.items()}


def enlarged(eye: Eye, random: np.random.Generator) -> Eye:
    """2400 pixels wide, in a wider frame, and turned so that the disc may lie on any side."""
    angle = random.uniform(0, 360)
    picture, label = (
        Image.fromarray(array).resize((2000, 2000), mode).rotate(angle, mode).crop((-200, 0, 2200, 2000))
        for array, mode in zip(eye, (Image.Resampling.BILINEAR, Image.Resampling.NEAREST), strict=True)
    )
    return np.asarray(picture), np.asarray(label)


def without_disc(eye: Eye) -> dict[str, np.ndarray]:
    picture, label = eye
    columns = np.flatnonzero(label.any(axis=0))
    gap = len(columns) // 5
    sides = picture[:, : max(columns[0] - gap, 0)], picture[:, columns[-1] + gap :]
    keep = ndimage.distance_transform_edt(label == 0)[..., None] > gap
    blurred, weights = (ndimage.gaussian_filter(part, (gap, gap, 0)) for part in (picture * keep * 1.0, keep * 1.0))
    painted = np.where(keep, picture, blurred / (weights + 1e-9)).astype(np.uint8)
    return {"disc cut away": max(sides, key=np.size), "disc painted over": painted}


def scores(model: Predictor, eye: Eye) -> list[float]:
    """Disc Dice, cup Dice and the error of the cup-to-disc ratio, which is NaN if no disc was found."""
    prediction, ratio = model.segment(eye[0]), VerticalCupToDiscRatio()
    rows = score_case(prediction.mask, eye[1], structures=model.task.structures, affine=None, distances=False)
    found, true = (ratio(io.Mask(mask), prediction.scan)[ratio.columns[0]] for mask in (prediction.mask, eye[1]))
    return [*(row["dice"] for row in rows), np.nan if found is None else abs(found - true)]


def main(bundle: str, crops_site: str, photographs_site: str) -> None:
    model, random = load_bundle(bundle), np.random.default_rng(0)
    crops, scored, false_discs = read_eyes(model, crops_site), defaultdict(list), defaultdict(list)
    for name, eye in read_eyes(model, photographs_site).items():
        for view, shown in (("crop", crops[name]), ("photograph", eye), ("enlarged", enlarged(eye, random))):
            scored[view].append(scores(model, shown))
        for view, picture in without_disc(eye).items():
            false_discs[view].append(model.segment(picture).status == "ok")
    for view, rows in scored.items():
        disc, cup, error = np.nanmean(rows, axis=0)
        missed = np.isnan(rows).sum()
        print(f"{view}: {len(rows)} eyes, disc {disc:.3f}, cup {cup:.3f}, ratio error {error:.3f}, {missed} not found")
    for view, found in false_discs.items():
        print(f"{view}: a disc was reported in {sum(found)} of {len(found)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
