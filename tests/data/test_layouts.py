import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from PIL import ExifTags, Image
from pydicom import Dataset
from pydicom.uid import CTImageStorage, generate_uid

from common.data.layouts import LAYOUTS, prepare
from common.errors import DgsegError
from common.io import read_label, read_scan, read_table

SHAPE = (40, 56)
FUNDUS = np.zeros(SHAPE, np.uint8)
FUNDUS[5:30, 20:50], FUNDUS[10:20, 30:45] = 1, 2
LESION = np.where(FUNDUS > 0, 255, 0).astype(np.uint8)
PHOTO = np.random.default_rng(0).integers(0, 256, (*SHAPE, 3), np.uint8)
KVASIR_IDS = ("cju" + "a1" * 11, "cju" + "b2" * 11)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "download").mkdir()
    return tmp_path / "download"


@pytest.fixture
def target(tmp_path):
    return tmp_path / "data"


def save(path, pixels=PHOTO, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def save_pair(folder, name, mask=LESION, parts=("images", "masks"), **options):
    save(folder / parts[0] / name, **options)
    save(folder / parts[1] / name, mask, **options)


def listed(target, *columns):
    rows = read_table(target / "patients.csv")
    return sorted(tuple(row[column] for column in columns or ("site", "case", "split")) for row in rows)


def stored(target, site, case):
    return np.asarray(Image.open(target / site / "labels" / f"{case}.png"))


def notes(target):
    return [(row["path"], row["note"]) for row in read_table(target / "notes.csv")]


def test_saml_names_sites_and_keeps_geometry(source, target):
    affine = nib.affines.from_matvec(np.diag([-0.6, 0.7, 3.0]), (10, -20, 5))
    zones = np.stack([FUNDUS, FUNDUS * 0, FUNDUS // 2], axis=-1)
    for folder, suffix in (("ISBI", "_segmentation"), ("BMC", "_Segmentation")):
        (source / folder).mkdir()
        nib.save(nib.Nifti1Image(PHOTO.astype(np.int16), affine), source / folder / "Case00.nii.gz")
        nib.save(nib.Nifti1Image(zones, affine), source / folder / f"Case00{suffix}.nii.gz")
    (source / "BMC" / "._Case00.nii.gz").write_text("a resource fork")
    assert "2 cases: BMC (1), RUNMC (1). Every file was used." in prepare("saml-prostate", source, target)
    assert listed(target, "site", "patient") == [("BMC", "BMC/Case00"), ("RUNMC", "RUNMC/Case00")]
    assert (target / "BMC/images/Case00.nii.gz").read_bytes() == (source / "BMC/Case00.nii.gz").read_bytes()
    label = nib.load(target / "RUNMC/labels/Case00.nii.gz")
    assert np.array_equal(label.dataobj, zones) and np.allclose(label.affine, affine)


def dofe_tree(source, names):
    mask = np.array([[255] * 3, [128] * 3, [0] * 3], np.uint8)[FUNDUS]
    for split, name in zip(("train", "test"), names, strict=True):
        save_pair(source / "Domain2" / split / "ROIs", name, mask, ("image", "mask"))


def test_dofe_keeps_its_split_and_recodes_masks(source, target):
    dofe_tree(source, ("G-1.L.png", "N-2.png"))
    save(source / "Domain2/train/image/whole.png")
    summary = prepare("dofe-fundus", source, target)
    assert "Domain2 (1 train, 1 test)" in summary and "not part of the layout: 1" in summary
    assert listed(target) == [("Domain2", "G-1.L", "train"), ("Domain2", "N-2", "test")]
    assert np.array_equal(stored(target, "Domain2", "G-1.L"), FUNDUS)
    assert notes(target) == [("Domain2/train/image/whole.png", "files left out as not part of the layout")]


def test_one_name_in_train_and_test_is_refused(source, target):
    dofe_tree(source, ("g1.png", "G1.png"))
    with pytest.raises(DgsegError, match="would both be case G1"):
        prepare("dofe-fundus", source, target)


def test_riga_takes_the_first_rater_and_counts_the_rest(source, target):
    mask = np.array([0, 255, 128], np.uint8)[FUNDUS]
    lines = ["image,mask"]
    for part, first in (("Male", mask), ("Female", np.where(mask == 255, 200, mask).astype(np.uint8))):
        save(source / f"RIGA/{part}/image1.tif")
        save(source / f"RIGA-mask/{part}/image1-1.tif", first)
        save(source / f"RIGA-mask/{part}/image1-2.tif", mask * 0)
        lines.append(f"RIGA/{part}/image1.tif,RIGA-mask/{part}/image1.tif")
    save(source / "RIGA/Male/image2.tif")
    (source / "Magrabia.csv").write_text("\n".join([*lines, "RIGA/Male/image2.tif"]))
    summary = prepare("riga-plus", source, target)
    assert listed(target) == [("Magrabia", "Female_image1", ""), ("Magrabia", "Male_image1", "")]
    assert all(np.array_equal(stored(target, *case), FUNDUS) for case in listed(target, "site", "case"))
    assert all(count in summary for count in ("unlabelled: 1", "layout: 2", "taken as rim: 1"))

    (source / "RIGA-mask/Male/image1-1.tif").unlink()
    with pytest.raises(DgsegError, match=r"image1-1\.tif does not exist"):
        prepare("riga-plus", source, target.with_name("again"))


def test_riga_as_downloaded_keeps_its_split(source, target):
    for number, split in enumerate(("train", "test")):
        save(source / f"RIGA/Male/image{number}.tif")
        save(source / f"RIGA-mask/Male/image{number}-1.tif", np.array([0, 255, 128], np.uint8)[FUNDUS])
        row = f"RIGA/Male/image{number}.tif,RIGA-mask/Male/image{number}.tif"
        (source / f"Magrabia_{split}.csv").write_text(f"image,mask\n{row}\n")
    assert "Every file was used" in prepare("riga-plus", source, target)
    assert listed(target) == [("Magrabia", "Male_image0", "train"), ("Magrabia", "Male_image1", "test")]

    (source / "Magrabia_test.csv").unlink()
    with pytest.raises(DgsegError, match=r"Magrabia_test\.csv is missing"):
        prepare("riga-plus", source, target.with_name("again"))


def test_endouda_puts_each_light_in_a_site(source, target):
    for part, mask in (("train", LESION), ("val", LESION // 255), ("target", LESION * 0)):
        save_pair(source / part, "0.png", mask, ("image", "label"))
    assert "Empty labels: 1." in prepare("endouda", source, target)
    assert listed(target) == [("nbi", "target_0", ""), ("wli", "train_0", "train"), ("wli", "val_0", "val")]
    assert np.array_equal(stored(target, "wli", "val_0"), LESION)


@pytest.mark.parametrize("images", ["images", "image"])
def test_pranet_returns_training_frames_to_their_sites(source, target, images):
    for name in (KVASIR_IDS[0], "17"):
        save_pair(source / "TrainDataset", f"{name}.png", parts=(images, "masks"))
    for site, name in (("Kvasir", KVASIR_IDS[1]), ("CVC-ClinicDB", "14"), ("CVC-300", "17")):
        save_pair(source / "TestDataset" / site, f"{name}.png")
    prepare("pranet-polyp", source, target)
    assert listed(target) == [
        ("CVC-300", "17", "test"),
        ("CVC-ClinicDB", "14", "test"),
        ("CVC-ClinicDB", "17", "train"),
        ("Kvasir", KVASIR_IDS[0], "train"),
        ("Kvasir", KVASIR_IDS[1], "test"),
    ]
    assert len(set(listed(target, "patient"))) == 5

    save_pair(source / "TrainDataset", "mine.png", parts=(images, "masks"))
    with pytest.raises(DgsegError, match=r"mine\.png is named like neither"):
        prepare("pranet-polyp", source, target.with_name("again"))


def test_kvasir_alone_has_jpeg_masks(source, target):
    save_pair(source, "frame.jpg")
    prepare("pranet-polyp", source, target)
    assert listed(target) == [("Kvasir", "frame", "")]
    assert np.array_equal(stored(target, "Kvasir", "frame"), LESION)


def test_soft_edges_are_rounded_and_counted(source, target):
    soft = LESION.copy()
    soft[4, 20:50], soft[5, 20:50], soft[35:, :9] = 90, 170, 1
    save_pair(source, "frame.png", soft)
    assert "rounded to the nearest value: 1" in prepare("pranet-polyp", source, target)
    assert np.array_equal(stored(target, "Kvasir", "frame"), LESION)


def test_a_picture_with_an_exif_turn_still_fits_its_label(source, target):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    save_pair(source, "frame.png", exif=exif)
    prepare("pranet-polyp", source, target)
    scan = read_scan(target / "Kvasir/images/frame.png", "picture")
    label = read_label(target / "Kvasir/labels/frame.png", scan, {0: 0, 255: 255})
    assert np.array_equal(scan.pixels[0], PHOTO[::-1, ::-1, 0])
    assert np.array_equal(label.classes, LESION[::-1, ::-1])


@pytest.mark.parametrize(("layout", "case"), [("edd2020", "EDD_1"), ("edd2020-polyp", "EDD_2")])
def test_edd2020_takes_one_finding(source, target, layout, case):
    save(source / "originalImages/EDD_1.jpg", format="BMP")
    save(source / "originalImages/EDD_2.jpg")
    for name, mask in (("EDD_1_BE", LESION), ("EDD_1_HGD", LESION[::-1]), ("EDD_2_polyp", LESION)):
        save(source / f"masks/{name}.tif", mask)
    summary = prepare(layout, source, target)
    assert listed(target) == [("edd2020", case, "")]
    assert np.array_equal(stored(target, "edd2020", case), LESION)
    assert "other findings: 2" in summary and "mask: 1" in summary


def save_series(folder, heights, marked=None):
    """File names run against the heights. The marked slice is dense at rows 2-4, columns 7-12."""
    folder.mkdir(parents=True)
    shared = {f"{level}UID": generate_uid() for level in ("StudyInstance", "SeriesInstance", "FrameOfReference")}
    slices = {}
    for number, height in enumerate(heights):
        image = Dataset()
        image.update({**shared, "SOPClassUID": CTImageStorage, "SOPInstanceUID": generate_uid()})
        image.update({"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1000, "PixelSpacing": [2, 3]})
        image.ImagePositionPatient, image.ImageOrientationPatient = (
            [-30, 12, height],
            [1, 0, 0, 0, 0.96, 0.28],
        )
        pixels = np.zeros((10, 16), np.uint16)
        pixels[2:5, 7:13] = 600 * (height == marked)
        image.set_pixel_data(pixels, "MONOCHROME2", 12, generate_instance_uid=False)
        image.save_as(folder / f"{9 - number}.dcm", enforce_file_format=True)
        slices[height] = {key: image.get(key) for key in ("SeriesInstanceUID", "SOPInstanceUID")}
    return slices


def outline(label, place, left=6.6, right=12.4):
    vertices = [[left, 1.6], [right, 1.6], [right, 4.4], [left, 4.4]]
    return {"labelId": label, **place, "data": {"vertices": vertices}}


def save_export(source, annotations):
    labels = [{"id": "L1", "name": "Infectious opacity"}, {"id": "L2", "name": "Noninfectious nodule"}]
    export = {"labelGroups": [{"labels": labels}], "datasets": [{"annotations": annotations}]}
    (source / "annotations.json").write_text(json.dumps(export))


def test_ricord_polygons_land_on_their_pixels(source, target):
    patient = source / "MIDRC-RICORD-1A/MIDRC-RICORD-1A-440808-000007"
    first = save_series(patient / "study1/axial", (0, 5, 10, 15), marked=5)
    second = save_series(patient / "study2/axial", (0, 5, 10))
    save_series(patient / "study1/thin", (0, 1, 2))
    save_export(
        source,
        [
            outline("L1", first[5], right=10.4),
            outline("L1", first[5], left=8.6),  # another reader's, overlapping
            outline("L2", first[15]),
            outline("L2", second[0]),
            {"labelId": "L1", "data": None},
            outline("L1", {"SeriesInstanceUID": "1.2.3", "SOPInstanceUID": "1.2.3.4"}),
        ],
    )
    summary = prepare("ricord", source, target)
    assert listed(target, "site", "case", "patient") == [
        ("440808", f"{patient.name}_{number}", patient.name) for number in (1, 2)
    ]
    scan = read_scan(target / f"440808/images/{patient.name}_1", "ct")
    label = read_label(target / f"440808/labels/{patient.name}_1.nii.gz", scan, {0: 0, 1: 1})
    assert label.classes.sum() == 18 and np.array_equal(label.classes, scan.pixels[0] == -400)
    counts = ("Empty labels: 1", "not annotated: 1", "other findings: 2", "not polygons: 1", "download: 1")
    assert [count for count in counts if count not in summary] == []


@pytest.mark.parametrize("lost", ["6.dcm", "8.dcm"], ids=["annotated slice", "gap"])
def test_ricord_reports_a_series_that_lost_a_slice(source, target, lost):
    folders = [source / f"MIDRC-RICORD-1A-SITE2-00000{number}/study/axial" for number in (1, 2)]
    save_export(source, [outline("L1", save_series(folder, (0, 5, 10, 15))[15]) for folder in folders])
    (folders[1] / lost).unlink()
    assert "1 case: SITE2 (1)" in prepare("ricord", source, target)
    assert notes(target) == [("MIDRC-RICORD-1A-SITE2-000002/study/axial", "annotated series left out as unusable")]

    shutil.rmtree(folders[0])
    with pytest.raises(DgsegError, match=r"no usable case.*unusable: MIDRC"):
        prepare("ricord", source, target.with_name("again"))


@pytest.mark.parametrize(("text", "message"), [(None, "0 JSON files"), ("{}", "an MD.ai annotation export")])
def test_ricord_needs_its_annotations(source, target, text, message):
    save_series(source / "MIDRC-RICORD-1A-SITE2-000001/study/axial", (0, 5))
    if text:
        (source / "other.json").write_text(text)
    with pytest.raises(DgsegError, match=message):
        prepare("ricord", source, target)


@pytest.mark.parametrize(
    ("file", "pixels", "message"),
    [
        ("images/c.png", PHOTO, r"c\.png has no label"),
        ("masks/c.png", LESION, r"c\.png has no image"),
        ("images/b.jpg", PHOTO, "have the same name"),
        ("masks/b.png", np.array([0, 255, 77], np.uint8)[FUNDUS], r"b\.png holds the label value 77"),
        ("masks/b.png", FUNDUS, r"b\.png holds the label value 1, 2"),
        ("masks/b.png", LESION.T, r"b\.png is 56 x 40"),
    ],
)
def test_a_faulty_download_leaves_nothing_behind(source, target, file, pixels, message):
    save_pair(source, "a.png")
    save_pair(source, "b.png")
    save(source / file, pixels)
    with pytest.raises(DgsegError, match=message):
        prepare("pranet-polyp", source, target)
    assert list(target.parent.iterdir()) == [source]


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if not name.startswith("phantom-")])
def test_the_wrong_folder_is_answered_with_the_layout(source, target, layout):
    save(source / "holiday.png")
    with pytest.raises(DgsegError, match="no usable case") as error:
        prepare(layout, source, target)
    assert LAYOUTS[layout].description in str(error.value)


def test_a_target_in_use_is_left_alone(target):
    save(target / "mine.png")
    for taken in (target, target / "mine.png"):
        with pytest.raises(DgsegError, match="not an empty folder"):
            prepare("phantom-polyp", None, taken)
    with pytest.raises(DgsegError, match="cannot be written"):
        prepare("phantom-polyp", None, target / "mine.png" / "data")
    assert [file.name for file in target.iterdir()] == ["mine.png"]


@pytest.mark.parametrize(
    ("layout", "folder", "options", "message"),
    [
        ("kvasir", "download", {}, "Use one of phantom-prostate"),
        ("endouda", None, {}, "needs the downloaded folder"),
        ("endouda", "absent", {}, "absent is not a folder"),
        ("endouda", "download", {"cases": 3}, "phantoms only"),
        ("phantom-polyp", "download", {}, "is generated"),
        ("phantom-polyp", None, {"cases": 0}, "at least 1 case"),
        ("phantom-polyp", None, {"seed": -1}, "seed of 0 or more"),
    ],
)
def test_wrong_arguments(source, target, layout, folder, options, message):
    with pytest.raises(DgsegError, match=message):
        prepare(layout, folder and source.with_name(folder), target, **options)
    assert not target.exists()
