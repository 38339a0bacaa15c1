"""The part of the speed benchmark that gives each command a usual input, and then one ten times as large."""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import nibabel as nib
import numpy as np
from beside_monai import write_ct_series
from drift import record
from PIL import Image
from timing import DATA, DGSEG, UNSEEN, Row, seconds, training_config, whole_process

DEPLOY = Path(__file__).parents[1] / ".venv-deploy" / "bin" / "python"


def _site(folder: Path, copies: int) -> Path:
    """The unseen prostate site, with noise that makes each copy another image."""
    random = np.random.default_rng(0)
    for kind in ("images", "labels"):
        (folder / "site" / kind).mkdir(parents=True)
    for path in (UNSEEN / "images").iterdir():
        image = nib.load(path)
        for number in range(copies):
            pixels = image.get_fdata() + random.normal(0, 0.2 * image.get_fdata().std(), image.shape)
            name = f"{number}{path.name}"
            nib.save(nib.Nifti1Image(pixels.clip(0).astype(np.int16), image.affine), folder / "site" / "images" / name)
            shutil.copy(UNSEEN / "labels" / path.name, folder / "site" / "labels" / name)
    return folder


def _results(folder: Path, count: int) -> Path:
    (folder / "previews").mkdir(parents=True)
    Image.open(min((DATA / "polyp" / "kvasir" / "images").iterdir())).save(folder / "previews" / "case.png")
    rows = record("Novelty climbing by 30% over the year", 417, np.random.default_rng(0)).sample(count, random_state=0)
    rows = rows.assign(input=rows.index, output="", preview="previews/case.png")
    rows["status"] = rows["flagged"].map({0: "ok", 1: "review"})
    rows.to_csv(folder / "results.csv", index=False)
    return folder


def _bundle(folder: Path, *overlays: str) -> Path:
    settings = {"max_steps": 1, "batch_size": 2, "validation_fraction": 0, "calibrate": False}
    training_config("prostate_mri", folder, *overlays, **settings).get_parsed_content("training")
    return folder / "bundle"


def growth(work: Path) -> Iterator[Row]:
    sites = [_site(work / f"sites{copies}", copies) for copies in (1, 10)]
    results = [_results(work / f"results{count}", count) for count in (1000, 10_000)]
    bundles = [_bundle(work / "small"), _bundle(work / "large", "paper.json")]
    for command, inputs, sizes, suffix in [
        ("check prostate_mri", sites, "12 and 120 volumes", ""),
        ("new", sites, "12 and 120 volumes", ""),
        ("evaluate prostate_mri", sites, "12 and 120 volumes", ""),
        ("report", results, "1,000 and 10,000 results", ".html"),
        ("export", bundles, "3 and 30 million weights", ".zip"),
    ]:
        name, *bundle = command.split()
        usual, large = (whole_process(DGSEG, name, *bundle, path, "-o", f"{path}_{name}{suffix}")[0] for path in inputs)
        yield Row(f"`dgseg {name}`, {sizes}", usual, "ten times the input", large)

    def deploy(study: Path) -> None:
        options = ["-i", study, "-o", f"{study}_out", "-m", "covid19_ct"]
        subprocess.run([DEPLOY, "-m", "common.deploy", *options], check=True, capture_output=True)

    usual, large = (seconds(deploy, write_ct_series(work / f"ct{every}", every)) for every in (10, 1))
    yield Row("The Deploy application, a CT of 60 and 600 slices", usual, "ten times the input", large)
