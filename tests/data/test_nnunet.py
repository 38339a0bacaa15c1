"""nnU-Net's raw layout and the Decathlon's, as data sets and as folders of inputs."""

import json

import numpy as np
import pytest
from PIL import Image

from common.data import DatasetDescription, Survey, Task, find_cases, read_description
from common.data.overview import write_overview
from common.engines.prediction.inputs import distinct_names, list_inputs
from common.engines.prediction.results.fingerprints import input_digest
from common.io import read_table
from tests.io.builders import PHOTO, VOXELS, refused, save_nifti

TWO = ("T2", "ADC")
LABEL = np.pad(np.ones((3, 4, 2), np.uint8), ((1, 3), (2, 3), (1, 2)))
NEW = {"channel_names": {"1": "ADC", "0": "T2"}, "labels": {"background": 0, "tz": 2.0, "pz": 1}}
OLD = {"name": "Zones", "modality": {"0": "T2", "1": "ADC"}, "labels": {"0": "background", "1": "pz", "2": "tz"}}


def task(kind="mr", channels=TWO):
    return Task(kind=kind, label_values=[[0], [1]], structures={"pz": [1]}, channels=channels)


def describe(folder, content):
    (folder / "dataset.json").write_text(json.dumps(content), encoding="utf-8-sig")
    return folder


def lay_out(root, way="files"):
    """Cases 001 to 003 to train on, and 004 to test."""
    for number, ending in enumerate(("Tr", "Tr", "Tr", "Ts"), 1):
        images, labels = root / f"images{ending}", root / f"labels{ending}"
        for folder in (images, labels):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"._{number:03}.nii.gz").write_text("a Mac's")
        if way == "pictures":
            Image.fromarray(PHOTO + np.uint8(number)).save(images / f"{number:03}_0000.png")
            Image.fromarray(np.pad(LABEL[1:5, 1:8, 1], 1)).save(labels / f"{number:03}.png")
            continue
        save_nifti(labels / f"{number:03}.nii.gz", LABEL)
        channels = VOXELS, VOXELS + number
        if way == "axis":
            save_nifti(images / f"{number:03}.nii.gz", np.stack(channels, -1))
        for channel, voxels in enumerate(channels if way == "files" else ()):
            save_nifti(images / f"{number:03}_{channel:04}.nii.gz", voxels)
    return describe(root, NEW)


def rows(cases, *keys):
    return [" ".join(case[key] for key in keys).strip() for case in cases]


@pytest.mark.parametrize("way", ["files", "axis", "pictures"])
def test_a_data_set_is_read_as_it_is(tmp_path, way):
    root = lay_out(tmp_path / "Dataset005", way)
    of_bundle = task("picture" if way == "pictures" else "mr")
    survey = Survey(root, of_bundle)
    assert survey.errors == survey.warnings == []  # The cases differ only in their second channel.
    assert rows(survey.cases, "case", "split") == ["001", "002", "003", "004 test"]
    assert set(rows(survey.cases, "site")) == {"Dataset005"}

    inputs = list_inputs(root, of_bundle.kind, tmp_path / "out", TWO)
    assert list(map(str, inputs)) == rows(survey.cases, "image") and inputs.not_images == 1
    assert list(distinct_names(inputs, TWO).values()) == rows(survey.cases, "case")

    (root / "labelsTs").rename(tmp_path / "elsewhere")
    cases, problems = find_cases(root)
    assert len(cases) == 3 and not problems


def test_every_channel_counts_in_an_inputs_fingerprint(tmp_path):
    first = lay_out(tmp_path) / "imagesTs" / "004_0000.nii.gz"
    before = input_digest(first, (), TWO)
    save_nifti(first.with_name("004_0001.nii.gz"), VOXELS * 2)
    assert input_digest(first, (), TWO) not in (before, "")


