"""A small trained bundle, and the ways to export and use it."""

import json
import shutil

import nibabel as nib
import numpy as np

from common.cli import main
from tests.support import ROOT, read_json

STORED = ROOT / "tests" / "stored" / "format_1"
IMAGE = ROOT / "tests" / "stored" / "phantom.nii.gz"


def small_bundle(folder):
    return shutil.copytree(STORED, folder, ignore=shutil.ignore_patterns("phantom_mask.*"))


def edit(root, name, **entries):
    path = root / "configs" / f"{name}.json"
    path.write_text(json.dumps(read_json(path) | entries))


def put(path, content="x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def dgseg(*arguments):
    return main([str(argument) for argument in arguments])


def exported(bundle, output, kind="zip"):
    assert dgseg("export", bundle, "-o", output, "--format", kind) == 0
    return output


def predicted(bundle, output):
    assert dgseg("predict", bundle, IMAGE, "-o", output, "--no-previews") == 0
    return np.asarray(nib.load(output / "masks" / IMAGE.name).dataobj)
