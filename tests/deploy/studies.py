"""Phantoms as a hospital's DICOM, and the application's results."""

import nibabel as nib
import numpy as np
from PIL import Image
from pydicom import dcmread

from tests.io import builders
from tests.io.reports import children

PATIENT = {"PatientName": "Okonkwo^Ngozi", "PatientID": "MRN774411", "PatientBirthDate": "19570312"}


def assert_names_no_patient(text):
    assert text
    for word in ("okonkwo", "ngozi", "mrn774411", "19570312"):
        assert word not in text.lower(), text


def first_image(data):
    return min((data / "synthetic_d" / "images").iterdir())


def as_series(path, **attributes):
    image = nib.load(path)
    voxels = np.round(image.get_fdata())
    build, offset = (builders.ct_slices, 1024) if voxels.min() < -500 else (builders.slices, 0)
    return build((voxels + offset).clip(0).astype(np.uint16).T.copy(), image.affine, **PATIENT | attributes)


def numbered(series):
    for number, dataset in enumerate(series, 1):
        dataset.InstanceNumber = number
    return series


def as_photograph(path, **attributes):
    """With some columns cut off, so that it is neither square nor centred."""
    with Image.open(path) as image:
        pixels = np.asarray(image.convert("RGB"))[:, 7:]
    assert pixels.shape[0] != pixels.shape[1]
    return builders.photograph(pixels.copy(), **PATIENT | attributes)


def results(folder):
    """The SEG's and the report's path, under their source series' UID."""
    found = {}
    for seg in folder.glob("*.seg.dcm"):
        series = dcmread(seg).ReferencedSeriesSequence[0].SeriesInstanceUID
        found[series] = seg, seg.with_name(seg.name.replace(".seg.", ".sr."))
    files = set(folder.iterdir()) - {*folder.glob("*.unsegmented.dcm"), *folder.glob("*.sc*.dcm")}
    assert len(list(folder.glob("*.sc01.dcm"))) == len(found)
    assert {path for pair in found.values() for path in pair} == files
    return found


def reason_in(path):
    """Of the report that an input gets in place of results."""
    return children(dcmread(path))["Reason"].TextValue


def classes_in_picture(seg):
    """Where segments are nested, as the cup is in the disc, a pixel's class is the number that cover it."""
    return sum(plane for _, _, plane in builders.seg_frames(seg))