def test_the_overview_shows_each_channel(tmp_path):
    root = lay_out(tmp_path / "north")
    for file in root.glob("images*/*_0001.nii.gz"):
        save_nifti(file, VOXELS[::-1] + np.int16(file.name[:3]))
    write_overview(Survey(root, task()), tmp_path)
    assert read_table(tmp_path / "sites.csv")[0]["channels"] == "T2, ADC"
    sheet = np.asarray(Image.open(tmp_path / "sheets" / "north.png"), float)
    rows = np.split(sheet, 4)
    t2, adc = np.split(rows[0][16:], 2, axis=1)
    assert np.abs(t2 - adc).mean() > 20 > np.abs(t2 - np.split(rows[3][16:], 2, axis=1)[0]).mean()


def test_faults_in_channels_are_errors(tmp_path):
    root = lay_out(tmp_path)
    (root / "imagesTr" / "001_0000.nii.gz").unlink()
    (root / "imagesTr" / "002_0001.nii.gz").unlink()
    first, second, swapped = Survey(root, task(channels=TWO[::-1])).errors
    assert "001_0001.nii.gz needs" in first and "002_0000.nii.gz has 1 channel" in second and "order" in swapped
    with refused("dataset.json", "order"):
        list_inputs(root / "imagesTs", "mr", tmp_path / "out", TWO[::-1])


def test_explicit_lists_are_followed(tmp_path, caplog):
    root = lay_out(tmp_path)
    training = [{"image": f"./imagesTr/{name}.nii.gz", "label": f"./labelsTr/{name}.nii.gz"} for name in ("003", "001")]
    cases, problems = find_cases(describe(root, OLD | {"training": training, "test": ["./imagesTs/004.nii.gz"]}))
    assert rows(cases, "case") == ["001", "003", "004"] and not problems and "such as 002" in caplog.text

    (other := tmp_path / "other").mkdir()
    entry = {
        "images": [f"../imagesTr/002_000{channel}.nii.gz" for channel in (0, 1)],
        "label": "../labelsTr/002.nii.gz",
    }
    assert rows(Survey(describe(other, NEW | {"dataset": {"x": entry}}), task()).usable_cases(), "case") == ["x"]
    entry["images"].reverse()
    assert "in order" in find_cases(describe(other, NEW | {"dataset": {"x": entry}}))[1][0]


def test_a_table_gives_the_sites(tmp_path):
    root = lay_out(tmp_path)
    table = "case,site,patient\n1,north,p\n002_0000.nii.gz,north,p\n003,south,\n"
    (root / "patients.csv").write_text(table + "004,south,q\n")
    cases, problems = find_cases(root)
    assert rows(cases, "site", "patient", "split") == ["north p", "north p", "south south/003", "south q test"]
    assert not problems
    (root / "labelsTs" / "004.nii.gz").rename(root / "004.nii.gz")
    assert not find_cases(root)[1]
    (root / "patients.csv").write_text(table.replace("003,south", "003,"))
    assert "no site for case '003'" in find_cases(root)[1][0]
    (root / "patients.csv").write_text(table.replace("1,north", "1,North."))
    assert "Spell a site in one way" in find_cases(root)[1][0]


def test_several_data_sets_are_sites(tmp_path):
    for site in ("a", "b"):
        lay_out(tmp_path / site)
    assert rows(find_cases(tmp_path)[0], "site") == ["a"] * 4 + ["b"] * 4
    assert read_description(tmp_path).channels == TWO
    describe(tmp_path / "b", NEW | {"labels": {"pz": 2, "tz": 1}})
    with refused("different channels or labels"):
        read_description(tmp_path)


def test_descriptions_in_both_dialects(tmp_path):
    assert read_description(tmp_path) is None
    assert read_description(describe(tmp_path, OLD)) == DatasetDescription("Zones", TWO, {"pz": [1], "tz": [2]})
    assert read_description(describe(tmp_path, NEW)) == DatasetDescription(tmp_path.name, TWO, {"pz": [1], "tz": [2]})
    assert list(read_description(tmp_path).labels) == ["pz", "tz"]
    regions = {"labels": {"background": "0", "whole": [1, 2], "core": "2"}}
    assert read_description(describe(tmp_path, NEW | regions)).labels == {"whole": [1, 2], "core": [2]}
    for content, phrase in (({"labels": {"a": 1, "ignore": 2}}, "`ignore`"), ({}, "no 'labels'"), ([], "Correct")):
        with refused("dataset.json", phrase):
            read_description(describe(tmp_path, content))
