import errno

import numpy as np
import pytest

from common.io import atomic_path, case_name, find_inputs, list_cases, read_scan, read_table, write_table
from tests.io.builders import enhanced, photograph, refused, save, save_series, saved_mask, slices

PATIENTS = [{"site": "Zürich", "case": "001", "patient": "a, b"}, {"site": "UCL", "case": "2", "patient": ""}]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("text")


def found(folder, kind):
    return [path.relative_to(folder).as_posix() for path in find_inputs(folder, kind)]


def test_case_names_keep_their_dots(tmp_path):
    (tmp_path / "scan.dcm").mkdir()
    names = {"a.b.NII.GZ": "a.b", "1.2.840.7.1": "1.2.840.7.1", "1.2.dcm": "1.2", "scan.dcm": "scan.dcm"}
    assert {name: case_name(tmp_path / name) for name in names} == names


def test_cases_are_images_and_series(tmp_path):
    touch(
        tmp_path,
        "b.mhd",
        "b.raw",
        "c.nii.gz",
        "c.json",
        "._c.nii.gz",
        "Thumbs.db",
        "__MACOSX/c.png",
        "x/y.txt",
    )
    save_series(tmp_path / "a.1", slices())
    assert [path.name for path in list_cases(tmp_path)] == ["a.1", "b.mhd", "c.nii.gz"]


def test_inputs_include_broken_images_and_nothing_stray(tmp_path):
    touch(tmp_path, "a/t2.nii.gz", "b/t2.nii.gz", "b/README", "c.PNG", "d.dcm", ".git/e.png", "notes.txt")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert found(tmp_path, "mr") == found(tmp_path, "picture") == ["a/t2.nii.gz", "b/t2.nii.gz", "c.PNG", "d.dcm"]


def test_each_study_is_one_input(tmp_path):
    for name, attributes in {
        "p1/study/t2": {},
        "p1/study/t1": {"SeriesInstanceUID": "1.2.3.2"},
        "p1/later/t2": {"StudyInstanceUID": "1.2.4"},
        "p2/deep/t2": {"PatientID": "P2"},
    }.items():
        save_series(tmp_path / name, slices(**attributes))
    touch(tmp_path, "p1/study/thumbnail.jpg")
    for number in (5, 6):
        dataset = enhanced(slices())
        dataset.StudyInstanceUID = f"1.2.{number}"
        save(tmp_path / f"whole/{number}.dcm", dataset)
    assert found(tmp_path, "mr") == ["p1/later/t2", "p1/study", "p2/deep/t2", "whole/5.dcm", "whole/6.dcm"]
    assert found(tmp_path / "p1/study", "mr") == ["."]


def test_a_series_split_over_folders_is_one_input_and_a_copy_is_another(tmp_path):
    series = slices()
    for name, part in {"split/0": series[:3], "split/1": series[3:], "copy": series}.items():
        save_series(tmp_path / name, part)
    assert found(tmp_path, "mr") == ["copy", "split"]


def test_each_dicom_picture_is_one_input_and_a_seg_is_none(tmp_path):
    scan = read_scan(save_series(tmp_path, [photograph(), photograph()]) / "IM0", "picture")
    saved_mask(tmp_path, np.ones(scan.shape, np.uint8), scan)
    assert found(tmp_path, "picture") == ["IM0", "IM1"]


@pytest.mark.parametrize("name", ["a.nii.gz", "a" * 248 + ".nii.gz"], ids=["short", "longest"])
def test_a_file_appears_only_when_whole(tmp_path, name):
    path = tmp_path / "new" / name
    with atomic_path(path) as temporary:
        assert temporary.name.startswith(".") and temporary.name.endswith(".nii.gz")
        temporary.write_text("old")
        assert not path.exists()
    with refused(path, "disk is full"), atomic_path(path) as temporary:
        temporary.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert list(path.parent.iterdir()) == [path] and path.read_text() == "old"


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    rows = [{"case": "=1+1", "x": -0.5}, {"case": "-a,b", "x": np.float32("nan")}, {"case": "é", "x": None}]
    write_table(tmp_path / "a.csv", ["case", "x"], rows)
    assert (tmp_path / "a.csv").read_text("utf-8") == "case,x\n'=1+1,-0.5\n\"'-a,b\",\né,\n"
    assert [row["case"] for row in read_table(tmp_path / "a.csv")] == ["=1+1", "-a,b", "é"]


@pytest.mark.parametrize(
    "text",
    [
        'site,case,patient\nZürich,001,"a, b"\nUCL,2\n',
        "\ufeffSite; Case ;PATIENT;\r\nZürich;001;a, b;\r\n;;;\r\n\r\nUCL; 2;;\r\n",
        "site\tcase\tpatient\nZürich\t001\ta, b\nUCL\t2\t",
        'Our patients,,\n\nsite, case, patient\nZürich, 001, "a, b"\nUCL,2,\n',
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read_table(tmp_path / "a.csv", required=["site", "case"]) == PATIENTS


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (b"", "no header"),
        (b"site,name\na,b\n", "site, case"),
        (b"site,case\na,b,c\n", "line 2"),
        (b"site,case,Case\n", "two columns"),
        ("site,case\nZürich,1".encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_tables_that_cannot_be_trusted(tmp_path, data, phrase):
    (tmp_path / "a.csv").write_bytes(data)
    with refused("a.csv", phrase):
        read_table(tmp_path / "a.csv", required=["site", "case"])
